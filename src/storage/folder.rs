//! The names of Rookery's files, and disk calls whose errors say which file failed.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::disk::{Access, Disk, DiskFile, FileInfo, Lock};
use super::error::{Error, Result, if_present};

/// A kind of file, and the number that tells it from others of its kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(pub Kind, pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Identity,
    /// How far the log has been durable.
    Reach,
    Snapshot,
    Segment,
    /// A purged segment that waits to be recycled.
    Free,
    /// Still being written. A start removes it.
    New,
    /// Bytes that recovery trimmed from the log.
    Torn,
    /// A snapshot that recovery could not read.
    Damaged,
    /// A folder of files that were set aside.
    Aside,
    /// Marks a move into `Aside` as unfinished.
    Moving,
    /// Marks data as set aside for damage, until the new log says so.
    Repairing,
}

const PREFIXES: [(Kind, &str); 11] = [
    (Kind::Identity, "identity"),
    (Kind::Reach, "reach"),
    (Kind::Snapshot, "snapshot"),
    (Kind::Segment, "log"),
    (Kind::Free, "free"),
    (Kind::New, "new"),
    (Kind::Torn, "torn"),
    (Kind::Damaged, "damaged"),
    (Kind::Aside, "aside"),
    (Kind::Moving, "moving"),
    (Kind::Repairing, "repairing"),
];

impl Name {
    pub const IDENTITY: Self = Self(Kind::Identity, 0);
    pub const REACH: Self = Self(Kind::Reach, 0);
    pub const REPAIRING: Self = Self(Kind::Repairing, 0);

    fn parse(text: &str) -> Option<Self> {
        let (prefix, number) = text.split_once('.').unwrap_or((text, "0"));
        let (kind, _) = PREFIXES.iter().find(|(_, known)| *known == prefix)?;
        Some(Self(*kind, u64::from_str_radix(number, 16).ok()?)).filter(|name| name.to_string() == text)
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (_, prefix) = PREFIXES[self.0 as usize];
        if [Self::IDENTITY, Self::REACH, Self::REPAIRING].contains(self) {
            f.write_str(prefix)
        } else {
            write!(f, "{prefix}.{:016x}", self.1)
        }
    }
}

fn context<T>(result: io::Result<T>, action: &'static str, path: &Path) -> Result<T> {
    result.map_err(|error| Error::Io { action, path: path.to_owned(), error })
}

#[derive(Clone)]
pub struct Folder {
    disk: Arc<dyn Disk>,
    pub path: PathBuf,
}

impl Folder {
    /// Rookery's own folder under `dataDir` or `dataLogDir`.
    pub fn under(disk: &Arc<dyn Disk>, parent: &Path) -> Self {
        Self { disk: disk.clone(), path: parent.join("rookery") }
    }

    pub fn subfolder(&self, name: Name) -> Self {
        Self { disk: self.disk.clone(), path: self.path_of(name) }
    }

    pub fn path_of(&self, name: Name) -> PathBuf {
        self.path.join(name.to_string())
    }

    pub fn create(&self) -> Result<()> {
        context(self.disk.create_folder(&self.path), "create", &self.path)
    }

    pub fn lock(&self, name: &str) -> Result<Lock> {
        let path = self.path.join(name);
        context(self.disk.lock(&path), "lock", &path)?.ok_or_else(|| Error::Locked(self.path.clone()))
    }

    pub fn sync(&self) -> Result<()> {
        context(self.disk.sync_folder(&self.path), "flush", &self.path)
    }

    pub fn capacity_bytes(&self) -> Result<u64> {
        context(self.disk.capacity_bytes(&self.path), "measure", &self.path)
    }

    /// Rookery's files, in order. A folder that does not exist has none.
    pub fn names(&self) -> Result<Vec<Name>> {
        let listed = if_present(context(self.disk.list(&self.path), "list", &self.path))?.unwrap_or_default();
        let mut names: Vec<_> = listed.iter().filter_map(|text| Name::parse(text)).collect();
        names.sort_unstable();
        Ok(names)
    }

    /// The numbers of one kind of file, rising.
    pub fn numbers(&self, kind: Kind) -> Result<Vec<u64>> {
        Ok(self.names()?.iter().filter(|name| name.0 == kind).map(|name| name.1).collect())
    }

    /// A name that sorts after all others of its kind.
    pub fn next_name(&self, kind: Kind) -> Result<Name> {
        Ok(Name(kind, self.numbers(kind)?.last().map_or(1, |last| last.saturating_add(1))))
    }

    pub fn open(&self, name: Name, access: Access) -> Result<File> {
        let path = self.path_of(name);
        Ok(File { file: context(self.disk.open(&path, access), "open", &path)?, path })
    }

    pub fn info(&self, name: Name) -> Result<FileInfo> {
        let path = self.path_of(name);
        context(self.disk.info(&path), "measure", &path)
    }

    pub fn rename(&self, from: Name, to: Name) -> Result<()> {
        self.move_to(from, self, to)
    }

    pub fn move_to(&self, from: Name, target: &Self, to: Name) -> Result<()> {
        let path = self.path_of(from);
        context(self.disk.rename(&path, &target.path_of(to)), "rename", &path)
    }

    pub fn remove(&self, name: Name) -> Result<()> {
        let path = self.path_of(name);
        if_present(context(self.disk.remove(&path), "remove", &path)).map(drop)
    }
}

pub struct File {
    file: Box<dyn DiskFile>,
    pub path: PathBuf,
}

impl File {
    pub fn read_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        context(self.file.read_exact_at(buffer, offset), "read", &self.path)
    }

    /// Reads a range that the caller knows to be inside the file.
    pub fn read(&self, offset: u64, end: u64) -> Result<Vec<u8>> {
        let mut bytes = vec![0; (end - offset) as usize];
        self.read_at(&mut bytes, offset).map(|()| bytes)
    }

    pub fn write_at(&self, bytes: &[u8], offset: u64) -> Result<()> {
        context(self.file.write_all_at(bytes, offset), "write", &self.path)
    }

    pub fn size(&self) -> Result<u64> {
        context(self.file.size(), "measure", &self.path)
    }

    pub fn truncate(&self, bytes: u64) -> Result<()> {
        context(self.file.truncate(bytes), "truncate", &self.path)
    }

    pub fn sync(&self) -> Result<()> {
        context(self.file.sync(), "flush", &self.path)
    }

    /// Gives back the cached pages before `end`. Reusing a few pages is far quicker than taking fresh ones.
    pub fn evict(&self, end: u64) {
        self.file.evict(end);
    }
}
