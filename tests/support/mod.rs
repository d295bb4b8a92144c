//! What the integration tests share: real server processes, ensembles of them, a client that speaks the
//! wire format by hand, and ways to wait. Each test program includes it with `#[path]`.
#![allow(dead_code, reason = "each test program uses its own part")]

pub mod ensemble;
pub mod process;
pub mod request;
pub mod server;
pub mod trees;
pub mod wire;

use std::time::{Duration, Instant};
use std::{env, thread};

/// How long anything that should happen may take.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Names a release build, which is then tested in place of cargo's and at full size.
const FULL_SIZE: &str = "FULL_SIZE_ROOKERY";

pub fn rookery() -> String {
    env::var(FULL_SIZE).unwrap_or_else(|_| env!("CARGO_BIN_EXE_rookery").into())
}

/// `full` under `make interop`, and otherwise `quick`, which a debug build manages in a moment.
pub fn sized<T>(quick: T, full: T) -> T {
    if env::var_os(FULL_SIZE).is_some() { full } else { quick }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

/// For what must not happen: checks again and again, for this long.
pub fn throughout(time: Duration, mut check: impl FnMut()) {
    let end = Instant::now() + time;
    while Instant::now() < end {
        check();
        thread::sleep(Duration::from_millis(20));
    }
    check();
}
