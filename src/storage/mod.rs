//! The log, snapshots, recovery and purging. `docs/storage.md` has the formats and the recovery table.
//!
//! Invariant: what a `flush` has returned for survives a crash, and damage is never skipped.
//! Knows nothing about: threads, clocks, random sources, the configuration, what entries mean. Slow work
//! is handed out as jobs (`Fetch`, `SpareJob`, `PurgeJob`, `Staged::write`) for any thread to run.

mod disk;
mod error;
mod folder;
#[cfg(feature = "_fuzzing")]
pub mod fuzzing;
mod header;
mod history;
mod identity;
mod log;
mod open;
mod options;
mod purge;
mod seed;
mod snapshot;
mod store;
#[cfg(test)]
mod tests;
pub mod zookeeper;

#[cfg(test)]
pub use self::disk::SimulatedDisk;
pub use self::disk::{Disk, RealDisk};
pub use self::error::{Damage, Error, Result};
pub use self::history::History;
pub use self::log::{Entries, Fetch, Log, SpareJob};
pub use self::open::{Opened, open};
pub use self::options::{Folders, Options, Schedule, snapshot_is_due};
pub use self::purge::PurgeJob;
pub use self::seed::{
    PLANTED_EPOCH_MIN, Seed, begin_new_history, check_unchanged, lock, plant, planted, save_backup, seed,
    zxid_by_clock,
};
pub use self::snapshot::{Incoming, Outgoing, SnapshotFile, SnapshotMeta, Staged};
pub use self::store::{Store, set_aside};

/// An entry's transactions, for `tree::Entry`. A change of members has them beside Raft's own data.
pub fn payload(entry: &raft::eraftpb::Entry) -> &[u8] {
    if entry.entry_type == raft::eraftpb::EntryType::EntryNormal { &entry.data } else { &entry.context }
}
