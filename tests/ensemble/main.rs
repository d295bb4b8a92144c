//! Ensembles of real processes on loopback.
//! `make interop` runs these again on the release build, at full size and with the ignored ones.
#![cfg(feature = "server")]

mod extremes;
mod leaders;
mod membership;
mod repair;
mod sessions;
#[path = "../support/mod.rs"]
mod support;
mod surroundings;

use support::request::sync;
use support::server::Server;

/// A node's data as this member has it, once it is level with the leader.
#[track_caller]
fn current_text(member: &Server, path: &str) -> String {
    let mut wire = support::wait_for("a session", || member.greet(Default::default()));
    wire.ok(sync());
    wire.text(path)
}
