//! What to run, from the flags.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use getopts::{Matches, Options};

use crate::protocol::path;

pub const DEPTH_MAX: usize = 1 << 16;
const KEYS_MAX: usize = 100_000_000;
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
    Ephemeral,
    Lock,
    Session,
    Watch,
    Recursive,
}

impl Operation {
    pub const ALL: [Self; 12] = {
        use Operation::*;
        [Get, Exists, List, Set, Multi, Create, Delete, Ephemeral, Lock, Session, Watch, Recursive]
    };

    pub fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Exists => "exists",
            Self::List => "list",
            Self::Set => "set",
            Self::Multi => "multi",
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Ephemeral => "ephemeral",
            Self::Lock => "lock",
            Self::Session => "session",
            Self::Watch => "watch",
            Self::Recursive => "recursive",
        }
    }

    /// Whether it takes several steps. Such an operation runs alone, in a closed loop, on direct connections.
    fn is_compound(self) -> bool {
        matches!(self, Self::Lock | Self::Session | Self::Watch | Self::Recursive)
    }

    pub fn creates_nodes(self) -> bool {
        matches!(self, Self::Create | Self::Delete | Self::Ephemeral | Self::Lock | Self::Session)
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
    pub keys_per_folder: usize,
    /// Nodes on the way from the workspace's root to a key.
    pub levels: usize,
    pub has_digest_acl: bool,
    pub is_direct: bool,
    /// The name of a workspace that outlives the run.
    pub kept_name: Option<String>,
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
        flags.optopt("", "width", "keys to a parent (1000)", "N");
        flags.optopt("", "levels", "nodes above each key (1)", "N");
        flags.optflag("", "digest", "guard the nodes with a digest ACL");
        flags.optflag("", "direct", "drive all connections from one thread, without the client library");
        flags.optopt("", "keep", "leave the keys in a node of this name, or use those left there", "NAME");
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
        let kept_name = flags.opt_str("keep");
        let is_name =
            |name: &String| !name.is_empty() && !name.contains('/') && path::is_valid(&format!("/{name}"));
        ensure!(kept_name.iter().all(is_name), "-keep takes a node's name, with no slash");
        let mix = parse_mix(flags.opt_str("mix").as_deref().unwrap_or("get=9,set=1"))?;
        let connections = number(flags, "connections", 1..=10_000)?.unwrap_or(4);
        let compound = mix.iter().map(|&(operation, _)| operation).find(|operation| operation.is_compound());
        let mut usual_depth = 64;
        if let Some(operation) = compound {
            let (name, has_watchers) = (operation.name(), !operation.creates_nodes());
            ensure!(mix.len() == 1 && rate.is_none(), "{name} runs with no other operation and no -rate");
            ensure!(connections > 1 || !has_watchers, "{name} needs 2 connections or more");
            if operation != Operation::Recursive {
                usual_depth = 1;
                ensure!(depth.is_none_or(|depth| depth == 1), "{name} runs only at -depth 1");
            }
        }
        Ok(Self {
            mix,
            connections,
            pace: rate.map_or(Pace::Depth(depth.unwrap_or(usual_depth)), Pace::Rate),
            keys_per_folder: number(flags, "width", 1..=KEYS_MAX)?.unwrap_or(1000),
            levels: number(flags, "levels", 1..=1000)?.unwrap_or(1),
            has_digest_acl: flags.opt_present("digest"),
            is_direct: flags.opt_present("direct") || compound.is_some(),
            kept_name,
            value_bytes: number(flags, "size", 0..=256 << 20)?.unwrap_or(100),
            keys: number(flags, "keys", 1..=KEYS_MAX)?.unwrap_or(1000),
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
