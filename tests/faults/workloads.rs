//! What the clients do. A step fails only on a broken promise: a lost connection or session is no error.

use std::collections::HashMap;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, mpsc};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use rookery::client::recipes::{Counter, Hold, Lock};
use rookery::client::{Client, Error, ErrorCode, Op, OpResult, Options, Read, ReadResult, Stat, Watcher};

use crate::history::{CountOp, Outcome, PairOp, Register, now};
use crate::round::{LOCK, Round};
use crate::trial::Pace;

const SESSION_TIMEOUT: Duration = Duration::from_secs(6);

type Step = fn(&mut Worker, &Round) -> Result<()>;

/// Each step, how many sessions take it, and the share of the rate that each of them gets.
const WORKLOADS: [(Step, usize, f64); 5] = [
    (Worker::use_registers, 8, 0.08),
    (Worker::increment, 2, 0.04),
    (Worker::hold_lock, 3, 0.02),
    (Worker::watch, 2, 0.06),
    (Worker::write_watched, 1, 0.1),
];

pub fn session_options() -> Options {
    Options::new().session_timeout(SESSION_TIMEOUT).request_timeout(Duration::from_secs(2))
}

pub fn register(data: &[u8], stat: &Stat) -> Register {
    Register { value: data.try_into().map_or(u64::MAX, u64::from_be_bytes), version: stat.version }
}

/// `None` if the network or the end of the session took the answer.
fn answer<T>(result: Result<T, Error>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_outcome_unknown() || error == Error::SessionExpired => Ok(None),
        Err(Error::Refused(ErrorCode::SessionMoved | ErrorCode::SessionExpired)) => Ok(None),
        result => Ok(Some(result?)),
    }
}

pub struct Worker {
    step: Step,
    pace: Pace,
    rng: Rng,
    hosts: String,
    client: Client,
    /// The latest version of each register that this session has seen.
    versions: HashMap<String, i32>,
}

impl Worker {
    pub fn all(hosts: &str, rate: f64, rng: &mut Rng) -> Result<Vec<Self>> {
        let each = WORKLOADS.iter().flat_map(|&(step, sessions, share)| vec![(step, share); sessions]);
        each.map(|(step, share)| {
            let (pace, client) = (Pace::per_second(rate * share), session_options().start(hosts)?);
            Ok(Self { step, pace, rng: rng.fork(), hosts: hosts.into(), client, versions: HashMap::new() })
        })
        .collect()
    }

    pub fn work(&mut self, round: &Round) -> Result<()> {
        self.versions.clear();
        while !round.is_over.load(SeqCst) {
            if self.client.state().is_final() {
                round.count("sessions expired", 1);
                self.client = session_options().start(&self.hosts)?;
                self.versions.clear();
            }
            self.pace.wait();
            if self.client.state().is_connected() {
                (self.step)(self, round)?;
            }
        }
        Ok(())
    }

    fn use_registers(&mut self, round: &Round) -> Result<()> {
        let open = round.pairs.iter().enumerate().filter(|(_, history)| !history.is_full());
        let Some((pair, history)) = open.take(self.rng.usize(1..=3)).last() else { return Ok(()) };
        let (paths, called, one) = (round.pair_paths(pair), now(), self.rng.usize(..2));
        let registers = if self.rng.u8(..3) == 0 { vec![0, 1] } else { vec![one] };
        match self.rng.u8(..5) {
            // A plain read may be stale, but never older than what its session has seen.
            0 => drop(self.read(&paths, &registers)?),
            1 | 2 => {
                if (!round.reads_need_sync || answer(self.client.sync("/").wait())?.is_some())
                    && let Some(seen) = self.read(&paths, &registers)?
                {
                    history.record(called, PairOp::Read(seen), true);
                }
            }
            kind => {
                let at = self.rng.usize(..2);
                let condition = (kind == 3).then(|| (at, self.versions.get(&paths[at]).map_or(0, |it| *it)));
                let value = self.rng.u64(..);
                let outcome = self.write(&paths, condition, &registers, value)?;
                let is_answered = outcome != Outcome::Unknown;
                history.record(called, PairOp::Write { condition, registers, value, outcome }, is_answered);
            }
        }
        Ok(())
    }

    fn read(&mut self, paths: &[String; 2], registers: &[usize]) -> Result<Option<Vec<(usize, Register)>>> {
        let results = match *registers {
            [at] => {
                self.client.get(&paths[at]).wait().map(|(data, stat)| vec![Ok(ReadResult::Data(data, stat))])
            }
            _ => self.client.multi_read(paths.iter().map(|path| Read::Data(path))).wait(),
        };
        // A member that lags has yet to see this round's nodes.
        let is_missing = |code| code == Some(ErrorCode::NoNode) && self.versions.is_empty();
        if results.as_ref().is_err_and(|error| is_missing(error.code())) {
            return Ok(None);
        }
        let Some(results) = answer(results)? else { return Ok(None) };
        let mut seen = Vec::new();
        for (&at, result) in registers.iter().zip(results) {
            match result {
                Ok(ReadResult::Data(data, stat)) => {
                    self.see(&paths[at], stat.version)?;
                    seen.push((at, register(&data, &stat)));
                }
                Err(_) if self.versions.is_empty() => return Ok(None),
                other => bail!("{} reads as {other:?}", paths[at]),
            }
        }
        Ok(Some(seen))
    }

    fn write(
        &mut self,
        paths: &[String; 2],
        condition: Option<(usize, i32)>,
        registers: &[usize],
        value: u64,
    ) -> Result<Outcome> {
        let data = value.to_be_bytes();
        let results = match *registers {
            [at] if condition.is_none_or(|(guarded, _)| guarded == at) => {
                let set = self.client.set(&paths[at], &data, condition.map(|(_, version)| version));
                set.wait().map(|stat| vec![OpResult::Set(stat)])
            }
            _ => {
                let check = condition.map(|(at, version)| Op::check(&paths[at], version));
                let sets = registers.iter().map(|&at| Op::set(&paths[at], &data, None));
                self.client.multi(check.into_iter().chain(sets)).wait()
            }
        };
        if results.as_ref().is_err_and(|error| error.code() == Some(ErrorCode::BadVersion)) {
            return Ok(Outcome::BadVersion);
        }
        let Some(results) = answer(results)? else { return Ok(Outcome::Unknown) };
        let versions: Vec<_> = results.iter().filter_map(version_set).collect();
        registers.iter().zip(&versions).try_for_each(|(&at, &version)| self.see(&paths[at], version))?;
        Ok(Outcome::Versions(versions))
    }

    fn see(&mut self, path: &str, version: i32) -> Result<()> {
        let before = self.versions.insert(path.into(), version).unwrap_or(0);
        ensure!(before <= version, "a session saw {path} at version {before}, and then at {version}");
        Ok(())
    }

    fn increment(&mut self, round: &Round) -> Result<()> {
        let called = now();
        let value = answer(Counter::new(&self.client, &round.path("counter")).add(1))?;
        round.counter.record(called, CountOp::Increment(value), value.is_some());
        Ok(())
    }

    fn hold_lock(&mut self, round: &Round) -> Result<()> {
        let acquired = Lock::new(&self.client, LOCK).try_acquire(Duration::from_secs(1));
        let Some(guard) = answer(acquired)?.flatten().map(Arc::new) else { return Ok(()) };
        round.add_holder(guard.clone())?;

        let (own, fenced) = (guard.path(), round.path("fenced"));
        if let Ok(results) = self.client.multi([Op::check(&own, None), Op::set(&fenced, "", None)]).wait() {
            let version = results.iter().find_map(version_set).context("a multi lacks a result")?;
            let earlier = round.fenced_writes.lock().insert(version, guard.fencing_token());
            ensure!(earlier.is_none(), "two writes to {fenced} made version {version}");
            round.count("fenced writes", 1);
        }
        // A holder stays until a quorum answers it, so that one that is cut off meets the next.
        let end = Instant::now() + Duration::from_millis(self.rng.u64(..200));
        while !round.is_over.load(SeqCst)
            && guard.hold() != Hold::Lost
            && (Instant::now() < end || self.client.sync("/").wait().is_err())
        {
            sleep(Duration::from_millis(10));
        }
        round.guards.lock().retain(|other| !Arc::ptr_eq(other, &guard));
        Ok(())
    }

    /// A watch fires before any read shows a change, and only if there was one.
    fn watch(&mut self, round: &Round) -> Result<()> {
        let (path, (replies, heard)) = (round.path("watched"), mpsc::channel());
        let events = replies.clone();
        let watcher = Watcher::new(move |_| drop(events.send(None)));
        let Ok((_, watched)) = self.client.get(&path).watch(&watcher).wait() else { return Ok(()) };
        let mut has_fired = false;
        while !round.is_over.load(SeqCst) && !self.client.state().is_final() {
            let replies = replies.clone();
            // Callbacks and watchers run in the server's order.
            self.client.exists(&path).then(move |stat| drop(replies.send(Some(stat))));
            let reply = loop {
                match heard.recv()? {
                    Some(reply) => break reply,
                    None => has_fired = true,
                }
            };
            if let Some(stat) = answer(reply)? {
                let has_changed = stat.context("the watched node is gone")?.version > watched.version;
                ensure!(
                    has_changed == has_fired,
                    "{path}: changed is {has_changed} and fired is {has_fired}"
                );
                if has_fired {
                    round.count("watches checked", 1);
                    break;
                }
            }
            self.pace.wait();
        }
        Ok(())
    }

    /// Its bulk also rolls the log, and brings on snapshots.
    fn write_watched(&mut self, round: &Round) -> Result<()> {
        answer(self.client.set(&round.path("watched"), &[0; 48 << 10], None).wait()).map(drop)
    }
}

fn version_set(result: &OpResult) -> Option<i32> {
    if let OpResult::Set(stat) = result { Some(stat.version) } else { None }
}
