//! What operators see and change, through real sockets: words, commands, probes, metrics and scripts.
//! The comparison with ZooKeeper, Prometheus and the page in a browser are in `tests/interop/`.
#![cfg(feature = "server")]

mod backup;
mod changes;
mod guards;
mod insight;
mod scripts;
#[path = "../support/mod.rs"]
mod shared;
mod support;
mod words;
