//! Which connection watches which path. A path need not exist to be watched.

use std::collections::{BTreeMap, HashMap, HashSet};

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

use crate::protocol::{WatchMode, WatcherType};
use crate::server::stage::Slice;
use crate::tree::widen;

/// A set of the four ways to watch a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes(u8);

impl Modes {
    const NONE: Self = Self(0);
    pub const DATA: Self = Self(1);
    pub const CHILDREN: Self = Self(2);
    pub const PERSISTENT: Self = Self(4);
    pub const RECURSIVE: Self = Self(8);
    pub const ALL: Self = Self(15);
    pub const ON_DATA: Self = Self(Self::DATA.0 | Self::PERSISTENT.0 | Self::RECURSIVE.0);
    pub const ON_CHILDREN: Self = Self(Self::CHILDREN.0 | Self::PERSISTENT.0);
    const ONE_SHOT: Self = Self(Self::DATA.0 | Self::CHILDREN.0);

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// As ZooKeeper counts: a persistent watch is one on the data and one on the children.
    fn count(self) -> usize {
        (self.0.count_ones() + u32::from(self.intersects(Self::PERSISTENT))) as usize
    }
}

impl From<WatchMode> for Modes {
    fn from(mode: WatchMode) -> Self {
        match mode {
            WatchMode::Persistent => Self::PERSISTENT,
            WatchMode::PersistentRecursive => Self::RECURSIVE,
        }
    }
}

impl From<WatcherType> for Modes {
    fn from(kind: WatcherType) -> Self {
        match kind {
            WatcherType::Children => Self::CHILDREN,
            WatcherType::Data => Self::DATA,
            WatcherType::Any => Self::ALL,
            WatcherType::Persistent => Self::PERSISTENT,
            WatcherType::PersistentRecursive => Self::RECURSIVE,
        }
    }
}

/// A connection, by its place among the poll loops.
type Place = u32;

/// Most watched paths have one watcher, and should not pay for a table.
enum Watchers {
    One(Place, Modes),
    #[expect(clippy::box_collection, reason = "the box keeps the common case small")]
    Many(Box<HashMap<Place, Modes, RandomState>>),
}

impl Watchers {
    fn get(&self, place: Place) -> Modes {
        match self {
            Self::One(only, modes) if *only == place => *modes,
            Self::One(..) => Modes::NONE,
            Self::Many(all) => all.get(&place).copied().unwrap_or_default(),
        }
    }

    /// Says whether any watcher is left.
    fn set(&mut self, place: Place, modes: Modes) -> bool {
        match self {
            Self::One(only, held) if *only == place => *held = modes,
            Self::One(only, held) => {
                *self = Self::Many(Box::new([(*only, *held), (place, modes)].into_iter().collect()))
            }
            Self::Many(all) if modes == Modes::NONE => {
                all.remove(&place);
                return !all.is_empty();
            }
            Self::Many(all) => _ = all.insert(place, modes),
        }
        modes != Modes::NONE
    }

    fn with_any(&self, wanted: Modes, found: &mut Vec<Place>) {
        match self {
            Self::One(only, modes) => found.extend(modes.intersects(wanted).then_some(only)),
            Self::Many(all) => {
                found.extend(all.iter().filter(|(_, modes)| modes.intersects(wanted)).map(|it| it.0))
            }
        }
    }
}

struct Watched {
    path: Box<str>,
    watchers: Watchers,
}

#[derive(Default)]
pub struct Watches {
    watched: Slab<Watched>,
    /// Hashes and keys of `watched`. With the hash at hand, growing reads no path.
    by_path: HashTable<(u32, u32)>,
    by_place: HashMap<Place, HashSet<u32, RandomState>, RandomState>,
    /// How many recursive watches have a path of each length, so that only those ancestors are looked up.
    recursive_lengths: BTreeMap<usize, usize>,
    hasher: RandomState,
    count: usize,
}

impl Watches {
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn has(&self, path: &str, place: Place, modes: Modes) -> bool {
        self.find(path).is_some_and(|key| self.watched[key as usize].watchers.get(place).intersects(modes))
    }

    pub fn add(&mut self, path: &str, place: Place, modes: Modes) {
        let key = self.find(path).unwrap_or_else(|| {
            let key = self
                .watched
                .insert(Watched { path: path.into(), watchers: Watchers::One(place, Modes::NONE) });
            let hash = self.hash(path);
            self.by_path.insert_unique(widen(hash), (hash, key as u32), |&(hash, _)| widen(hash));
            key as u32
        });
        self.change(key, place, |held| Modes(held.0 | modes.0));
    }

    /// Says whether there was anything to remove.
    pub fn remove(&mut self, path: &str, place: Place, modes: Modes) -> bool {
        self.find(path).is_some_and(|key| self.change(key, place, |held| Modes(held.0 & !modes.0)))
    }

    pub fn remove_all(&mut self, place: Place) {
        for key in self.by_place.remove(&place).unwrap_or_default() {
            self.change(key, place, |_| Modes::NONE);
        }
        if self.count == 0 {
            *self = Self::default();
        }
    }

    /// Who hears of a change at `path`, each once. Their one-shot watches among `modes` are used up.
    pub fn trigger(&mut self, path: &str, modes: Modes) -> Vec<Place> {
        let mut places = Vec::new();
        if let Some(key) = self.find(path) {
            self.watched[key as usize].watchers.with_any(modes, &mut places);
            for &place in &places {
                self.change(key, place, |held| Modes(held.0 & !(modes.0 & Modes::ONE_SHOT.0)));
            }
        }
        if modes.intersects(Modes::RECURSIVE) {
            let lengths = self.recursive_lengths.range(..path.len()).map(|(&length, _)| length);
            let ancestors =
                lengths.filter(|&length| length == 1 || (length > 1 && path.as_bytes()[length] == b'/'));
            for key in ancestors.filter_map(|length| self.find(&path[..length])) {
                self.watched[key as usize].watchers.with_any(Modes::RECURSIVE, &mut places);
            }
        }
        places.sort_unstable();
        places.dedup();
        places
    }

    /// A slice of the paths whose data is watched, with what `name` makes of their watchers.
    pub fn list<T>(&self, from: usize, name: impl Fn(Place) -> Option<T>) -> Slice<(Box<str>, Vec<T>)> {
        const STEPS_PER_SLICE: usize = 2048;
        let (mut items, mut places, mut steps) = (Vec::new(), Vec::new(), 0);
        for key in from..self.watched.capacity() {
            if steps >= STEPS_PER_SLICE {
                return Slice { items, next: Some(key) };
            }
            steps += 1;
            let Some(Watched { path, watchers }) = self.watched.get(key) else { continue };
            watchers.with_any(Modes::ON_DATA, &mut places);
            if !places.is_empty() {
                steps += places.len() + path.len() / 256;
                items.push((path.clone(), places.drain(..).filter_map(&name).collect()));
            }
        }
        Slice { items, next: None }
    }

    fn hash(&self, path: &str) -> u32 {
        self.hasher.hash_one(path) as u32
    }

    fn find(&self, path: &str) -> Option<u32> {
        let hash = self.hash(path);
        let is_it = |&(stored, key): &(u32, u32)| stored == hash && *self.watched[key as usize].path == *path;
        self.by_path.find(widen(hash), is_it).map(|&(_, key)| key)
    }

    /// Every change goes through here, which keeps the indexes and counts in step. Says if it was one.
    fn change(&mut self, key: u32, place: Place, change: impl FnOnce(Modes) -> Modes) -> bool {
        let Watched { path, watchers } = &mut self.watched[key as usize];
        let before = watchers.get(place);
        let after = change(before);
        if after == before {
            return false;
        }
        self.count = self.count - before.count() + after.count();
        if after.intersects(Modes::RECURSIVE) != before.intersects(Modes::RECURSIVE) {
            let count = self.recursive_lengths.entry(path.len()).or_default();
            *count = if after.intersects(Modes::RECURSIVE) { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.recursive_lengths.remove(&path.len());
            }
        }
        if before == Modes::NONE {
            self.by_place.entry(place).or_default().insert(key);
        } else if after == Modes::NONE {
            self.by_place.entry(place).and_modify(|keys| _ = keys.remove(&key));
        }
        if !watchers.set(place, after) {
            let path = self.watched.remove(key as usize).path;
            let hash = widen(self.hash(&path));
            self.by_path.find_entry(hash, |&(_, stored)| stored == key).map(|entry| entry.remove()).ok();
        }
        true
    }
}
