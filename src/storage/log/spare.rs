//! Making the next segment's file before it is needed.

use std::sync::Arc;

use crossbeam_channel::Sender;

use super::segment;
use crate::storage::disk::Access;
use crate::storage::error::Result;
use crate::storage::folder::{File, Kind, Name};
use crate::storage::store::Store;

/// Zeros are flushed this many at a time, so that the log's own flushes never queue behind many.
const ZEROS_BYTES: u64 = 256 << 10;

/// A segment with a durable name and header, and no frame yet.
pub struct Spare {
    pub file: File,
    pub number: u64,
    pub id: u64,
    /// Writing within this size changes no metadata.
    pub bytes: u64,
}

/// What a segment's header will say.
pub struct Blank {
    pub store: Arc<Store>,
    pub store_id: u64,
    pub number: u64,
    pub id: u64,
}

impl Blank {
    /// The quickest way to a segment: a file that grows as it is written.
    pub fn create(&self) -> Result<Spare> {
        self.prepare(None, 0)
    }

    fn prepare(&self, recycled: Option<Name>, least_bytes: u64) -> Result<Spare> {
        let folder = &self.store.log;
        let (temporary, name) =
            (recycled.unwrap_or(Name(Kind::New, self.id)), Name(Kind::Segment, self.number));
        let mut file = folder.open(temporary, recycled.map_or(Access::Create, |_| Access::Write))?;
        if let Err(error) = self.fill(&file, least_bytes) {
            // On a full disk the log needs the room more.
            folder.remove(temporary)?;
            return Err(error);
        }
        folder.rename(temporary, name)?;
        folder.sync()?;
        file.path = folder.path_of(name);
        Ok(Spare { bytes: file.size()?, file, number: self.number, id: self.id })
    }

    fn fill(&self, file: &File, least_bytes: u64) -> Result<()> {
        let size = file.size()?;
        let zeros = vec![0; least_bytes.saturating_sub(size).min(ZEROS_BYTES) as usize];
        for offset in (size..least_bytes).step_by(ZEROS_BYTES as usize) {
            file.write_at(&zeros[..(least_bytes - offset).min(ZEROS_BYTES) as usize], offset)?;
            file.sync()?;
            file.evict(least_bytes);
        }
        file.write_at(&segment::encode_header(self.store_id, self.number, self.id), 0)?;
        file.sync()
    }
}

/// Recycles a purged segment, or writes a new one, and hands it to the log.
pub struct SpareJob {
    pub(super) blank: Blank,
    pub(super) least_bytes: u64,
    pub(super) done: Sender<Spare>,
}

impl SpareJob {
    /// A failure is worth a warning and no more: the log carries on in a file that grows.
    pub fn run(self) -> Result<()> {
        let free = self.blank.store.log.numbers(Kind::Free)?.pop().map(|number| Name(Kind::Free, number));
        let spare = self.blank.prepare(free, self.least_bytes)?;
        // If the log has closed, the next start finds the file.
        self.done.send(spare).ok();
        Ok(())
    }
}
