//! Finds the segments in a folder and reads the log's state from them. Changes nothing.

use std::sync::Arc;

use super::frame::{Frames, Position};
use super::reach::Reach;
use super::record::{Record, State};
use super::segment::{self, Mark, Segment};
use crate::protocol::{Malformed, Reader};
use crate::storage::disk::Access;
use crate::storage::error::{Error, Result, if_present};
use crate::storage::folder::{Folder, Kind};

/// What the headers and first frames say.
#[derive(Default)]
pub struct Survey {
    /// Oldest first.
    pub segments: Vec<Arc<Segment>>,
    /// The numbers of the files after the last of those, newest first.
    pub unstarted: Vec<u64>,
}

impl Survey {
    pub fn take(folder: &Folder, store_id: u64) -> Result<Self> {
        let mut survey = Self::default();
        // Newest first: beside a running server, each segment found then has all its predecessors.
        for number in folder.numbers(Kind::Segment)?.into_iter().rev() {
            match if_present(read_segment(folder, store_id, number)) {
                Ok(Some(Some(segment))) => survey.segments.push(segment),
                // Whether an unreadable file matters shows when the log needs it.
                Ok(Some(None)) | Err(Error::Damaged(_)) if survey.segments.is_empty() => {
                    survey.unstarted.push(number);
                }
                Ok(_) | Err(Error::Damaged(_)) => {}
                Err(error) => return Err(error),
            }
        }
        survey.segments.reverse();
        Ok(survey)
    }

    /// The stretches of unbroken log, oldest first.
    pub fn stretches(&self) -> impl DoubleEndedIterator<Item = &[Arc<Segment>]> {
        self.segments.chunk_by(|earlier, later| later.continues(earlier))
    }
}

fn read_segment(folder: &Folder, store_id: u64, number: u64) -> Result<Option<Arc<Segment>>> {
    let (mut frames, id) = segment::open(folder, store_id, number, Access::Read)?;
    Ok(segment::read_start(&mut frames)?.map(|(link, state)| {
        Segment::new(number, id, link, Mark { at: frames.next, last_index: state.terms.last_index() })
    }))
}

/// A segment that has been read as far as its frames are valid.
pub struct Scanned {
    number: u64,
    pub state: State,
    pub frames: Frames,
    /// Where the bytes of the last flush begin.
    pub last_flush_offset: u64,
}

pub fn scan(folder: &Folder, segment: &Segment, access: Access, mark_bytes: u64) -> Result<Scanned> {
    let mut frames = segment.frames(folder, Position::FIRST, access)?;
    let (_, mut state) = segment::read_start(&mut frames)?.ok_or(Error::Purged)?;
    let mut last_flush_offset = Position::FIRST.offset;
    loop {
        let mark = Mark { at: frames.next, last_index: state.terms.last_index() };
        let Some(body) = frames.read()? else {
            return Ok(Scanned { number: segment.number, state, frames, last_flush_offset });
        };
        segment.offer_mark(mark, mark_bytes);
        apply(&mut state, &body)
            .map_err(|_| Error::damaged(&frames.file.path, mark.at.offset, "a record is malformed"))?;
        if mark.at.number > 1 {
            last_flush_offset = mark.at.offset;
        }
    }
}

fn apply(state: &mut State, body: &[u8]) -> std::result::Result<(), Malformed> {
    let mut reader = Reader::new(body);
    while !reader.is_empty() {
        state.apply(Record::read(&mut reader)?)?;
    }
    Ok(())
}

impl Scanned {
    pub fn reach(&self) -> Reach {
        Reach { segment: self.number, offset: self.frames.next.offset }
    }

    /// Checks that the frames reach as far as the next segment says they do.
    pub fn check_end(&self, next: &Segment) -> Result<()> {
        match self.frames.next.offset == next.link.previous_end {
            true => Ok(()),
            false => Err(self.frames.damage("a frame is missing or fails its checksum, and the log goes on")),
        }
    }
}
