//! A note under `dataDir` of how far the log has been durable, since a log that lost its end looks whole.
//!
//! Invariant: it is written only after the log is flushed that far. So it needs no flush of its own, and one that
//! is old, unreadable or missing merely proves less.

use super::frame::Position;
use crate::storage::disk::Access;
use crate::storage::error::{Error, Result, if_present};
use crate::storage::folder::{File, Folder, Kind, Name};
use crate::storage::header::{self, Magic};

const MAGIC: Magic = *b"ROOKRECH";

/// Places compare in the log's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Reach {
    pub segment: u64,
    pub offset: u64,
}

impl Reach {
    /// Beside a running server, call it before reading the log.
    pub fn read(data: &Folder, store_id: u64) -> Result<Self> {
        match if_present(data.open(Name::REACH, Access::Read).and_then(|file| header::read(MAGIC, &file))) {
            Ok(Some([owner, segment, offset])) if owner == store_id => Ok(Self { segment, offset }),
            Ok(_) | Err(Error::Damaged(_)) => Ok(Self::default()),
            Err(error) => Err(error),
        }
    }

    /// Checks a log whose valid frames stop at `end`.
    pub fn check(self, log: &Folder, end: Self) -> Result<()> {
        if end >= self {
            return Ok(());
        }
        let (offset, cause) = match end.segment == self.segment {
            true => (end.offset, format!("it ends here, but was once flushed up to byte {}", self.offset)),
            false => (0, "the log went on in it, but the file or its start is lost".into()),
        };
        Err(Error::damaged(&log.path_of(Name(Kind::Segment, self.segment)), offset, cause))
    }
}

/// Keeps the note. The log goes on without it if `dataDir` is full.
pub struct ReachFile {
    file: Option<File>,
    store_id: u64,
}

impl ReachFile {
    pub fn open(data: &Folder, store_id: u64) -> Self {
        let file = data.open(Name::REACH, Access::Write).or_else(|_| data.open(Name::REACH, Access::Create));
        Self { file: file.ok(), store_id }
    }

    pub fn note(&self, segment: u64, at: Position) {
        if let Some(file) = &self.file {
            file.write_at(&header::encode(MAGIC, [self.store_id, segment, at.offset]), 0).ok();
        }
    }
}
