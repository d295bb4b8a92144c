//! Which snapshots and segments stay, and the job that removes the others.

use std::sync::{Arc, Weak};

use super::error::{Result, if_present};
use super::folder::{Kind, Name};
use super::log::segment::{self, Segment};
use super::options::{Retention, Schedule};
use super::snapshot::SnapshotFile;
use super::store::Store;

/// While any clone lives, a snapshot and the log after it stay, up to `Retention::pinned_bytes`.
#[derive(Clone, Debug)]
pub struct Pin(Arc<u64>);

impl Pin {
    pub fn index(&self) -> u64 {
        *self.0
    }
}

/// The snapshots on disk, and what keeps them there.
pub struct Kept {
    /// Oldest first.
    snapshots: Vec<SnapshotFile>,
    pins: Vec<Weak<u64>>,
    /// The smaller of the two folders' devices.
    disk_bytes: u64,
    last_purge_ms: Option<u64>,
}

impl Kept {
    pub fn new(store: &Store) -> Result<Self> {
        let disk_bytes = store.data.capacity_bytes()?.min(store.log.capacity_bytes()?);
        Ok(Self {
            snapshots: SnapshotFile::list(&store.data)?,
            pins: Vec::new(),
            disk_bytes,
            last_purge_ms: None,
        })
    }

    pub fn newest(&self) -> Option<&SnapshotFile> {
        self.snapshots.last()
    }

    pub fn add(&mut self, snapshot: SnapshotFile) {
        match self.snapshots.binary_search_by_key(&snapshot.index, |known| known.index) {
            Ok(place) => self.snapshots[place] = snapshot,
            Err(place) => self.snapshots.insert(place, snapshot),
        }
    }

    pub fn pin_newest(&mut self) -> Option<Pin> {
        let pin = Pin(Arc::new(self.newest()?.index));
        self.pins.retain(|pin| pin.strong_count() > 0);
        self.pins.push(Arc::downgrade(&pin.0));
        Some(pin)
    }

    /// Forgets the snapshots and `segments` that are due to go, and gives the job that removes their files.
    pub fn plan(
        &mut self,
        store: &Arc<Store>,
        segments: &mut Vec<Arc<Segment>>,
        active_bytes: u64,
        unix_ms: u64,
    ) -> Option<PurgeJob> {
        let retention = &store.options.retention;
        match (retention.schedule, self.last_purge_ms) {
            (Schedule::Never, _) => return None,
            (Schedule::EveryMs(interval), Some(last)) if unix_ms.abs_diff(last) < interval => return None,
            _ => self.last_purge_ms = Some(unix_ms),
        }
        let oldest = self.oldest_to_keep(retention, segments, active_bytes, unix_ms);
        let unneeded = segment::first_needed_after(segments, self.snapshots.get(oldest)?.index).unwrap_or(0);
        if oldest == 0 && unneeded == 0 {
            return None;
        }
        segments.drain(..unneeded);
        let spare_room = self.disk_bytes / 20 / store.options.segment_bytes;
        Some(PurgeJob {
            store: store.clone(),
            snapshots: self.snapshots.drain(..oldest).map(|snapshot| snapshot.index).collect(),
            first_segment: segments[0].number,
            free_segments: store.options.free_segments.min(spare_room.max(1) as usize),
        })
    }

    fn oldest_to_keep(
        &self,
        rule: &Retention,
        segments: &[Arc<Segment>],
        active_bytes: u64,
        unix_ms: u64,
    ) -> usize {
        let bytes_from = |place: usize| {
            let first = segment::first_needed_after(segments, self.snapshots[place].index).unwrap_or(0);
            active_bytes
                + segments[first + 1..].iter().map(|segment| segment.link.previous_end).sum::<u64>()
                + self.snapshots[place..].iter().map(|snapshot| snapshot.bytes).sum::<u64>()
        };
        // The log after a snapshot is as young as the next snapshot.
        let is_history = |&place: &usize| {
            unix_ms.saturating_sub(self.snapshots[place + 1].written_ms) < rule.history_ms
                && bytes_from(place) <= rule.history_bytes.min(self.disk_bytes / 10)
        };
        let oldest_counted = self.snapshots.len().saturating_sub(rule.snapshots.max(1));
        let history = (0..oldest_counted).rev().take_while(is_history);
        let pinned = (self.pins.iter().filter_map(Weak::upgrade))
            .filter_map(|index| self.snapshots.iter().position(|snapshot| snapshot.index == *index))
            .filter(|&place| bytes_from(place) <= rule.pinned_bytes.min(self.disk_bytes / 4));
        history.chain(pinned).fold(oldest_counted, usize::min)
    }
}

/// Removes files that the log has already forgotten.
pub struct PurgeJob {
    store: Arc<Store>,
    snapshots: Vec<u64>,
    first_segment: u64,
    free_segments: usize,
}

impl PurgeJob {
    /// A failure is worth a warning and no more: a later purge or start finds the files again.
    pub fn run(self) -> Result<()> {
        let Store { data, log, options, .. } = &*self.store;
        // Snapshots go first, so that none is ever left without its log.
        for &index in &self.snapshots {
            data.remove(Name(Kind::Snapshot, index))?;
        }
        data.sync()?;
        let mut free = log.numbers(Kind::Free)?.len();
        for number in log.numbers(Kind::Segment)?.into_iter().filter(|number| *number < self.first_segment) {
            let name = Name(Kind::Segment, number);
            let Some(info) = if_present(log.info(name))? else { continue };
            let is_usual_size = (options.segment_bytes / 2..options.segment_bytes * 2).contains(&info.bytes);
            if is_usual_size && free < self.free_segments {
                if_present(log.rename(name, Name(Kind::Free, number)))?;
                free += 1;
            } else {
                log.remove(name)?;
            }
        }
        log.sync()
    }
}
