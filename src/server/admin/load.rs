//! Who is loading the server, and where: the last few seconds of samples, and totals by namespace.
//!
//! Invariant: its size depends on neither the number of paths nor that of sessions.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::server::metrics::{Sample, Tally};

const WINDOW: Duration = Duration::from_secs(5);
const NAMESPACES_MAX: usize = 100;
/// Stands for all namespaces that came too late. No node can have this name.
const OTHER_NAMESPACES: &str = "..";

#[derive(Default)]
pub struct Load {
    recent: Recent,
    /// Bytes read and written, by the first name in the path.
    namespaces: BTreeMap<Box<str>, [Tally; 2]>,
}

/// Batches of samples, each with how long it took to gather.
#[derive(Clone, Default)]
pub struct Recent(VecDeque<(Instant, Duration, Arc<[Sample]>)>);

/// One path's or one session's share, per second.
pub struct Share<'a> {
    pub reads: f64,
    pub writes: f64,
    pub bytes: f64,
    /// Of the session that does most on this path, or on the path where this session does most.
    pub typical: &'a Sample,
}

impl Load {
    pub fn add(&mut self, samples: Vec<Sample>, span: Duration, now: Instant) {
        for sample in &samples {
            let name = sample.path.as_deref().and_then(|path| path.strip_prefix('/')?.split('/').next());
            let Some(name) = name.filter(|name| !name.is_empty()) else { continue };
            let has_room = self.namespaces.len() < NAMESPACES_MAX || self.namespaces.contains_key(name);
            let tallies =
                self.namespaces.entry(if has_room { name } else { OTHER_NAMESPACES }.into()).or_default();
            tallies[usize::from(sample.opcode.is_write())].record(sample.bytes as u64, sample.weight.into());
        }
        while self.recent.0.pop_front_if(|(at, ..)| now >= *at + WINDOW).is_some() {}
        self.recent.0.push_back((now, span, samples.into()));
    }

    pub fn namespaces(&self) -> impl Iterator<Item = (&str, [Tally; 2])> {
        self.namespaces.iter().map(|(name, tallies)| (&**name, *tallies))
    }

    pub fn recent(&self) -> Recent {
        self.recent.clone()
    }
}

impl Recent {
    pub fn span(&self) -> Duration {
        self.0.iter().map(|(_, span, _)| *span).sum()
    }

    pub fn hottest_paths(&self, count: usize) -> Vec<Share<'_>> {
        self.rank(count, |sample| sample.path.as_deref(), |sample| sample.session)
    }

    pub fn busiest_sessions(&self, count: usize) -> Vec<Share<'_>> {
        self.rank(count, |sample| Some(sample.session), |sample| sample.path.as_deref())
    }

    fn rank<'a, K: Hash + Ord + Copy, D: Hash + Eq>(
        &'a self,
        count: usize,
        key: impl Fn(&'a Sample) -> Option<K>,
        detail: impl Fn(&'a Sample) -> D,
    ) -> Vec<Share<'a>> {
        let mut groups = HashMap::<_, Vec<_>>::new();
        for sample in self.0.iter().flat_map(|(.., samples)| samples.iter()) {
            key(sample).into_iter().for_each(|key| groups.entry(key).or_default().push(sample));
        }
        let mut groups: Vec<_> = groups.into_iter().collect();
        groups.sort_by_cached_key(|(key, group)| {
            (Reverse(group.iter().map(|it| u64::from(it.weight)).sum::<u64>()), *key)
        });
        let seconds = self.span().as_secs_f64();
        let share = |(_, group): (K, Vec<&'a Sample>)| {
            let (mut share, mut most) =
                (Share { reads: 0.0, writes: 0.0, bytes: 0.0, typical: group[0] }, 0.0);
            let mut by_detail = HashMap::<_, f64>::new();
            for sample in group {
                let rate = f64::from(sample.weight) / seconds;
                *(if sample.opcode.is_write() { &mut share.writes } else { &mut share.reads }) += rate;
                share.bytes += rate * sample.bytes as f64;
                let so_far = by_detail.entry(detail(sample)).or_default();
                *so_far += rate;
                if *so_far > most {
                    (most, share.typical) = (*so_far, sample);
                }
            }
            share
        };
        groups.into_iter().take(count).map(share).collect()
    }
}
