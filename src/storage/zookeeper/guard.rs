//! Notices that ZooKeeper has run since Rookery took over, so that the older data is never served in silence.
//!
//! Two notes in `rookery/` hold a fingerprint of each snapshot and log that Rookery has seen or written. A file
//! that is new or changed is ZooKeeper's work. One that is gone was purged, which is harmless.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use super::folder::DataFile;
use super::{Folder, Options};
use crate::storage::Folders;

const IMPORTED: &str = "rookery/imported";
const EXPORTED: &str = "rookery/exported";
const SAMPLE_BYTES: u64 = 4096;

/// Cheap at any size, and the same for a copy. It samples the file's start, and its end, where a snapshot has
/// its checksum and a log would grow.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Fingerprint {
    /// As of when it was taken; the data folders may have moved since.
    path: PathBuf,
    end: u64,
    checksum: u32,
}

impl Fingerprint {
    fn take(path: &Path, end: u64) -> Result<Self> {
        let sample = || {
            let file = File::open(path)?;
            let (size, mut checksum) = (file.metadata()?.len(), 0);
            for (from, to) in [(0, SAMPLE_BYTES), (end.saturating_sub(SAMPLE_BYTES), end + SAMPLE_BYTES)] {
                let mut bytes = vec![0; to.min(size).saturating_sub(from) as usize];
                file.read_exact_at(&mut bytes, from)?;
                checksum = crc32c::crc32c_append(checksum, &bytes);
            }
            io::Result::Ok(Self { path: std::path::absolute(path)?, end, checksum })
        };
        sample().with_context(|| format!("cannot read {}", path.display()))
    }

    fn of_whole(path: &Path) -> Result<Self> {
        Self::take(path, fs::metadata(path).with_context(|| format!("cannot read {}", path.display()))?.len())
    }

    fn parse(line: &str) -> Option<Self> {
        let (end, checksum, path): (u64, u32, PathBuf) = serde_json::from_str(line).ok()?;
        (end < 1 << 62).then_some(Self { path, end, checksum })
    }
}

/// Call it before Rookery's first snapshot is written, even if there was nothing to import.
pub fn record_import(folders: &Folders) -> Result<()> {
    let folder = Folder::list(&folders.data, &folders.log, &Options::default())?;
    let fingerprint = |file: &DataFile| {
        // A log has room to spare, so its size does not show where it ends. Only the newest can grow.
        let is_open = Some(file) == folder.logs.last();
        match is_open.then(|| folder.read_log(file, |_| Ok(ControlFlow::Continue(())))) {
            Some(Ok((end, _))) => Fingerprint::take(&file.path, end),
            _ => Fingerprint::of_whole(&file.path),
        }
    };
    write_note(&folders.data.join(IMPORTED), folder.files().map(fingerprint).collect::<Result<_>>()?)
}

/// Notes a snapshot that was exported, so that a later start can tell whether ZooKeeper has run on it.
pub fn record_export(folders: &Folders, snapshot: &Path) -> Result<()> {
    let note = folders.data.join(EXPORTED);
    let mut known = read_note(&note)?;
    known.insert(Fingerprint::of_whole(snapshot)?);
    write_note(&note, known)
}

/// Moves the note of exports into the folder that holds the data that they came from.
pub fn retire_exports(folders: &Folders, aside: &Path) -> io::Result<()> {
    let note = folders.data.join(EXPORTED);
    if note.exists() { fs::rename(note, aside.join("exported")) } else { Ok(()) }
}

/// Refuses if ZooKeeper has written in the data folders, or in the folder of an export.
pub fn check_unchanged(folders: &Folders) -> Result<()> {
    let exports_note = folders.data.join(EXPORTED);
    let exports = read_note(&exports_note)?;
    let known: Vec<_> = read_note(&folders.data.join(IMPORTED))?.into_iter().chain(exports.clone()).collect();
    let options = Options::default();
    let stranger_in = |data: &Path, log: &Path| first_unknown(&Folder::list(data, log, &options)?, &known);
    let (ours, theirs) = (both(folders, "rookery"), both(folders, Folder::NAME));
    if let Some(file) = stranger_in(&folders.data, &folders.log)? {
        bail!(
            "ZooKeeper has written {} since Rookery took over, so there are two histories. To go on with \
             ZooKeeper's, move {ours} away, and it is imported afresh. To go on with Rookery's and give up what \
             ZooKeeper has done since, move {theirs} away. In an ensemble, do the same on every member",
            file.display()
        );
    }
    let (note, mut outs) = (exports_note.display(), BTreeSet::new());
    outs.extend(exports.iter().filter_map(|export| export.path.parent()?.parent()));
    for out in outs {
        // A folder that this user cannot read proves nothing, so it gets the warning.
        if let Ok(Some(file)) = stranger_in(out, out) {
            bail!(
                "ZooKeeper has run on an export of this data and written {}, so there are two histories. To go on \
                 with ZooKeeper's, move {ours} away and put ZooKeeper's files in place of {theirs}. To go on with \
                 Rookery's, delete {note}. In an ensemble, do the same on every member",
                file.display()
            );
        }
        log::warn!(
            "this data was exported to {}. If ZooKeeper has since served a copy of that, its writes are not here: \
             see docs/migrating.md. Delete {note} to end this warning",
            out.display()
        );
    }
    Ok(())
}

fn first_unknown(folder: &Folder, known: &[Fingerprint]) -> Result<Option<PathBuf>> {
    for file in folder.files() {
        let mut is_known = false;
        for old in known.iter().filter(|old| old.path.file_name() == file.path.file_name()) {
            is_known |= Fingerprint::take(&file.path, old.end)?.checksum == old.checksum;
        }
        if !is_known {
            return Ok(Some(file.path.clone()));
        }
    }
    Ok(None)
}

fn both(folders: &Folders, name: &str) -> String {
    let [data, log] = [&folders.data, &folders.log].map(|folder| folder.join(name).display().to_string());
    if data == log { data } else { format!("{data} and {log}") }
}

fn read_note(note: &Path) -> Result<BTreeSet<Fingerprint>> {
    let text = match fs::read_to_string(note) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
        text => text.with_context(|| format!("cannot read {}", note.display()))?,
    };
    let fingerprints = text.lines().map(Fingerprint::parse).collect::<Option<_>>();
    fingerprints.with_context(|| format!("{} is damaged; move it away", note.display()))
}

fn write_note(note: &Path, fingerprints: BTreeSet<Fingerprint>) -> Result<()> {
    let write = || {
        let (temporary, folder) = (note.with_extension("new"), note.parent().expect("it is in rookery/"));
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(0o600).open(&temporary)?;
        for Fingerprint { path, end, checksum } in fingerprints {
            let line = serde_json::json!([end, checksum, path.to_string_lossy()]);
            file.write_all(format!("{line}\n").as_bytes())?;
        }
        file.sync_all()?;
        fs::rename(temporary, note)?;
        File::open(folder)?.sync_all()
    };
    write().with_context(|| format!("cannot write {}", note.display()))
}
