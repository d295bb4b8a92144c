//! The watched paths, each with its watchers.

use std::collections::HashMap;

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use super::{Modes, WatcherId};
use crate::tree::widen;

/// A table doubles in one step, so millions of paths in one would stall Final.
const SHARDS: u32 = 32;

/// Names a path for as long as anyone watches it.
pub type Key = u32;

/// Most watched paths have one watcher, and should not pay for a table.
pub enum Watchers {
    One(WatcherId, Modes),
    #[expect(clippy::box_collection, reason = "the box keeps the common case small")]
    Many(Box<HashMap<WatcherId, Modes, RandomState>>),
}

impl Watchers {
    pub fn get(&self, watcher: WatcherId) -> Modes {
        match self {
            Self::One(only, modes) if *only == watcher => *modes,
            Self::One(..) => Modes::NONE,
            Self::Many(all) => all.get(&watcher).copied().unwrap_or_default(),
        }
    }

    /// Says whether any watcher is left.
    pub fn set(&mut self, watcher: WatcherId, modes: Modes) -> bool {
        match self {
            Self::One(only, held) if *only == watcher => *held = modes,
            Self::One(only, held) => {
                *self = Self::Many(Box::new([(*only, *held), (watcher, modes)].into_iter().collect()))
            }
            Self::Many(all) if modes == Modes::NONE => {
                all.remove(&watcher);
                return !all.is_empty();
            }
            Self::Many(all) => {
                all.insert(watcher, modes);
            }
        }
        modes != Modes::NONE
    }

    pub fn with_any(&self, wanted: Modes, found: &mut Vec<WatcherId>) {
        match self {
            Self::One(only, modes) => found.extend(modes.intersects(wanted).then_some(only)),
            Self::Many(all) => {
                found.extend(all.iter().filter(|(_, modes)| modes.intersects(wanted)).map(|it| it.0))
            }
        }
    }
}

pub struct Watched {
    pub path: Box<str>,
    pub watchers: Watchers,
}

#[derive(Default)]
struct Shard {
    watched: Slab<Watched>,
    /// Hashes and slots of `watched`. With the hash at hand, growing reads no path.
    by_path: HashTable<(u32, u32)>,
}

#[derive(Default)]
pub struct Paths {
    shards: [Shard; SHARDS as usize],
    hasher: RandomState,
}

impl Paths {
    pub fn find(&self, path: &str) -> Option<Key> {
        let (number, hash) = self.locate(path);
        let Shard { watched, by_path } = &self.shards[number as usize];
        let is_it = |&(stored, slot): &(u32, u32)| stored == hash && *watched[slot as usize].path == *path;
        by_path.find(widen(hash), is_it).map(|&(_, slot)| slot * SHARDS + number)
    }

    pub fn insert(&mut self, path: &str, first: WatcherId) -> Key {
        let (number, hash) = self.locate(path);
        let Shard { watched, by_path } = &mut self.shards[number as usize];
        let slot =
            watched.insert(Watched { path: path.into(), watchers: Watchers::One(first, Modes::NONE) }) as u32;
        by_path.insert_unique(widen(hash), (hash, slot), |&(hash, _)| widen(hash));
        slot * SHARDS + number
    }

    pub fn remove(&mut self, key: Key) {
        let (number, slot) = ((key % SHARDS) as usize, key / SHARDS);
        let path = self.shards[number].watched.remove(slot as usize).path;
        let (hash, shard) = (self.locate(&path).1, &mut self.shards[number]);
        if let Ok(entry) = shard.by_path.find_entry(widen(hash), |&(_, stored)| stored == slot) {
            entry.remove();
        }
        if shard.watched.is_empty() && shard.watched.capacity() > 1024 {
            *shard = Shard::default();
        }
    }

    pub fn get(&self, key: Key) -> Option<&Watched> {
        self.shards[(key % SHARDS) as usize].watched.get((key / SHARDS) as usize)
    }

    pub fn get_mut(&mut self, key: Key) -> &mut Watched {
        &mut self.shards[(key % SHARDS) as usize].watched[(key / SHARDS) as usize]
    }

    /// Every key is below this.
    pub fn key_limit(&self) -> usize {
        self.shards.iter().map(|shard| shard.watched.capacity()).max().unwrap_or(0) * SHARDS as usize
    }

    /// The path's shard, and its hash there.
    fn locate(&self, path: &str) -> (u32, u32) {
        let hash = self.hasher.hash_one(path);
        ((hash >> 32) as u32 % SHARDS, hash as u32)
    }
}
