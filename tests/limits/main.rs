//! Each stated limit, at its edge and just past it, with the server under a cap on memory and time.
//! `docs/guarantees.md` lists the limits.

mod connections;
mod files;
mod http;
mod requests;
#[path = "../support/mod.rs"]
mod support;

use support::server::{Kind, Server};

/// What a server may take unless a test says more.
const SMALL_MIB: u64 = 128;

/// The kernel ends a server that runs away. CPU time is capped, since a busy machine stretches any other.
fn capped(mut server: Server) -> Server {
    server.launcher = ["prlimit", "--data=3221225472", "--cpu=20"].map(String::from).into();
    server
}

fn start(settings: &str) -> Server {
    capped(Server::new(Kind::Rookery).with(settings)).started()
}

/// It never took more memory than this, and still serves.
#[track_caller]
fn assert_unharmed(server: &Server, memory_mib: u64) {
    server.await_serving();
    let peak_mib = server.process().peak_memory_mib();
    assert!(peak_mib <= memory_mib, "it took {peak_mib} MiB");
}
