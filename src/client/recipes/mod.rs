//! Locks, leader election, barriers, a counter and a live cache, built on a [`Client`](super::Client).
//!
//! Their methods block, and may be called inside a watcher. They ride out a lost connection, even in the
//! middle of a create, wait out read-only mode, and fail only when the session ends or the server refuses.
//! Whatever its timeout, a method gives a server a tenth of the session timeout to reply. Missing parents are
//! made as container nodes.

mod barrier;
mod cache;
mod counter;
mod election;
mod guard;
mod line;
mod lock;
mod own_node;
mod place;

pub use barrier::{Barrier, DoubleBarrier};
pub use cache::{CacheEvent, CachedNode, TreeCache};
pub use counter::Counter;
pub use election::Election;
pub use guard::{Guard, Hold};
pub use lock::{Lock, ReadWriteLock};
