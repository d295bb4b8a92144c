//! Raft's log and hard state, as the Sync stage sees them.
//!
//! Invariant: after a crash the log is as some `flush` left it, and no earlier than the last that returned.
//! Invariant: an index and a term name one entry for good, as Raft promises.
//! Knows nothing about: what entries or the note mean.

mod fetch;
pub(super) mod frame;
pub(super) mod reach;
mod record;
pub(super) mod recover;
pub(super) mod scan;
pub(super) mod segment;
mod spare;
mod tail;
pub(super) mod terms;
mod writer;

use std::io;
use std::sync::Arc;

use raft::eraftpb::{Entry, HardState};

pub use self::fetch::Fetch;
use self::fetch::Gathered;
use self::frame::FRAME_HEADER_BYTES;
use self::record::State;
use self::segment::Segment;
pub use self::spare::SpareJob;
use self::tail::Tail;
use self::terms::Terms;
use self::writer::Writer;
use super::error::{Error, Result};
use super::purge::{Kept, PurgeJob};
use super::snapshot::{Outgoing, SnapshotFile, Staged};
use super::store::Store;

/// The frame buffer keeps this much room, however small the frames become.
const FRAME_BUFFER_BYTES: usize = 256 << 10;
/// A busy log notes its reach this often, from each segment's first flush on. An idle one does at each seal.
const FRAMES_PER_REACH: u32 = 1024;

pub enum Entries {
    InMemory(Vec<Entry>),
    OnDisk(Box<Fetch>),
    /// They begin before `first_index`.
    Purged,
}

pub struct Log {
    store: Arc<Store>,
    writer: Writer,
    /// Oldest first, the active one last. Those before a reset or a gap only wait to be purged.
    segments: Vec<Arc<Segment>>,
    kept: Kept,
    /// Includes what the next flush will write.
    state: State,
    tail: Tail,
    /// The next frame: room for its header, then its records.
    frame: Vec<u8>,
    flushed_hard_state: HardState,
    flushed_index: u64,
    /// Whether the last frame holds something that recovery must not mistake for a torn write.
    needs_seal: bool,
    has_failed: bool,
}

impl Log {
    fn new(store: Arc<Store>, writer: Writer, segments: Vec<Arc<Segment>>, kept: Kept, state: State) -> Self {
        Self {
            store,
            writer,
            segments,
            kept,
            tail: Tail::default(),
            frame: vec![0; FRAME_HEADER_BYTES],
            flushed_hard_state: state.hard_state.clone(),
            flushed_index: state.terms.last_index(),
            state,
            needs_seal: false,
            has_failed: false,
        }
    }

    /// For writing and receiving snapshots on other threads.
    pub fn store(&self) -> &Arc<Store> {
        &self.store
    }

    pub fn first_index(&self) -> u64 {
        self.state.terms.first_index()
    }

    pub fn last_index(&self) -> u64 {
        self.state.terms.last_index()
    }

    /// Known from `first_index() - 1` to `last_index()`, without the disk.
    pub fn term(&self, index: u64) -> Option<u64> {
        self.state.terms.get(index)
    }

    /// Its commit index is never below the snapshot's that `open` gave.
    pub fn hard_state(&self) -> &HardState {
        &self.state.hard_state
    }

    pub fn note(&self) -> &[u8] {
        &self.state.note
    }

    /// The entries from `low` up to but not including `high` that fit in `max_bytes`, and at least one.
    pub fn entries(&self, low: u64, high: u64, max_bytes: u64) -> Entries {
        assert!(low <= high && high <= self.last_index() + 1, "entries {low}..{high} are not in the log");
        if low < self.first_index() {
            return Entries::Purged;
        }
        let in_memory = Gathered::new(max_bytes).finish_with(self.tail.get(low..high));
        let on_disk = low..self.tail.first_index().map_or(high, |first| first.min(high));
        if on_disk.is_empty() {
            return Entries::InMemory(in_memory);
        }
        let (folder, mark_bytes) = (&self.store.log, self.store.options.mark_bytes);
        let fetch = Fetch::plan(folder, &self.segments, &self.state.terms, on_disk, max_bytes, mark_bytes);
        fetch.map_or(Entries::Purged, |mut fetch| {
            fetch.newer = in_memory;
            Entries::OnDisk(Box::new(fetch))
        })
    }

    /// Buffers entries, which can be read at once. A repeated index supersedes that entry and all later.
    pub fn append(&mut self, entries: &[Entry]) {
        for entry in entries {
            let follows = self.state.terms.push(entry.index, entry.term);
            assert!(follows, "entry {} does not follow the log", entry.index);
            record::put_entry(&mut self.frame, entry);
            self.tail.push(entry.clone());
            self.flushed_index = self.flushed_index.min(entry.index - 1);
        }
    }

    /// A new term or vote needs a flush. A new commit index alone rides with the next one.
    pub fn set_hard_state(&mut self, hard_state: &HardState) {
        self.state.hard_state.clone_from(hard_state);
    }

    pub fn set_commit(&mut self, index: u64) {
        self.state.hard_state.commit = index;
    }

    /// Replaces the host's few bytes of state, with the next flush.
    pub fn set_note(&mut self, note: &[u8]) {
        record::put_note(&mut self.frame, note);
        self.state.note = note.to_vec();
    }

    /// Lets entries up to `index` leave memory, once they are flushed and the tail is full.
    pub fn set_applied(&mut self, index: u64) {
        self.tail.shrink(index.min(self.flushed_index), self.store.options.tail_bytes);
    }

    pub fn needs_flush(&self) -> bool {
        let (now, flushed) = (&self.state.hard_state, &self.flushed_hard_state);
        self.frame.len() > FRAME_HEADER_BYTES || (now.term, now.vote) != (flushed.term, flushed.vote)
    }

    /// Makes all that is buffered durable, with one write and one sync. After a failure, it always fails.
    pub fn flush(&mut self) -> Result<()> {
        let (needs_flush, sync) = (self.needs_flush(), self.store.options.force_sync);
        self.unless_failed(|log| if needs_flush { log.write_frame(sync) } else { Ok(()) })
    }

    /// For an idle moment: records the commit index, and follows the last frame with another, so that
    /// damage to it cannot pass for a torn write. Writes nothing if that is done already.
    pub fn seal(&mut self) -> Result<()> {
        self.flush()?;
        let is_sealed = !self.needs_seal && self.state.hard_state == self.flushed_hard_state;
        let sync = self.store.options.force_sync;
        self.unless_failed(|log| if is_sealed { Ok(()) } else { log.write_frame(sync) })
    }

    /// Flushes, and ends the log with a frame of its own.
    pub fn close(&mut self) -> Result<()> {
        self.flush()?;
        self.unless_failed(|log| log.write_frame(true))
    }

    /// Installs a snapshot in place of every entry, and flushes the hard state and the note with it.
    /// A crash leaves all of that or none.
    pub fn reset_to(&mut self, mut snapshot: Staged) -> Result<()> {
        let (index, term) = (snapshot.meta().index, snapshot.meta().term);
        assert!(self.kept.newest().is_none_or(|newest| newest.index <= index), "snapshot {index} is old");
        self.state.ensemble_id = snapshot.meta().ensemble_id;
        self.state.terms = Terms::after(index, term);
        let hard_state = &mut self.state.hard_state;
        hard_state.commit = index;
        if hard_state.term < term {
            (hard_state.term, hard_state.vote) = (term, 0);
        }
        self.tail = Tail::default();
        self.frame.truncate(FRAME_HEADER_BYTES);
        self.unless_failed(|log| {
            log.writer.active.file.sync()?;
            // Once the new segment is durable, recovery finishes the job.
            let installed = snapshot.leave_to_recovery()?;
            log.segments.push(log.writer.roll(&log.state, Some(installed))?);
            log.write_frame(true)?;
            log.kept.add(snapshot.keep()?);
            Ok(())
        })
    }

    /// Tells the log of a snapshot that `Staged::keep` has named, so that it can be sent and purged.
    pub fn add_snapshot(&mut self, snapshot: SnapshotFile) {
        self.kept.add(snapshot);
    }

    pub fn newest_snapshot(&self) -> Option<&SnapshotFile> {
        self.kept.newest()
    }

    /// Opens the newest snapshot for a transfer, if there is one, and pins the log after it.
    pub fn send_snapshot(&mut self) -> Result<Option<Outgoing>> {
        self.kept.pin_newest().map(|pin| Outgoing::open(&self.store.data, pin)).transpose()
    }

    /// Ask after each flush: it costs next to nothing while no segment is wanted.
    pub fn spare_job(&mut self) -> Option<SpareJob> {
        self.writer.spare_job()
    }

    /// Ask at the start, after each snapshot and now and then. `first_index` moves at once.
    pub fn purge_job(&mut self, unix_ms: u64) -> Option<PurgeJob> {
        let job = self.kept.plan(&self.store, &mut self.segments, self.writer.active.next.offset, unix_ms)?;
        self.state.terms.forget_through(segment::index_before(&self.segments));
        Some(job)
    }

    fn write_frame(&mut self, sync: bool) -> Result<()> {
        let last_index = self.last_index();
        assert!(self.state.hard_state.commit <= last_index, "the commit index is past the log's end");
        self.needs_seal = self.needs_flush();
        if self.state.hard_state != self.flushed_hard_state {
            record::put_hard_state(&mut self.frame, &self.state.hard_state);
        }
        let at = self.writer.active.next;
        self.writer.write(&mut self.frame, last_index, sync)?;
        if sync && (!self.needs_seal || at.number % FRAMES_PER_REACH == 1) {
            self.writer.reach.note(self.writer.active.segment.number, at);
        }
        self.flushed_hard_state.clone_from(&self.state.hard_state);
        self.flushed_index = last_index;
        let (frame_bytes, room_bytes) = (self.frame.len(), self.frame.capacity());
        self.frame.truncate(FRAME_HEADER_BYTES);
        if room_bytes > FRAME_BUFFER_BYTES && frame_bytes < room_bytes / 64 {
            self.frame.shrink_to(FRAME_BUFFER_BYTES.max(room_bytes / 2));
        }
        // Now, while nothing is buffered, the new segment's start says only what is durable.
        if self.writer.should_roll() {
            self.segments.push(self.writer.roll(&self.state, None)?);
        }
        Ok(())
    }

    /// A failed sync may drop the pages that it could not write, so a later success would prove nothing.
    fn unless_failed(&mut self, write: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.has_failed {
            let error = io::Error::other("an earlier write failed");
            return Err(Error::Io { action: "write", path: self.store.log.path.clone(), error });
        }
        write(self).inspect_err(|_| self.has_failed = true)
    }
}
