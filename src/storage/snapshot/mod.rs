//! Snapshot files: writing, loading, sending and receiving them.
//!
//! Invariant: a file named `snapshot.N` is whole and durable. It is the same on every member that has it.
//! Knows nothing about: what is in the tree's blocks.

pub(super) mod format;
mod staged;
mod transfer;

use self::format::Decoder;
pub use self::format::SnapshotMeta;
pub use self::staged::Staged;
pub use self::transfer::{Incoming, Outgoing};
use super::disk::Access;
use super::error::{Result, if_present};
use super::folder::{Folder, Kind, Name};
use crate::tree::{Loader, Tree};

/// Small enough to stay in the processor's cache between the read, the checksum and the decoding.
const READ_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SnapshotFile {
    pub index: u64,
    pub bytes: u64,
    /// Since the Unix epoch.
    pub written_ms: u64,
}

impl SnapshotFile {
    fn find(folder: &Folder, index: u64) -> Result<Self> {
        let info = folder.info(Name(Kind::Snapshot, index))?;
        Ok(Self { index, bytes: info.bytes, written_ms: info.modified_ms })
    }

    /// Oldest first.
    pub(super) fn list(folder: &Folder) -> Result<Vec<Self>> {
        let indexes = folder.numbers(Kind::Snapshot)?.into_iter();
        indexes.filter_map(|index| if_present(Self::find(folder, index)).transpose()).collect()
    }
}

pub(super) fn read_meta(folder: &Folder, index: u64) -> Result<SnapshotMeta> {
    let mut decoder = decode(folder, index, None)?;
    decoder.meta.take().ok_or_else(|| decoder.damage("it is cut short"))
}

pub(super) fn load(folder: &Folder, index: u64) -> Result<(SnapshotMeta, Tree)> {
    decode(folder, index, Some(Loader::default()))?.finish()
}

/// Reads the whole file, or without a loader only as far as the metadata.
fn decode(folder: &Folder, index: u64, loader: Option<Loader>) -> Result<Decoder> {
    let file = folder.open(Name(Kind::Snapshot, index), Access::Read)?;
    let (size, wants_tree) = (file.size()?, loader.is_some());
    let mut decoder = Decoder::new(file.path.clone(), loader);
    for offset in (0..size).step_by(READ_BYTES as usize) {
        let held = decoder.input.len();
        decoder.input.resize(held + (size - offset).min(READ_BYTES) as usize, 0);
        file.read_at(&mut decoder.input[held..], offset)?;
        decoder.advance()?;
        match &decoder.meta {
            Some(meta) if meta.index != index => {
                return Err(decoder.damage("it is not the one its name says"));
            }
            Some(_) if !wants_tree => break,
            _ => {}
        }
    }
    Ok(decoder)
}
