//! The operating system's files.

use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::{self, Path};
use std::time::UNIX_EPOCH;

use super::{Access, Disk, DiskFile, FileInfo, Lock};

#[derive(Clone, Copy, Debug)]
pub struct RealDisk;

impl RealDisk {
    fn create_with_parents(self, path: &Path, mode: u32) -> io::Result<()> {
        let Some(parent) = path.parent().filter(|_| !path.is_dir()) else { return Ok(()) };
        self.create_with_parents(parent, 0o777)?;
        DirBuilder::new().recursive(true).mode(mode).create(path)?;
        self.sync_folder(parent)
    }
}

fn open_file(path: &Path, access: Access) -> io::Result<File> {
    let create = access == Access::Create;
    OpenOptions::new()
        .read(true)
        .write(access != Access::Read)
        .create(create)
        .truncate(create)
        .mode(0o600)
        .open(path)
}

impl Disk for RealDisk {
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.create_with_parents(&path::absolute(path)?, 0o700)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        File::open(folder)?.sync_all()
    }

    fn capacity_bytes(&self, folder: &Path) -> io::Result<u64> {
        let device = rustix::fs::statvfs(folder)?;
        // A device without a limit, such as ramfs, reports no blocks.
        Ok(if device.f_blocks == 0 { u64::MAX } else { device.f_blocks.saturating_mul(device.f_frsize) })
    }

    fn open(&self, path: &Path, access: Access) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(open_file(path, access)?))
    }

    fn info(&self, path: &Path) -> io::Result<FileInfo> {
        let metadata = fs::metadata(path)?;
        let modified = metadata.modified()?.duration_since(UNIX_EPOCH).unwrap_or_default();
        Ok(FileInfo { bytes: metadata.len(), modified_ms: modified.as_millis() as u64 })
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn lock(&self, path: &Path) -> io::Result<Option<Lock>> {
        let file = open_file(path, Access::Create)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }
}

impl DiskFile for File {
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        FileExt::read_exact_at(self, buffer, offset)
    }

    fn write_all_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        FileExt::write_all_at(self, bytes, offset)
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn truncate(&self, bytes: u64) -> io::Result<()> {
        self.set_len(bytes)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn evict(&self, end: u64) {
        rustix::fs::fadvise(self, 0, std::num::NonZero::new(end), rustix::fs::Advice::DontNeed).ok();
    }
}
