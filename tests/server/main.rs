//! A standalone server, through real sockets and the real binary.
//! `make interop` runs these again on the release build, at full size.
#![cfg(feature = "server")]

mod extremes;
mod lifecycle;
mod nodes;
mod overload;
mod sessions;
#[path = "../support/mod.rs"]
mod support;
mod throttles;
mod watches;
