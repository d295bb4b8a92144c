//! The ways to watch a path.

use crate::protocol::{WatchMode, WatcherType};

/// A set of the four ways to watch a path.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modes(u8);

impl Modes {
    pub(super) const NONE: Self = Self(0);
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

    pub(super) fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub(super) fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub(super) fn one_shot(self) -> Self {
        Self(self.0 & Self::ONE_SHOT.0)
    }

    /// As ZooKeeper counts: a persistent watch is one on the data and one on the children.
    pub(super) fn count(self) -> usize {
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
