//! The files in `version-2/`, and the unbroken run of transactions that the logs among them hold.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::ControlFlow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::log::LogReader;
use super::snapshot::{SnapshotReader, is_cut_short};
use super::txn::Txn;
use super::{Options, compression};

/// A snapshot or a log, with the zxid in its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DataFile {
    pub zxid: i64,
    pub path: PathBuf,
}

pub struct Folder {
    /// The `version-2` that holds the snapshots.
    pub path: PathBuf,
    /// Oldest first.
    pub snapshots: Vec<DataFile>,
    /// Oldest first.
    pub logs: Vec<DataFile>,
    pub(super) options: Options,
}

/// How a reading of the logs ended.
pub(super) struct LogEnd {
    pub zxid: i64,
    pub warnings: Vec<String>,
}

impl Folder {
    pub const NAME: &str = "version-2";

    pub fn list(data_dir: &Path, log_dir: &Path, options: &Options) -> Result<Self> {
        let (path, log_path) = (data_dir.join(Self::NAME), log_dir.join(Self::NAME));
        let (snapshots, logs) = (files_named(&path, "snapshot.")?, files_named(&log_path, "log.")?);
        Ok(Self { path, snapshots, logs, options: options.clone() })
    }

    /// As `list`, but refuses files that the settings would hide, as ZooKeeper does.
    pub fn open(data_dir: &Path, log_dir: &Path, options: &Options) -> Result<Self> {
        let resolved = |dir: &Path| dir.join(Self::NAME).canonicalize().ok();
        if resolved(data_dir) != resolved(log_dir)
            && let Some(stray) = Self::list(log_dir, data_dir, options)?.files().next()
        {
            bail!(
                "{} is in the wrong folder: snapshots belong under dataDir, and logs under dataLogDir",
                stray.path.display()
            );
        }
        Self::list(data_dir, log_dir, options)
    }

    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.snapshots.iter().chain(&self.logs)
    }

    pub fn is_empty(&self) -> bool {
        self.files().next().is_none()
    }

    /// The epoch of the last leader that this member followed; `None` for a standalone server.
    pub(super) fn current_epoch(&self) -> Result<Option<u64>> {
        let path = self.path.join("currentEpoch");
        let read = || match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            text => anyhow::Ok(Some(text?.trim().parse::<u32>()?.into())),
        };
        read().with_context(|| format!("cannot read the epoch in {}", path.display()))
    }

    pub(super) fn read_snapshot<'a>(
        &'a self,
        file: &'a DataFile,
    ) -> Result<SnapshotReader<Box<dyn Read + 'a>>> {
        SnapshotReader::open(compression::unwrapped(&file.path, self.watched(file)?)?, &self.options)
    }

    /// False if the file is cut short, as it is while ZooKeeper writes it or if it was killed meanwhile.
    pub fn verify_snapshot(&self, file: &DataFile) -> Result<bool> {
        let read = || {
            let mut reader = self.read_snapshot(file)?;
            while reader.next_node()?.is_some() {}
            reader.finish()
        };
        match read() {
            Ok(_) => Ok(true),
            Err(error) if is_cut_short(&error) => Ok(false),
            Err(error) => Err(error.context(format!("cannot read {}", file.path.display()))),
        }
    }

    /// The logs that may hold transactions after this zxid.
    pub fn logs_after(&self, zxid: i64) -> &[DataFile] {
        &self.logs[self.logs.partition_point(|log| log.zxid <= zxid).saturating_sub(1)..]
    }

    /// Visits each transaction of one log. Gives the offset at which it stopped, and whether that tail is torn.
    pub fn read_log(
        &self,
        file: &DataFile,
        mut visit: impl FnMut(&Txn) -> Result<ControlFlow<()>>,
    ) -> Result<(u64, bool)> {
        let name = file.path.display();
        let open = || LogReader::open(self.watched(file)?, &self.options);
        let mut log = open().with_context(|| format!("cannot read {name}"))?;
        loop {
            let offset = log.offset;
            let txn = log.next().and_then(|payload| payload.map(Txn::decode).transpose());
            match txn.with_context(|| format!("{name} is damaged at byte {offset}"))? {
                Some(txn) if visit(&txn)?.is_continue() => {}
                _ => return Ok((log.offset, log.torn)),
            }
        }
    }

    /// Visits the transactions after `after` and up to `until`, once each. A gap among them is an error.
    pub(super) fn read_txns(&self, after: i64, until: i64, mut visit: impl FnMut(&Txn)) -> Result<LogEnd> {
        let mut end = LogEnd { zxid: after, warnings: Vec::new() };
        for file in self.logs_after(after) {
            if end.zxid >= until {
                break;
            }
            let name = file.path.display();
            let (offset, torn) = self.read_log(file, |txn| {
                let (last, next) = (end.zxid, txn.zxid);
                if next > last {
                    ensure!(
                        follows(last, next),
                        "the logs have a gap: after zxid {last:#x} comes {next:#x}, in {name}. \
                         Put the missing log back, or use another member's files"
                    );
                    if next > until {
                        return Ok(ControlFlow::Break(()));
                    }
                    end.zxid = next;
                    visit(txn);
                }
                Ok(if end.zxid < until { ControlFlow::Continue(()) } else { ControlFlow::Break(()) })
            })?;
            if torn {
                end.warnings.push(format!("{name} ends in a torn write at byte {offset}, which is left out"));
            }
        }
        Ok(end)
    }

    fn watched<'a>(&'a self, file: &'a DataFile) -> io::Result<Watched<'a>> {
        Ok(Watched { file: File::open(&file.path)?, path: &file.path, options: &self.options })
    }
}

/// Zxids count up by one, and each leader starts again from 1 under a higher epoch.
pub fn follows(last: i64, next: i64) -> bool {
    next - 1 == last || next >> 32 > last >> 32 && next as u32 == 1
}

fn files_named(folder: &Path, prefix: &str) -> Result<Vec<DataFile>> {
    let list = || {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let hex = path.file_name().and_then(|name| name.to_str()?.strip_prefix(prefix));
            let hex = hex.map(|hex| hex.trim_end_matches(".gz").trim_end_matches(".snappy"));
            if let Some(zxid @ 0..) = hex.and_then(|hex| i64::from_str_radix(hex, 16).ok()) {
                files.push(DataFile { zxid, path });
            }
        }
        files.sort();
        io::Result::Ok(files)
    };
    match list() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        files => files.with_context(|| format!("cannot list {}", folder.display())),
    }
}

/// A file that reports its progress.
struct Watched<'a> {
    file: File,
    path: &'a Path,
    options: &'a Options,
}

impl Read for Watched<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.read(buffer)?;
        self.options.progress.iter().for_each(|report| report(self.path, count));
        Ok(count)
    }
}

impl Seek for Watched<'_> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.file.seek(position)
    }
}
