//! The load at its cheapest: one thread speaks the protocol on every connection, and so leaves the cores to
//! a server on the same machine. A lost connection ends the run.
//!
//! The `wire` carries frames, a `scenario` turns them into operations, and this file says when each begins.

mod route;
mod scenario;
mod wire;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::plan::{DEPTH_MAX, Operation, Pace, Plan};
use super::tally::{Measured, Tally};
use super::workspace::Workspace;
pub use route::Route;
use scenario::{Locks, Requests, Scenario, Sessions, Watchers};
use wire::Wire;

/// At a fixed rate, no more is sent while this many are unanswered.
const IN_FLIGHT_MAX: usize = DEPTH_MAX * 2;
/// A thread that merely woke late still sends the last few of a fixed rate.
const GRACE: Duration = Duration::from_millis(50);

pub fn run(plan: &Plan, workspace: &Arc<Workspace>, route: Route, stop: &AtomicBool) -> Result<Measured> {
    let mut wire = Wire::open(route, plan, stop)?;
    let measured = match plan.mix[0].0 {
        Operation::Lock => drive(plan, Locks::new(plan, workspace), &mut wire, stop),
        Operation::Session => drive(plan, Sessions::new(plan, workspace), &mut wire, stop),
        Operation::Watch | Operation::Recursive => Watchers::new(plan, workspace, &mut wire)
            .and_then(|watchers| drive(plan, watchers, &mut wire, stop)),
        _ => drive(plan, Requests::new(plan, workspace), &mut wire, stop),
    };
    let closed = wire.close();
    measured.and_then(|measured| closed.map(|()| measured))
}

fn drive(plan: &Plan, mut scenario: impl Scenario, wire: &mut Wire, stop: &AtomicBool) -> Result<Measured> {
    let start = Instant::now();
    let (measure_from, mut end) = (start + plan.warmup, start + plan.warmup + plan.duration);
    let mut senders = (0..scenario.senders()).cycle();
    let (mut tally, mut in_flight, mut scheduled) = (Tally::default(), 0, 0u64);
    if let Pace::Depth(depth) = plan.pace {
        in_flight = depth * scenario.senders();
        senders.by_ref().take(in_flight).for_each(|connection| scenario.begin(wire, connection, start));
    }
    loop {
        let now = Instant::now();
        if stop.load(Ordering::Relaxed) {
            end = end.min(now);
        }
        let (mut wake, mut unsent) = (None, 0);
        if let Pace::Rate(rate) = plan.pace {
            let due = |number: u64| start + Duration::from_secs_f64(number as f64 / rate);
            let may_send =
                |number, in_flight| due(number) < end && now < end + GRACE && in_flight < IN_FLIGHT_MAX;
            while due(scheduled) <= now && may_send(scheduled, in_flight) {
                scenario.begin(wire, senders.next().unwrap_or(0), due(scheduled));
                (scheduled, in_flight) = (scheduled + 1, in_flight + 1);
            }
            wake = may_send(scheduled, in_flight).then(|| due(scheduled));
            unsent = (end.saturating_duration_since(due(scheduled)).as_secs_f64() * rate) as u64;
        }
        if now >= end && in_flight == 0 && wake.is_none() {
            return Ok(Measured::until_now(measure_from, tally, unsent));
        }
        ensure!(now < end + wire.session_timeout, "{in_flight} operations never ended");
        wire.turn(wake, |wire, connection, heard, now| {
            let Some(done) = scenario.hear(wire, connection, heard)? else { return Ok(()) };
            tally.record(done.operation, &done.is_right, (now >= measure_from).then(|| now - done.due));
            match plan.pace {
                Pace::Depth(_) if now < end => scenario.begin(wire, connection, now),
                _ => in_flight -= 1,
            }
            Ok(())
        })?;
    }
}
