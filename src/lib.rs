//! A replacement for Apache ZooKeeper 3.9: the client library, and a server to start inside tests.

mod net;
mod protocol;

pub mod client;

#[cfg(feature = "server")]
#[doc(hidden)]
pub mod cli;
#[cfg(feature = "_fuzzing")]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(feature = "server")]
pub mod server;
#[cfg(feature = "server")]
mod storage;
#[cfg(feature = "server")]
mod tree;
