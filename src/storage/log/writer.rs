//! Puts frames on the disk, and moves from one segment to the next.

use std::sync::Arc;

use crossbeam_channel::{Receiver, TryRecvError};

use super::frame::{self, FRAME_HEADER_BYTES, Position};
use super::reach::ReachFile;
use super::record::{self, Link, State};
use super::segment::{Mark, Segment};
use super::spare::{Blank, Spare, SpareJob};
use crate::storage::error::Result;
use crate::storage::folder::File;
use crate::storage::store::Store;

/// With frames this large, writing zeros first costs more than a growing file's metadata does.
const LARGE_FRAME_BYTES: u64 = 64 << 10;
/// Flushed frames leave the system's cache this many bytes at a time.
const EVICTED_BYTES: u64 = 1 << 20;

/// The segment being written.
pub struct Active {
    pub segment: Arc<Segment>,
    pub file: File,
    pub next: Position,
    /// The file's size when it became active.
    pub prepared_bytes: u64,
}

impl Active {
    /// Writes a spare's first frame, which becomes durable with the second.
    pub fn start(spare: Spare, link: Link, state: &State) -> Result<Self> {
        let mut frame = vec![0; FRAME_HEADER_BYTES];
        record::put_start(&mut frame, link, state);
        frame::seal(&mut frame, spare.id, Position::FIRST);
        spare.file.write_at(&frame, Position::FIRST.offset)?;
        let next = Position::FIRST.after(frame.len());
        let start = Mark { at: next, last_index: state.terms.last_index() };
        let segment = Segment::new(spare.number, spare.id, link, start);
        Ok(Self { segment, file: spare.file, next, prepared_bytes: spare.bytes })
    }
}

enum Supply {
    Wanted,
    Preparing(Receiver<Spare>),
    Ready(Spare),
    /// Not tried again until the next segment.
    Failed,
}

pub struct Writer {
    store: Arc<Store>,
    store_id: u64,
    pub active: Active,
    pub reach: ReachFile,
    supply: Supply,
    last_number: u64,
    flushes: u64,
    /// A moving average.
    usual_frame_bytes: u64,
}

impl Writer {
    pub fn new(
        store: Arc<Store>,
        store_id: u64,
        active: Active,
        spare: Option<Spare>,
        last_number: u64,
    ) -> Self {
        let supply = spare.map_or(Supply::Wanted, Supply::Ready);
        let reach = ReachFile::open(&store.data, store_id);
        Self { store, store_id, active, reach, supply, last_number, flushes: 0, usual_frame_bytes: 0 }
    }

    /// Writes a frame whose body follows room for its header, and after which the log ends at `last_index`.
    pub fn write(&mut self, frame: &mut Vec<u8>, last_index: u64, sync: bool) -> Result<()> {
        let Active { segment, file, next, .. } = &mut self.active;
        frame::seal(frame, segment.id, *next);
        let end = next.after(frame.len());
        // The system would first read a page that is written only in part, if it is not in the cache.
        frame.resize((end.offset.next_multiple_of(self.store.options.page_bytes) - next.offset) as usize, 0);
        file.write_at(frame, next.offset)?;
        frame.truncate((end.offset - next.offset) as usize);
        if sync {
            file.sync()?;
        }
        if sync && end.offset / EVICTED_BYTES > next.offset / EVICTED_BYTES {
            file.evict(end.offset - end.offset % EVICTED_BYTES);
        }
        *next = end;
        segment.offer_mark(Mark { at: *next, last_index }, self.store.options.mark_bytes);
        self.flushes += 1;
        self.usual_frame_bytes = (self.usual_frame_bytes * 15 + frame.len() as u64) / 16;
        Ok(())
    }

    /// Whether the next frame belongs in a new segment.
    pub fn should_roll(&mut self) -> bool {
        let segment_bytes = self.store.options.segment_bytes;
        let margin_bytes = (2 * self.usual_frame_bytes).clamp(segment_bytes / 1024, segment_bytes / 8);
        let end = self.active.next.offset + margin_bytes;
        if end < self.active.prepared_bytes.min(segment_bytes) {
            return false;
        }
        self.collect_spare();
        // A spare that was left empty for large frames stands in the way of a filled one, once they are small again.
        let has_small_frames = self.usual_frame_bytes < LARGE_FRAME_BYTES / 8;
        end >= segment_bytes
            || matches!(&self.supply, Supply::Ready(spare) if spare.bytes >= segment_bytes || has_small_frames)
    }

    /// Starts the next segment, which says that the log is in `state`. Never waits for a `SpareJob`.
    pub fn roll(&mut self, state: &State, installed: Option<u64>) -> Result<Arc<Segment>> {
        self.collect_spare();
        let spare = match std::mem::replace(&mut self.supply, Supply::Wanted) {
            Supply::Ready(spare) => spare,
            Supply::Wanted | Supply::Failed => self.next_blank().create()?,
            preparing @ Supply::Preparing(_) => {
                self.supply = preparing;
                self.next_blank().create()?
            }
        };
        let link =
            Link { previous: self.active.segment.number, previous_end: self.active.next.offset, installed };
        self.active = Active::start(spare, link, state)?;
        Ok(self.active.segment.clone())
    }

    pub fn spare_job(&mut self) -> Option<SpareJob> {
        self.collect_spare();
        let options = &self.store.options;
        let is_in_use = self.flushes >= options.flushes_before_spare
            || self.active.next.offset >= options.segment_bytes / 2;
        if !matches!(self.supply, Supply::Wanted) || self.flushes == 0 || !is_in_use {
            return None;
        }
        let least_bytes = if self.usual_frame_bytes < LARGE_FRAME_BYTES { options.segment_bytes } else { 0 };
        let (done, prepared) = crossbeam_channel::bounded(1);
        self.supply = Supply::Preparing(prepared);
        Some(SpareJob { blank: self.next_blank(), least_bytes, done })
    }

    fn collect_spare(&mut self) {
        let Supply::Preparing(prepared) = &self.supply else { return };
        self.supply = match prepared.try_recv() {
            Ok(spare) if spare.number > self.active.segment.number => Supply::Ready(spare),
            // The log has passed that number by. A purge will recycle the file.
            Ok(_) => Supply::Wanted,
            Err(TryRecvError::Disconnected) => Supply::Failed,
            Err(TryRecvError::Empty) => return,
        };
    }

    fn next_blank(&mut self) -> Blank {
        self.last_number += 1;
        let (store, number) = (self.store.clone(), self.last_number);
        Blank { id: store.draw_id(), store, store_id: self.store_id, number }
    }
}
