//! What `make faults`, `make soak` and `make scale` share: their variables and their verdict.
#![allow(dead_code, reason = "each of them uses a part")]

use std::process::ExitCode;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{env, thread};

use anyhow::{Result, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// A make variable.
pub fn variable<T: FromStr>(name: &str, default: T) -> T {
    let text = env::var(name).ok().filter(|text| !text.is_empty());
    text.map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name}={text} is not a valid value")))
}

pub fn raise_descriptor_limit() -> Result<()> {
    let limit = getrlimit(Resource::Nofile);
    Ok(setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?)
}

/// Prints the last line.
pub fn verdict(outcome: Result<()>) -> ExitCode {
    match &outcome {
        Ok(()) => println!("PASSED"),
        Err(error) => println!("FAILED: {error:#}"),
    }
    ExitCode::from(u8::from(outcome.is_err()))
}

/// Tries until it works. The patience is far above need, so that a busy machine raises no alarm.
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    const PATIENCE: Duration = Duration::from_secs(90);
    let began = Instant::now();
    loop {
        match attempt() {
            Ok(value) => return Ok(value),
            Err(error) if began.elapsed() > PATIENCE => bail!("waited {PATIENCE:?} for {what}: {error:#}"),
            Err(_) => thread::sleep(Duration::from_millis(50)),
        }
    }
}

/// Holds a loop to a rate. Time lost to a stall is not made up in a burst.
pub struct Pace {
    interval: Duration,
    next: Instant,
}

impl Pace {
    pub fn per_second(rate: f64) -> Self {
        Self { interval: Duration::from_secs_f64(1.0 / rate), next: Instant::now() }
    }

    pub fn wait(&mut self) {
        thread::sleep(self.next.saturating_duration_since(Instant::now()));
        self.next = (self.next + self.interval).max(Instant::now());
    }
}
