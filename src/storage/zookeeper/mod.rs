//! ZooKeeper's own files: reading `version-2/` into a tree, and writing a snapshot that it can start from.
//!
//! Invariant: nothing here changes a file that ZooKeeper wrote.
//! Invariant: data that cannot be read whole is an error, never an empty or an older tree.
//! Knows nothing about: Raft, sockets, the configuration.

mod compression;
mod folder;
mod guard;
mod import;
mod log;
mod node;
mod replay;
pub mod snapshot;
#[cfg(test)]
mod tests;
mod txn;

use std::path::Path;
use std::sync::Arc;

pub use folder::{Folder, follows};
pub use guard::{check_unchanged, record_export};
pub(super) use guard::{record_import, retire_exports};
pub use import::{Imported, import};
pub use node::password_of;
pub use txn::{Step, Txn};

/// Hears the file that is being read, and how many more bytes of it have been.
pub type Progress = Arc<dyn Fn(&Path, usize) + Send + Sync>;

/// The settings that change what ZooKeeper's files mean.
#[derive(Clone, Default)]
pub struct Options {
    /// `snapshot.trust.empty`: logs without a snapshot start from the fresh tree.
    pub trust_empty: bool,
    /// `emulate353TTLNodes`: a negative owner is a TTL, as ZooKeeper 3.5.3 wrote it.
    pub emulate_353_ttl_nodes: bool,
    /// `jute.maxbuffer`. It only ever raises the limit on a record.
    pub max_frame_bytes: usize,
    /// Makes a digest that does not match a warning.
    pub ignore_digests: bool,
    pub progress: Option<Progress>,
}

impl Options {
    /// Far above what ZooKeeper itself reads back, yet it bounds what a damaged length can cost.
    fn record_bytes_max(&self) -> usize {
        self.max_frame_bytes.saturating_mul(4).max(64 << 20)
    }
}
