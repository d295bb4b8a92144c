//! A client for Rookery and Apache ZooKeeper.
//!
//! A [`Client`] keeps one session alive across lost connections, and restores its credentials and watches.
//! Each of its operations gives a [`Call`], which blocks, calls back, or is awaited on any executor.
//! [`recipes`] has locks, elections, barriers, a counter and a cache.
//!
//! ```
//! use rookery::client::{Client, CreateOptions, ErrorCode, EventType, Watcher};
//!
//! let server = rookery::server::TestServer::start()?;
//! let client = Client::connect(&server.address())?;
//! client.create("/greeting", "hello", &CreateOptions::PERSISTENT).wait()?;
//!
//! let (watcher, events) = Watcher::channel();
//! let (data, stat) = client.get("/greeting").watch(&watcher).wait()?;
//! assert_eq!(data, b"hello");
//!
//! client.set("/greeting", "goodbye", stat.version).wait()?;
//! assert_eq!(events.recv()?.kind, EventType::NodeDataChanged);
//!
//! let stale = client.delete("/greeting", stat.version).wait();
//! assert_eq!(stale, Err(ErrorCode::BadVersion.into()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! When a connection is lost, every request without a reply fails with [`Error::ConnectionLoss`], in order.
//! None is sent again: only the caller can know whether that is safe.

pub mod recipes;

mod call;
mod chroot;
mod connect;
mod create;
mod errand;
mod error;
mod events;
mod handle;
pub(crate) mod hosts;
mod lookup;
mod multi;
mod operations;
mod options;
mod pending;
mod properties;
mod queue;
mod read_only;
mod reply;
mod send_thread;
mod session;
mod state;
mod sync;
mod transport;
mod watcher;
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
pub use watcher::{WatchEvent, Watcher};

pub use crate::protocol::{Acl, ErrorCode, EventType, Permissions, Stat, WatchMode, WatcherType, digest_id};
