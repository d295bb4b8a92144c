//! A client for Rookery and Apache ZooKeeper.

pub mod recipes;

mod call;
mod chroot;
mod connect;
mod create;
mod error;
mod events;
mod handle;
mod hosts;
mod multi;
mod operations;
mod options;
mod pending;
mod queue;
mod read_only;
mod reply;
mod send_thread;
mod session;
mod state;
mod sync;
mod transport;
mod watches;

pub use call::Call;
pub use create::{CreateOptions, Data};
pub use error::{Error, Result};
pub use handle::Client;
pub use multi::{Op, OpResult, Read, ReadResult};
pub use operations::{Identity, MemberChange};
pub use options::Options;
pub use pending::Pending;
pub use state::{SessionKey, State, Subscription};
pub use watches::{WatchEvent, Watcher};

pub use crate::protocol::{Acl, ErrorCode, EventType, Permissions, Stat, WatchMode, WatcherType, digest_id};
