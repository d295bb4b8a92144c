//! The server, and [`TestServer`] to start one inside another program's tests.
//!
//! A request's way: `connections` decodes it, `pipeline` orders, logs and applies it, and `ensemble`
//! replicates it. `wiring` gives each stage its thread.

pub(crate) mod config;
#[cfg(feature = "_fuzzing")]
pub(crate) mod fuzzing;
pub(crate) mod one_line;
pub(crate) mod warn;

mod admin;
mod audit;
mod auth;
mod connections;
mod credentials;
mod ensemble;
mod handshakes;
mod listener;
mod metrics;
mod pipeline;
mod running;
mod shared;
#[cfg(test)]
mod simulator;
mod socket;
mod stage;
mod test_server;
mod threads;
#[cfg(target_os = "linux")]
mod time_slice;
mod wiring;

pub(crate) use admin::AdminPortFailed;
pub(crate) use running::{Server, Stopper};
pub use test_server::TestServer;
