//! A snapshot under a temporary name, on its way to its own.

use std::sync::Arc;

use super::SnapshotFile;
use super::format::{Encoder, SnapshotMeta};
use crate::storage::disk::Access;
use crate::storage::error::Result;
use crate::storage::folder::{File, Kind, Name};
use crate::storage::store::Store;
use crate::tree::Frozen;

const WRITE_BYTES: usize = 128 << 10;
/// The most that a flush of the log can find queued ahead of it on the same disk.
const SYNC_BYTES: u64 = 512 << 10;

/// A file that is flushed as it grows, and removed unless it is kept.
pub(super) struct Temporary {
    store: Arc<Store>,
    name: Name,
    pub file: File,
    written_bytes: u64,
    synced_bytes: u64,
    is_kept: bool,
}

impl Temporary {
    pub fn create(store: &Arc<Store>) -> Result<Self> {
        let name = store.temporary_name();
        let file = store.data.open(name, Access::Create)?;
        Ok(Self { store: store.clone(), name, file, written_bytes: 0, synced_bytes: 0, is_kept: false })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write_at(bytes, self.written_bytes)?;
        self.written_bytes += bytes.len() as u64;
        if self.written_bytes - self.synced_bytes >= SYNC_BYTES {
            self.file.sync()?;
            self.file.evict(self.written_bytes);
            self.synced_bytes = self.written_bytes;
        }
        Ok(())
    }

    pub fn finish(self, meta: SnapshotMeta) -> Result<Staged> {
        self.file.sync()?;
        Ok(Staged { temporary: self, meta })
    }
}

impl Drop for Temporary {
    fn drop(&mut self) {
        if !self.is_kept {
            // If this fails, the next start removes it.
            self.store.data.remove(self.name).ok();
        }
    }
}

/// A whole snapshot that does not count yet. `keep` it if the log has its last entry, give it to
/// `Log::reset_to` if not, or drop it to remove the file.
pub struct Staged {
    temporary: Temporary,
    meta: SnapshotMeta,
}

impl Staged {
    pub fn write(store: &Arc<Store>, meta: SnapshotMeta, tree: Frozen) -> Result<Self> {
        let (mut temporary, mut encoder) = (Temporary::create(store)?, Encoder::new(&meta));
        tree.write_blocks(|block| {
            encoder.put_block(block);
            if encoder.out.len() >= WRITE_BYTES {
                temporary.write(&encoder.out)?;
                encoder.out.clear();
            }
            Ok(())
        })?;
        encoder.put_end();
        temporary.write(&encoder.out)?;
        temporary.finish(meta)
    }

    pub fn meta(&self) -> &SnapshotMeta {
        &self.meta
    }

    /// Gives the snapshot its name, durably. Pass the result to `Log::add_snapshot`.
    pub fn keep(mut self) -> Result<SnapshotFile> {
        let data = &self.temporary.store.data;
        data.rename(self.temporary.name, Name(Kind::Snapshot, self.meta.index))?;
        self.temporary.is_kept = true;
        data.sync()?;
        SnapshotFile::find(data, self.meta.index)
    }

    /// Makes the temporary file outlast any failure, and gives the number by which recovery finds it.
    pub(in crate::storage) fn leave_to_recovery(&mut self) -> Result<u64> {
        self.temporary.store.data.sync()?;
        self.temporary.is_kept = true;
        Ok(self.temporary.name.1)
    }
}
