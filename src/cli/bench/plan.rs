//! What to run, from the flags.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use getopts::{Matches, Options};

use crate::protocol::path;

pub const DEPTH_MAX: usize = 1 << 16;
const SECONDS_MAX: f64 = 1e8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Get,
    Exists,
    List,
    Set,
    Multi,
    Create,
    Delete,
}

impl Operation {
    pub const ALL: [Self; 7] =
        [Self::Get, Self::Exists, Self::List, Self::Set, Self::Multi, Self::Create, Self::Delete];

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Exists => "exists",
            Self::List => "list",
            Self::Set => "set",
            Self::Multi => "multi",
            Self::Create => "create",
            Self::Delete => "delete",
        }
    }

    fn names() -> String {
        Self::ALL.map(Self::name).join(", ")
    }
}

#[derive(Clone, Copy)]
pub enum Pace {
    /// Each connection keeps this many requests in flight.
    Depth(usize),
    /// Requests a second over all connections, however the server fares.
    Rate(f64),
}

pub struct Plan {
    /// Each operation with its weight.
    pub mix: Vec<(Operation, u16)>,
    pub connections: usize,
    pub pace: Pace,
    pub value_bytes: usize,
    pub keys: usize,
    pub warmup: Duration,
    pub duration: Duration,
    pub parent: String,
}

impl Plan {
    pub fn declare(flags: &mut Options) {
        flags.optopt("", "mix", &format!("weights of {} (get=9,set=1)", Operation::names()), "OP=N,...");
        flags.optopt("", "connections", "sessions to open (4)", "N");
        flags.optopt("", "depth", "requests that each keeps in flight (64)", "N");
        flags.optopt("", "rate", "instead, send this many requests a second in all", "N");
        flags.optopt("", "size", "bytes in a value (100)", "N");
        flags.optopt("", "keys", "nodes to spread the load over (1000)", "N");
        flags.optopt("", "warmup", "time to run before measuring (1)", "SECONDS");
        flags.optopt("", "duration", "time to measure (10)", "SECONDS");
        flags.optopt("", "path", "the node under which to work (/)", "PATH");
    }

    pub fn new(flags: &Matches) -> Result<Self> {
        ensure!(flags.free.is_empty(), "{:?} is not a flag", flags.free[0]);
        let depth = number(flags, "depth", 1..=DEPTH_MAX)?;
        let rate = number(flags, "rate", 0.001..=1e9)?;
        ensure!(depth.is_none() || rate.is_none(), "give -depth or -rate, not both");
        let parent = flags.opt_str("path").unwrap_or(path::ROOT.into());
        ensure!(path::is_valid(&parent), "-path {parent:?} is not a valid path");
        Ok(Self {
            mix: parse_mix(flags.opt_str("mix").as_deref().unwrap_or("get=9,set=1"))?,
            connections: number(flags, "connections", 1..=10_000)?.unwrap_or(4),
            pace: rate.map_or(Pace::Depth(depth.unwrap_or(64)), Pace::Rate),
            value_bytes: number(flags, "size", 0..=256 << 20)?.unwrap_or(100),
            keys: number(flags, "keys", 1..=10_000_000)?.unwrap_or(1000),
            warmup: Duration::from_secs_f64(number(flags, "warmup", 0.0..=SECONDS_MAX)?.unwrap_or(1.0)),
            duration: Duration::from_secs_f64(
                number(flags, "duration", 0.001..=SECONDS_MAX)?.unwrap_or(10.0),
            ),
            parent,
        })
    }
}

fn number<T: FromStr + PartialOrd + Display>(
    flags: &Matches,
    name: &str,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    let parse = |text: String| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.with_context(|| format!("-{name} takes a number from {} to {}", range.start(), range.end()))
    };
    flags.opt_str(name).map(parse).transpose()
}

fn parse_mix(text: &str) -> Result<Vec<(Operation, u16)>> {
    let mut mix = Vec::new();
    for part in text.split(',') {
        let (name, weight) = part.split_once('=').unwrap_or((part, "1"));
        let operation =
            Operation::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name.trim()));
        let operation =
            operation.with_context(|| format!("-mix: {name:?} is none of {}", Operation::names()))?;
        let weight = weight.trim().parse().ok();
        mix.push((
            operation,
            weight.with_context(|| format!("-mix: {name} takes a weight from 0 to {}", u16::MAX))?,
        ));
    }
    mix.retain(|&(_, weight)| weight > 0);
    ensure!(!mix.is_empty(), "-mix needs a weight above 0");
    Ok(mix)
}
