//! Recorded operations, and the models that Porcupine holds them to.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation};

/// The search is exponential in the operations whose outcome is unknown, so a history takes few.
const UNKNOWN_MAX: usize = 3;
const OPERATIONS_MAX: usize = 200;
const CHECK_TIME_MAX: Duration = Duration::from_secs(300);

pub fn now() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as i64
}

/// All that was done to one object.
pub struct History<M: Model>(Mutex<Vec<Operation<M>>>);

impl<M: Model + 'static> History<M> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// An operation without an answer may take effect at any later time, or never.
    pub fn record(&self, call_time: i64, op: M::Op, is_answered: bool) {
        let return_time = if is_answered { now() } else { i64::MAX };
        self.0.lock().push(Operation { client_id: None, call_time, return_time, op, metadata: None });
    }

    /// The operations in all, and those without an answer.
    pub fn counts(&self) -> (usize, usize) {
        let operations = self.0.lock();
        (operations.len(), operations.iter().filter(|it| it.return_time == i64::MAX).count())
    }

    pub fn is_full(&self) -> bool {
        let (all, unknown) = self.counts();
        all >= OPERATIONS_MAX || unknown >= UNKNOWN_MAX
    }

    pub fn judge(&self, name: &str) -> Result<()> {
        let operations = self.0.lock();
        let result = porcupine_rs::check_operations_timeout(&operations, CHECK_TIME_MAX);
        if result != CheckResult::Ok {
            operations.iter().for_each(|it| println!("{}..{} {:?}", it.call_time, it.return_time, it.op));
            bail!("Porcupine finds the history of {name}, printed above, {result:?}");
        }
        Ok(())
    }
}

/// Two registers, which can be read and written one at a time or both at once.
#[derive(Clone)]
pub struct Pair;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Register {
    pub value: u64,
    pub version: i32,
}

#[derive(Clone, Debug)]
pub enum PairOp {
    Read(Vec<(usize, Register)>),
    /// `condition` names a register and the version that it must have.
    Write {
        condition: Option<(usize, i32)>,
        registers: Vec<usize>,
        value: u64,
        outcome: Outcome,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Versions(Vec<i32>),
    BadVersion,
    Unknown,
}

impl Model for Pair {
    type State = [Register; 2];
    type Op = PairOp;
    type Metadata = ();

    fn init() -> Self::State {
        Default::default()
    }

    fn step(state: &Self::State, op: &PairOp) -> (bool, Self::State) {
        let mut next = *state;
        let is_legal = match op {
            PairOp::Read(seen) => seen.iter().all(|&(at, register)| state[at] == register),
            PairOp::Write { condition, registers, value, outcome } => {
                let mut expected = Outcome::BadVersion;
                if condition.is_none_or(|(at, version)| state[at].version == version) {
                    for &at in registers {
                        next[at] = Register { value: *value, version: state[at].version + 1 };
                    }
                    expected = Outcome::Versions(registers.iter().map(|&at| next[at].version).collect());
                }
                *outcome == expected || *outcome == Outcome::Unknown
            }
        };
        (is_legal, next)
    }
}

#[derive(Clone)]
pub struct Count;

#[derive(Clone, Debug)]
pub enum CountOp {
    Read(i64),
    /// With the new value, if it is known.
    Increment(Option<i64>),
}

impl Model for Count {
    type State = i64;
    type Op = CountOp;
    type Metadata = ();

    fn init() -> i64 {
        0
    }

    fn step(&count: &i64, op: &CountOp) -> (bool, i64) {
        match *op {
            CountOp::Read(seen) => (seen == count, count),
            CountOp::Increment(seen) => (seen.is_none_or(|seen| seen == count + 1), count + 1),
        }
    }
}
