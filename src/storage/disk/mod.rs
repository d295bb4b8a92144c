//! The only way from storage to files, so that a simulator can stand in for them.
//!
//! What storage assumes of a disk: after a power loss, each 512-byte sector written since its file's last
//! `sync` holds its old bytes or its new ones, and each change since a folder's last `sync_folder` happened
//! wholly or not at all, in any order.

mod real;
#[cfg(test)]
mod simulated;

use std::io;
use std::path::Path;

pub use real::RealDisk;
#[cfg(test)]
pub use simulated::SimulatedDisk;

/// Held for as long as the lock should be.
pub type Lock = Box<dyn Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    /// Creates the file for its owner alone, or empties it.
    Create,
}

#[derive(Clone, Copy, Debug)]
pub struct FileInfo {
    pub bytes: u64,
    /// Since the Unix epoch.
    pub modified_ms: u64,
}

pub trait Disk: Send + Sync {
    /// Durably creates a folder for its owner alone, and its parents, unless it exists.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// The size of the device that holds a folder.
    fn capacity_bytes(&self, folder: &Path) -> io::Result<u64>;
    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>>;
    fn info(&self, path: &Path) -> io::Result<FileInfo>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    /// Creates a file and locks it, or gives `None` if it is locked already.
    fn lock(&self, path: &Path) -> io::Result<Option<Lock>>;
}

/// An open file. It outlives its name.
pub trait DiskFile: Send + Sync {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn size(&self) -> io::Result<u64>;
    fn truncate(&self, bytes: u64) -> io::Result<()>;
    /// Makes the bytes and the size durable.
    fn sync(&self) -> io::Result<()>;
    /// Advises that the flushed bytes before `end` need not stay in the system's cache.
    fn evict(&self, _end: u64) {}
}
