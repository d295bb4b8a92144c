//! A stand-in for the Sync stage that remembers what it has been promised.

use std::collections::BTreeMap;

use fastrand::Rng;
use raft::eraftpb::EntryType;

use super::*;

#[derive(Clone, Debug, Default)]
pub struct Model {
    /// Every entry since the last reset.
    pub entries: BTreeMap<u64, Entry>,
    pub last_index: u64,
    pub hard_state: HardState,
    pub note: Vec<u8>,
}

impl Model {
    fn describes(&self, log: &Log) -> bool {
        let (found, expected) = (log.hard_state(), &self.hard_state);
        (log.last_index(), log.note(), found.term, found.vote)
            == (self.last_index, &self.note[..], expected.term, expected.vote)
            && (log.first_index()..=log.last_index()).all(|index| {
                self.entries.get(&index).is_some_and(|entry| log.term(index) == Some(entry.term))
            })
    }
}

pub struct Host {
    pub disk: SimulatedDisk,
    pub options: Options,
    pub log: Option<Log>,
    /// As of the last flush that returned, and as of the one that may be under way.
    pub flushed: Model,
    pub written: Model,
    rng: Rng,
    spare_job: Option<SpareJob>,
    purge_job: Option<PurgeJob>,
}

impl Host {
    pub fn new(seed: u64) -> Self {
        Self {
            disk: SimulatedDisk::new(seed),
            options: Options::tiny(seed),
            log: None,
            flushed: Model::default(),
            written: Model::default(),
            rng: Rng::with_seed(seed),
            spare_job: None,
            purge_job: None,
        }
    }

    /// A host with a first snapshot at index 1.
    pub fn formed(seed: u64, adjust: impl FnOnce(&mut Options)) -> Self {
        let mut host = Self::new(seed);
        adjust(&mut host.options);
        host.start().unwrap();
        host.install(1).unwrap();
        host
    }

    /// A stopped host that expects the same of a copy of the disk.
    pub fn fork(&self, seed: u64) -> Self {
        let (flushed, written) = (self.flushed.clone(), self.written.clone());
        Self {
            disk: self.disk.copy(seed),
            options: self.options.clone(),
            flushed,
            written,
            ..Self::new(seed)
        }
    }

    pub fn log(&mut self) -> &mut Log {
        self.log.as_mut().expect("the host is running")
    }

    /// Opens the folders and checks that every promise holds. Gives the snapshot's index.
    pub fn start(&mut self) -> Result<u64> {
        self.options.seed = self.rng.u64(..);
        let Opened { log, snapshot } = open(&self.disk.shared(), &folders(), self.options.clone())?;
        let index = snapshot.as_ref().map_or(0, |(meta, _)| meta.index);
        if let Some((meta, tree)) = snapshot {
            assert_eq!(meta, meta_at(index, log.term(index).expect("the log follows the snapshot")));
            assert_eq!(tree.digest(), tree_at(index).digest());
        }
        let model = [&self.written, &self.flushed].into_iter().find(|model| model.describes(&log));
        let mut model = model.expect("the log is as a flush left it").clone();
        let commit = log.hard_state().commit;
        assert!(
            (self.flushed.hard_state.commit.max(index)..=self.written.hard_state.commit).contains(&commit)
        );
        model.hard_state.commit = commit;
        self.flushed = Model { hard_state: self.flushed.hard_state.clone(), ..model.clone() };
        (self.flushed.hard_state.term, self.flushed.hard_state.vote) =
            (model.hard_state.term, model.hard_state.vote);
        (self.written, self.log) = (model, Some(log));
        let last_index = self.written.last_index;
        self.check_read(index + 1, last_index + 1, u64::MAX).map(|()| index)
    }

    /// Ends the process at once. The caller decides what the disk remembers.
    pub fn kill(&mut self) {
        self.disk.stop_after(0);
        (self.log, self.spare_job, self.purge_job) = (None, None, None);
        self.disk.restart();
    }

    pub fn stop(&mut self) {
        self.log().close().unwrap();
        self.flushed = self.written.clone();
        self.kill();
    }

    pub fn check_read(&mut self, low: u64, high: u64, max_bytes: u64) -> Result<()> {
        let found = read(self.log(), low, high, max_bytes)?;
        let mut bytes = 0;
        let expected = self.written.entries.range(low..high).map(|(_, entry)| entry).take_while(|entry| {
            bytes += (32 + entry.data.len() + entry.context.len()) as u64;
            bytes <= max_bytes || entry.index == low
        });
        assert!(found.iter().eq(expected), "entries {low}..{high} within {max_bytes} bytes differ");
        Ok(())
    }

    pub fn check_all(&mut self) -> Result<()> {
        let (first, last) = (self.log().first_index(), self.log().last_index());
        self.check_read(first, last + 1, u64::MAX)
    }

    pub fn append(&mut self, data_bytes: usize) {
        let (index, term) = (self.written.last_index + 1, self.written.hard_state.term);
        let mut entry = entry(index, term, (0..data_bytes).map(|_| self.rng.u8(..)).collect::<Vec<_>>());
        if self.rng.u8(..8) == 0 {
            (entry.entry_type, entry.context) = (EntryType::EntryConfChangeV2, "context".into());
        }
        self.log().append(std::slice::from_ref(&entry));
        self.written.entries.split_off(&index);
        self.written.entries.insert(index, entry);
        self.written.last_index = index;
    }

    pub fn flush(&mut self) -> Result<()> {
        let hard_state = self.written.hard_state.clone();
        self.log().set_hard_state(&hard_state);
        if self.log().needs_flush() {
            self.log().flush()?;
            self.flushed = self.written.clone();
        }
        self.log().set_applied(hard_state.commit);
        Ok(())
    }

    /// Flushes and commits entries, one at a time.
    pub fn write(&mut self, count: usize, data_bytes: usize) {
        for _ in 0..count {
            self.append(data_bytes);
            self.written.hard_state.commit = self.written.last_index;
            self.flush().unwrap();
        }
    }

    /// A new leader's entry replaces any from `index` on.
    pub fn supersede(&mut self, index: u64) {
        self.written.hard_state.term += 1;
        self.written.hard_state.vote = self.rng.u64(..3);
        self.written.last_index = index - 1;
        self.append(20);
    }

    pub fn snapshot(&mut self) -> Result<()> {
        let index = self.written.hard_state.commit;
        let log = self.log();
        let file = stage(log, index, log.term(index).unwrap())?.keep()?;
        log.add_snapshot(file);
        Ok(())
    }

    pub fn install(&mut self, index: u64) -> Result<()> {
        let term = self.written.hard_state.term + 1;
        let staged = stage(self.log(), index, term)?;
        let (hard_state, note) = (hard_state(term, 0, index), index.to_be_bytes().to_vec());
        self.log().set_note(&note);
        self.written = Model { entries: BTreeMap::new(), last_index: index, hard_state, note };
        self.log().reset_to(staged)?;
        self.flushed = self.written.clone();
        Ok(())
    }

    /// Random work. Jobs run late, as they do on other threads.
    pub fn work(&mut self, steps: usize) -> Result<()> {
        if self.written.last_index == 0 {
            self.install(1)?;
        }
        (0..steps).try_for_each(|_| self.step())
    }

    fn step(&mut self) -> Result<()> {
        let (commit, last_index) = (self.written.hard_state.commit, self.written.last_index);
        match self.rng.u8(..40) {
            0 => {
                let index = self.rng.u64(commit + 1..last_index + 9);
                self.install(index)?;
            }
            1..4 => self.snapshot()?,
            4..7 => {
                let index = self.rng.u64(commit + 1..=last_index + 1);
                self.supersede(index);
            }
            7..12 => self.written.hard_state.commit = self.rng.u64(commit..=last_index),
            12 => {
                let note = vec![self.rng.u8(..); self.rng.usize(..600)];
                self.log().set_note(&note);
                self.written.note = note;
            }
            13 => self.log().seal()?,
            14..19 => self.spare_job.take().map_or(Ok(()), SpareJob::run)?,
            19..22 => self.purge_job.take().map_or(Ok(()), PurgeJob::run)?,
            _ => {
                for _ in 0..self.rng.u8(1..3) {
                    let data_bytes =
                        if self.rng.u8(..8) == 0 { self.rng.usize(..3000) } else { self.rng.usize(..150) };
                    self.append(data_bytes);
                }
            }
        }
        let (first, end) = (self.log().first_index(), self.log().last_index() + 1);
        let low = self.rng.u64(first..=end);
        let (high, max_bytes) = (self.rng.u64(low..=end), self.rng.u64(..4000));
        self.check_read(low, high, max_bytes)?;
        self.flush()?;
        self.spare_job = self.spare_job.take().or_else(|| self.log().spare_job());
        self.purge_job = self.purge_job.take().or_else(|| self.log().purge_job(0));
        Ok(())
    }
}
