//! One fault's nodes and records. Each round has new ones, which keeps every history short.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use rookery::client::recipes::{Counter, Guard, Hold, Lock};
use rookery::client::{Client, CreateOptions, ErrorCode, Op, Read, ReadResult};

use crate::ensemble::{Ensemble, client_address};
use crate::history::{Count, CountOp, History, Pair, PairOp, now};
use crate::trial::eventually;
use crate::workloads::{register, session_options};

pub const LOCK: &str = "/lock";
const PAIRS: usize = 100;

pub struct Round {
    pub root: String,
    pub reads_need_sync: bool,
    pub is_over: AtomicBool,
    pub pairs: Vec<History<Pair>>,
    pub counter: History<Count>,
    /// Each guard that has not been let go.
    pub guards: Mutex<Vec<Arc<Guard>>>,
    /// The token of each write made under the lock, by the version that it made.
    pub fenced_writes: Mutex<BTreeMap<i32, i64>>,
    pub figures: Mutex<Figures>,
}

pub type Figures = BTreeMap<&'static str, usize>;

impl Round {
    pub fn begin(number: usize, ensemble: &Ensemble) -> Result<Self> {
        let round = Self {
            root: format!("/round-{number}"),
            reads_need_sync: !ensemble.has_linearizable_reads,
            is_over: false.into(),
            pairs: (0..PAIRS).map(|_| History::new()).collect(),
            counter: History::new(),
            guards: Mutex::default(),
            fenced_writes: Mutex::default(),
            figures: Mutex::default(),
        };
        let paths: Vec<_> = [round.root.clone()].into_iter().chain(round.paths()).collect();
        let zero = 0_u64.to_be_bytes();
        eventually("a round's nodes", || {
            let creates = paths.iter().map(|path| Op::create(path, &zero, &CreateOptions::PERSISTENT));
            match session_options().connect(&ensemble.connect_string())?.multi(creates).wait() {
                Err(error) if error.code() != Some(ErrorCode::NodeExists) => Err(error.into()),
                _ => Ok(()),
            }
        })?;
        Ok(round)
    }

    pub fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.root)
    }

    pub fn pair_paths(&self, pair: usize) -> [String; 2] {
        ["a", "b"].map(|side| self.path(&format!("{pair}{side}")))
    }

    /// The pairs come first.
    fn paths(&self) -> impl Iterator<Item = String> {
        let others = ["counter", "fenced", "watched"].map(|name| self.path(name));
        (0..PAIRS).flat_map(|pair| self.pair_paths(pair)).chain(others)
    }

    pub fn count(&self, figure: &'static str, amount: usize) {
        *self.figures.lock().entry(figure).or_default() += amount;
    }

    /// Fails if an earlier holder still believes that it holds the lock.
    pub fn add_holder(&self, guard: Arc<Guard>) -> Result<()> {
        let mut guards = self.guards.lock();
        let follows_doubt = guards.iter().any(|it| it.hold() == Hold::InDoubt);
        guards.push(guard);
        let held: Vec<_> = guards.iter().filter(|it| it.hold() == Hold::Held).map(|it| it.path()).collect();
        ensure!(held.len() <= 1, "these hold one lock at once: {held:?}");
        self.count("locks held", 1);
        self.count("locks taken while an earlier holder was in doubt", follows_doubt.into());
        Ok(())
    }

    /// Takes the lock for the rest of the round, in a session that cannot move to another member.
    pub fn pin_holder(&self, member: usize) -> Result<()> {
        let guard = eventually(&format!("the lock through member {member}"), || {
            let client = session_options().connect(&client_address(member).to_string())?;
            Lock::new(&client, LOCK).try_acquire(Duration::from_secs(10))?.context("it is not free")
        })?;
        self.add_holder(Arc::new(guard))
    }

    /// Ends each history with a read from every member, so that a write that any of them lost shows.
    pub fn judge(&self, ensemble: &Ensemble) -> Result<()> {
        for member in ensemble.members() {
            eventually(&format!("the last reads from member {member}"), || {
                self.read_all(&session_options().connect(&client_address(member).to_string())?)
            })?;
        }
        for (pair, history) in self.pairs.iter().enumerate() {
            history.judge(&self.pair_paths(pair).join(" and "))?;
        }
        self.counter.judge(&self.path("counter"))?;
        let tokens = self.fenced_writes.lock();
        ensure!(tokens.values().is_sorted(), "a fencing token went backwards: {tokens:?}");
        let counts = self.pairs.iter().map(History::counts).chain([self.counter.counts()]);
        for (all, unknown) in counts.filter(|&(all, _)| all > ensemble.size) {
            self.count("histories judged", 1);
            self.count("operations judged", all);
            self.count("operations with an unknown outcome", unknown);
        }
        Ok(())
    }

    fn read_all(&self, client: &Client) -> Result<()> {
        let (called, paths) = (now(), self.paths().collect::<Vec<_>>());
        client.sync("/").wait()?;
        let results = client.multi_read(paths.iter().map(|path| Read::Data(path))).wait()?;
        for (history, results) in self.pairs.iter().zip(results.chunks(2)) {
            let registers = results.iter().map(|result| match result {
                Ok(ReadResult::Data(data, stat)) => Ok(register(data, stat)),
                other => anyhow::bail!("a register reads as {other:?}"),
            });
            let seen = registers.collect::<Result<Vec<_>>>()?.into_iter().enumerate().collect();
            history.record(called, PairOp::Read(seen), true);
        }
        self.counter.record(called, CountOp::Read(Counter::new(client, &self.path("counter")).get()?), true);
        Ok(())
    }
}
