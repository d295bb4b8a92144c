//! A view of the folders that takes no lock and changes nothing, so it is safe beside a running server.
//!
//! It shows the log as it was when the view was opened. A purge meanwhile gives `Error::Purged`.

use std::sync::Arc;

use raft::eraftpb::Entry;

use super::disk::{Access, Disk};
use super::error::{Damage, Error, Result, if_present};
use super::folder::{Folder, Kind, Name};
use super::identity::Identity;
use super::log::Fetch;
use super::log::reach::Reach;
use super::log::scan::{self, Survey};
use super::log::segment::{self, Segment};
use super::log::terms::Terms;
use super::options::Folders;
use super::snapshot::{self, SnapshotFile, SnapshotMeta};
use crate::tree::Tree;

const FETCH_BYTES: u64 = 4 << 20;
const MARK_BYTES: u64 = 128 << 10;

pub struct History {
    data: Folder,
    /// The member whose data this is, or `None` for a standalone server's.
    pub member: Option<u64>,
    /// Oldest first.
    pub snapshots: Vec<SnapshotFile>,
    /// Oldest first. There are several if snapshots from a leader replaced the log, or files are lost.
    pub stretches: Vec<Stretch>,
    /// What cuts a stretch short. Other damage shows when the entries or snapshots are read.
    pub damage: Vec<Damage>,
}

/// A run of consecutive entries.
pub struct Stretch {
    folder: Folder,
    segments: Vec<Arc<Segment>>,
    terms: Terms,
    /// Entries after this one may be committed too, or may yet be superseded.
    pub commit_index: u64,
}

impl History {
    /// Gives `None` if the folders hold nothing of Rookery's.
    pub fn open(disk: &Arc<dyn Disk>, folders: &Folders) -> Result<Option<Self>> {
        let (data, log) = (Folder::under(disk, &folders.data), Folder::under(disk, &folders.log));
        let Some(Identity { store_id, member }) = Identity::read(&data, &log)? else { return Ok(None) };
        // Snapshots first, so that the log reaches all of them.
        let snapshots = SnapshotFile::list(&data)?;
        let mut history = Self { data, member, snapshots, stretches: Vec::new(), damage: Vec::new() };
        let (reach, mut end) = (Reach::read(&history.data, store_id)?, Reach::default());
        let survey = Survey::take(&log, store_id)?;
        // Listed again: a purge removes a snapshot before the log that follows it.
        let oldest_snapshot = history.data.numbers(Kind::Snapshot)?.first().copied().unwrap_or(u64::MAX);
        for segments in survey.stretches() {
            if segments[0].link.installed.is_none() && oldest_snapshot < segment::index_before(segments) {
                let file = log.path_of(Name(Kind::Segment, segments[0].link.previous));
                history.damage.push(Damage {
                    file,
                    offset: 0,
                    cause: "the file or its start is lost".into(),
                });
            }
            let added = if_present(history.add_stretch(&log, segments, &mut end));
            history.note_damage(added)?;
        }
        for &number in &survey.unstarted {
            let checked =
                segment::open(&log, store_id, number, Access::Read).and_then(|(mut f, _)| f.find_tear());
            history.note_damage(if_present(checked))?;
        }
        if history.damage.is_empty() {
            history.note_damage(reach.check(&log, end))?;
        }
        Ok(Some(history))
    }

    /// Whether Rookery has had data here that a restore or a repair moved away.
    pub fn has_set_aside(disk: &Arc<dyn Disk>, folders: &Folders) -> Result<bool> {
        Ok(!Folder::under(disk, &folders.data).numbers(Kind::Aside)?.is_empty())
    }

    fn add_stretch(&mut self, folder: &Folder, segments: &[Arc<Segment>], end: &mut Reach) -> Result<()> {
        let mut last = scan::scan(folder, &segments[segments.len() - 1], Access::Read, MARK_BYTES)?;
        *end = last.reach();
        let mut terms = last.state.terms;
        terms.forget_through(segment::index_before(segments));
        let commit_index = last.state.hard_state.commit.min(terms.last_index());
        if terms.last_index() > 0 {
            self.stretches.push(Stretch {
                folder: folder.clone(),
                segments: segments.to_vec(),
                terms,
                commit_index,
            });
        }
        last.frames.find_tear().map(drop)
    }

    fn note_damage<T>(&mut self, result: Result<T>) -> Result<()> {
        match result {
            Ok(_) | Err(Error::Purged) => {}
            Err(Error::Damaged(damage)) => self.damage.push(damage),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    pub fn snapshot_meta(&self, index: u64) -> Result<SnapshotMeta> {
        if_present(snapshot::read_meta(&self.data, index))?.ok_or(Error::Purged)
    }

    pub fn load_snapshot(&self, index: u64) -> Result<(SnapshotMeta, Tree)> {
        if_present(snapshot::load(&self.data, index))?.ok_or(Error::Purged)
    }

    /// The stretch that carries on from a snapshot.
    pub fn stretch_after(&self, meta: &SnapshotMeta) -> Option<&Stretch> {
        self.stretches.iter().rfind(|stretch| stretch.terms.get(meta.index) == Some(meta.term))
    }
}

impl Stretch {
    pub fn first_index(&self) -> u64 {
        self.terms.first_index()
    }

    pub fn last_index(&self) -> u64 {
        self.terms.last_index()
    }

    /// The entries from `index` on, without the superseded ones. An error is the last item.
    pub fn entries_from(&self, index: u64) -> impl Iterator<Item = Result<Entry>> {
        let mut wanted = index.max(self.first_index())..self.last_index() + 1;
        let mut batch = Vec::new().into_iter();
        std::iter::from_fn(move || {
            if batch.len() == 0 && !wanted.is_empty() {
                let Self { folder, segments, terms, .. } = self;
                let fetch = Fetch::plan(folder, segments, terms, wanted.clone(), FETCH_BYTES, MARK_BYTES);
                match fetch.ok_or(Error::Purged).and_then(Fetch::run_until_damage) {
                    Ok(entries) => batch = entries.into_iter(),
                    Err(error) => {
                        wanted = 0..0;
                        return Some(Err(error));
                    }
                }
            }
            wanted.next()?;
            batch.next().map(Ok)
        })
    }
}
