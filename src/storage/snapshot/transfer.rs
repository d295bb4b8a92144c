//! The two ends of a snapshot's journey to a member that is too far behind for the log.

use std::sync::Arc;

use super::format::{Decoder, SnapshotMeta};
use super::staged::{Staged, Temporary};
use crate::storage::disk::Access;
use crate::storage::error::Result;
use crate::storage::folder::{File, Folder, Kind, Name};
use crate::storage::purge::Pin;
use crate::storage::store::Store;
use crate::tree::{Loader, Tree};

/// A snapshot file's raw bytes. They stay readable even if the file is purged.
pub struct Outgoing {
    pub meta: SnapshotMeta,
    pub bytes: u64,
    /// The log after the snapshot stays for as long as this does.
    _pin: Pin,
    file: File,
}

impl Outgoing {
    pub(in crate::storage) fn open(folder: &Folder, pin: Pin) -> Result<Self> {
        let file = folder.open(Name(Kind::Snapshot, pin.index()), Access::Read)?;
        Ok(Self { meta: super::read_meta(folder, pin.index())?, bytes: file.size()?, _pin: pin, file })
    }

    /// Up to `max_bytes` from `offset` on. Empty at the end.
    pub fn read_chunk(&self, offset: u64, max_bytes: usize) -> Result<Vec<u8>> {
        let offset = offset.min(self.bytes);
        self.file.read(offset, offset.saturating_add(max_bytes as u64).min(self.bytes))
    }
}

/// Verifies, stores and loads a snapshot as its chunks arrive. Dropping it leaves nothing behind.
pub struct Incoming {
    temporary: Temporary,
    decoder: Decoder,
}

impl Incoming {
    pub fn new(store: &Arc<Store>) -> Result<Self> {
        let temporary = Temporary::create(store)?;
        Ok(Self { decoder: Decoder::new(temporary.file.path.clone(), Some(Loader::default())), temporary })
    }

    /// Takes the next bytes. After an error, drop the transfer.
    pub fn add_chunk(&mut self, chunk: &[u8]) -> Result<()> {
        self.decoder.input.extend_from_slice(chunk);
        self.decoder.advance()?;
        self.temporary.write(chunk)
    }

    /// The caller checks that the snapshot's ensemble is its own.
    pub fn finish(self) -> Result<(Staged, Tree)> {
        let (meta, tree) = self.decoder.finish()?;
        Ok((self.temporary.finish(meta)?, tree))
    }
}
