//! Every setting and size that storage obeys, and the rule for when to snapshot.

use std::path::PathBuf;

const MIB: u64 = 1 << 20;

/// `dataDir` and `dataLogDir`, which may be the same. Rookery's files are in `rookery/` under each.
#[derive(Clone, Debug)]
pub struct Folders {
    pub data: PathBuf,
    pub log: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// Random, secret and new at each start. Ids of folders, segments and temporary files come from it.
    pub seed: u64,
    /// This server's `myid`, or `None` for a standalone server.
    pub member: Option<u64>,
    /// `forceSync`: whether a flush waits for the disk.
    pub force_sync: bool,
    pub segment_bytes: u64,
    /// Zeros follow a frame up to a multiple of this.
    pub page_bytes: u64,
    /// No segment is prepared until this many flushes show that the server is in use.
    pub flushes_before_spare: u64,
    /// How many purged segments wait to be recycled.
    pub free_segments: usize,
    /// The log bytes between two places where a read can start.
    pub mark_bytes: u64,
    /// The applied entries that stay in memory for followers.
    pub tail_bytes: usize,
    /// `snapCount`.
    pub snap_count: u64,
    /// `snapSizeLimitInKb` in bytes: this much log makes a snapshot due, whatever else holds.
    pub snap_log_bytes_max: u64,
    /// The least log that is worth a snapshot. A low `snap_count` lowers it.
    pub snap_log_bytes_min: u64,
    pub retention: Retention,
}

#[derive(Clone, Debug)]
pub struct Retention {
    pub schedule: Schedule,
    /// `autopurge.snapRetainCount`: these snapshots and their logs stay, whatever their size.
    pub snapshots: usize,
    /// Older ones stay for this long, while all fit in `history_bytes` and a tenth of the disk.
    pub history_ms: u64,
    pub history_bytes: u64,
    /// A transfer keeps its snapshot and log while all fit in this and a quarter of the disk.
    pub pinned_bytes: u64,
}

/// When old files are purged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    /// `autopurge.purgeInterval` is not set.
    Always,
    /// At the start, then at this interval.
    EveryMs(u64),
    /// `autopurge.purgeInterval` is 0.
    Never,
}

impl Options {
    /// The defaults of a standalone server.
    pub fn new(seed: u64) -> Self {
        Self {
            seed,
            member: None,
            force_sync: true,
            segment_bytes: 16 * MIB,
            page_bytes: rustix::param::page_size() as u64,
            flushes_before_spare: 256,
            free_segments: 16,
            mark_bytes: MIB / 8,
            tail_bytes: 4 * MIB as usize,
            snap_count: 100_000,
            snap_log_bytes_max: 4096 * MIB,
            snap_log_bytes_min: 48 * MIB,
            retention: Retention {
                schedule: Schedule::Always,
                snapshots: 3,
                history_ms: 7 * 24 * 3600 * 1000,
                history_bytes: 1024 * MIB,
                pinned_bytes: 8192 * MIB,
            },
        }
    }

    /// Sizes so small that a few dozen writes reach every path.
    #[cfg(test)]
    pub fn tiny(seed: u64) -> Self {
        let defaults = Self::new(seed);
        Self {
            segment_bytes: 2048,
            page_bytes: 64,
            flushes_before_spare: 2,
            free_segments: 2,
            mark_bytes: 256,
            tail_bytes: 512,
            snap_count: 20,
            snap_log_bytes_max: 16384,
            snap_log_bytes_min: 512,
            retention: Retention { history_bytes: 4096, pinned_bytes: 65536, ..defaults.retention },
            ..defaults
        }
    }
}

/// Whether the log since the last snapshot has earned the next one.
pub fn snapshot_is_due(txns: u64, log_bytes: u64, last_snapshot_bytes: u64, options: &Options) -> bool {
    /// A large transaction counts as several, so that large values do not make restarts slow.
    const LARGE_TXN_BYTES: u64 = 4096;
    /// Scales the least log with `snapCount`, so that a low one means what it says.
    const USUAL_TXN_BYTES: u64 = 512;
    let least_bytes = options.snap_log_bytes_min.min(options.snap_count.saturating_mul(USUAL_TXN_BYTES));
    let enough_txns = txns.max(log_bytes / LARGE_TXN_BYTES) >= options.snap_count;
    log_bytes >= options.snap_log_bytes_max.max(1)
        || (enough_txns && log_bytes >= least_bytes.max(last_snapshot_bytes))
}
