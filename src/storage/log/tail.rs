//! The newest entries, kept in memory.

use std::collections::VecDeque;
use std::ops::Range;

use raft::eraftpb::Entry;

/// Consecutive entries that end where the log does.
#[derive(Default)]
pub struct Tail {
    entries: VecDeque<Entry>,
    bytes: usize,
}

fn memory_bytes(entry: &Entry) -> usize {
    size_of::<Entry>() + entry.data.len() + entry.context.len()
}

impl Tail {
    pub fn first_index(&self) -> Option<u64> {
        self.entries.front().map(|entry| entry.index)
    }

    pub fn push(&mut self, entry: Entry) {
        while let Some(superseded) = self.entries.pop_back_if(|last| last.index >= entry.index) {
            self.bytes -= memory_bytes(&superseded);
        }
        self.bytes += memory_bytes(&entry);
        self.entries.push_back(entry);
    }

    /// Those of `indexes` that are here.
    pub fn get(&self, indexes: Range<u64>) -> impl Iterator<Item = Entry> {
        let first = self.first_index().unwrap_or(u64::MAX);
        let place = |index: u64| index.saturating_sub(first) as usize;
        self.entries.range(place(indexes.start)..place(indexes.end)).cloned()
    }

    /// Drops entries up to `index` while more than `max_bytes` are held.
    pub fn shrink(&mut self, index: u64, max_bytes: usize) {
        while self.bytes > max_bytes
            && let Some(oldest) = self.entries.pop_front_if(|oldest| oldest.index <= index)
        {
            self.bytes -= memory_bytes(&oldest);
        }
    }
}
