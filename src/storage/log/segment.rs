//! One file of the log: its header, and the places in it where a read can start.

use std::sync::Arc;

use parking_lot::Mutex;

use super::frame::{Frames, Position};
use super::record::{self, Link, State};
use crate::storage::disk::Access;
use crate::storage::error::{Error, Result};
use crate::storage::folder::{Folder, Kind, Name};
use crate::storage::header::{self, Magic};

const MAGIC: Magic = *b"ROOK_LOG";

pub fn encode_header(store_id: u64, number: u64, id: u64) -> Vec<u8> {
    header::encode(MAGIC, [store_id, number, id])
}

/// Opens a segment at its first frame, and gives its id too.
pub fn open(folder: &Folder, store_id: u64, number: u64, access: Access) -> Result<(Frames, u64)> {
    let file = folder.open(Name(Kind::Segment, number), access)?;
    let [owner, own_number, id] = header::read(MAGIC, &file)?;
    if owner != store_id {
        return Err(Error::Mismatch(format!(
            "{} was written beside another dataDir; dataDir and dataLogDir must come from the same server",
            file.path.display()
        )));
    }
    if own_number != number {
        return Err(Error::damaged(&file.path, 0, "its name is not the one it was given"));
    }
    Ok((Frames::new(file, id, Position::FIRST)?, id))
}

/// Reads frame 0. A segment without one is a spare, or was torn or damaged.
pub fn read_start(frames: &mut Frames) -> Result<Option<(Link, State)>> {
    let Some(body) = frames.read()? else { return Ok(None) };
    record::read_start(&body).map(Some).map_err(|_| frames.damage("the segment's start is malformed"))
}

/// A frame, and the log's last index before it. Every later entry is in that frame or after it.
#[derive(Clone, Copy, Debug)]
pub struct Mark {
    pub at: Position,
    pub last_index: u64,
}

/// A segment whose first frame has been written.
pub struct Segment {
    pub number: u64,
    pub id: u64,
    pub link: Link,
    /// The frame after the `Start`.
    pub start: Mark,
    /// Sparse, in file order. Whoever writes or reads past the last one adds more.
    marks: Mutex<Vec<Mark>>,
}

impl Segment {
    pub fn new(number: u64, id: u64, link: Link, start: Mark) -> Arc<Self> {
        Arc::new(Self { number, id, link, start, marks: Mutex::default() })
    }

    pub fn name(&self) -> Name {
        Name(Kind::Segment, self.number)
    }

    pub fn frames(&self, folder: &Folder, from: Position, access: Access) -> Result<Frames> {
        Frames::new(folder.open(self.name(), access)?, self.id, from)
    }

    /// Whether this segment carries on the entries of `earlier`.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.link.installed.is_none() && self.link.previous == earlier.number
    }

    pub fn offer_mark(&self, mark: Mark, spacing_bytes: u64) {
        let mut marks = self.marks.lock();
        if mark.at.offset >= marks.last().unwrap_or(&self.start).at.offset + spacing_bytes {
            marks.push(mark);
        }
    }

    /// The latest known place from which reading finds `index`.
    pub fn mark_before(&self, index: u64) -> Mark {
        self.marks.lock().iter().rfind(|mark| mark.last_index < index).copied().unwrap_or(self.start)
    }
}

/// The place in `segments` of the last one that is needed for the entries after `index`.
pub fn first_needed_after(segments: &[Arc<Segment>], index: u64) -> Option<usize> {
    segments.iter().rposition(|segment| segment.start.last_index <= index)
}

/// The index just before the first entry that `segments` hold.
pub fn index_before(segments: &[Arc<Segment>]) -> u64 {
    segments.iter().map(|segment| segment.start.last_index).min().unwrap_or(0)
}
