//! What operators see and change: four-letter words, the admin server, metrics and the status page.
//!
//! `facts` gathers each fact once, and the other modules render it.
//! Invariant: it asks the stages for bounded slices, and does all else on its own threads.

mod commands;
mod exposition;
mod facts;
mod http;
mod load;
mod measures;
mod monitor;
mod words;

pub use commands::Restore;
pub use facts::Inspector;
pub use http::{AdminPortFailed, HttpPorts};
pub use monitor::Monitor;
pub use words::{Admin, Reports, ToAdmin, is_word};

use crate::protocol::ZOOKEEPER_VERSION;

const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests";

pub fn version() -> String {
    format!("{ZOOKEEPER_VERSION}-rookery-{}", env!("CARGO_PKG_VERSION"))
}

/// Monitoring agents match ZooKeeper's whole phrase. Builds are reproducible, so the date is the epoch.
fn full_version() -> String {
    format!("{}, built on 01/01/1970 00:00 UTC", version())
}
