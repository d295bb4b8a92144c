//! When requests are sent, and how they are timed.
//!
//! In a closed loop each reply's callback sends the next request, so no thread is woken for it. At a fixed
//! rate one thread sends to a schedule, and latency runs from the time when a request was due: a server
//! that stalls cannot hide the requests that it held up.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, unbounded};
use parking_lot::Mutex;

use super::plan::{Operation, Pace, Plan};
use super::tally::Tally;
use super::workload::{Listener, Workload};
use super::workspace::Workspace;
use crate::client::{self, Client};

/// How soon a slow schedule notices a signal.
const NAP_MAX: Duration = Duration::from_millis(50);

pub struct Measured {
    pub tally: Tally,
    /// From the end of the warm-up until the last reply.
    pub elapsed: Duration,
    /// Requests that were due, but that a fixed rate never got to.
    pub unsent: u64,
}

/// Lives until its last request is answered, and then hands in its tally.
struct Connection {
    client: Client,
    workspace: Arc<Workspace>,
    /// Apart from the tally, which callbacks need while a sender waits for room.
    workload: Mutex<Workload>,
    tally: Mutex<Tally>,
    measure_from: Instant,
    /// Until when a reply sends the next request. `None` at a fixed rate.
    loop_until: Option<Instant>,
    stop: Arc<AtomicBool>,
    finished: Sender<Tally>,
}

struct Request {
    connection: Arc<Connection>,
    due: Instant,
}

pub fn run(plan: &Plan, workspace: &Arc<Workspace>, clients: &[Client], stop: &Arc<AtomicBool>) -> Measured {
    let (finished, tallies) = unbounded();
    let start = Instant::now();
    let (measure_from, end) = (start + plan.warmup, start + plan.warmup + plan.duration);
    let connection = |(number, client): (usize, &Client)| Connection {
        client: client.clone(),
        workspace: workspace.clone(),
        workload: Workload::new(client.clone(), number, workspace.clone(), &plan.mix).into(),
        tally: Mutex::default(),
        measure_from,
        loop_until: matches!(plan.pace, Pace::Depth(_)).then_some(end),
        stop: stop.clone(),
        finished: finished.clone(),
    };
    let connections: Vec<_> = clients.iter().enumerate().map(connection).map(Arc::new).collect();
    let mut unsent = 0;
    match plan.pace {
        Pace::Depth(depth) => {
            let turns = connections.iter().cycle().take(depth * connections.len());
            let in_time = turns.take_while(|_| Instant::now() < end && !stop.load(Ordering::Relaxed));
            in_time.for_each(|connection| connection.send(Instant::now()));
        }
        Pace::Rate(rate) => unsent = keep_schedule(&connections, rate, start, end, stop),
    }
    drop((connections, finished));
    let mut tally = Tally::default();
    tallies.iter().for_each(|one| tally.add(&one));
    Measured { tally, elapsed: measure_from.elapsed(), unsent }
}

/// Gives the number of requests that were still due at the end.
fn keep_schedule(
    connections: &[Arc<Connection>],
    rate: f64,
    start: Instant,
    end: Instant,
    stop: &AtomicBool,
) -> u64 {
    // A thread that merely woke late still sends the last few.
    let give_up = end + NAP_MAX;
    for (number, connection) in (0u64..).zip(connections.iter().cycle()) {
        let due = (start + Duration::from_secs_f64(number as f64 / rate)).min(end);
        let mut now = Instant::now();
        while now < due && !stop.load(Ordering::Relaxed) {
            thread::sleep(NAP_MAX.min(due - now));
            now = Instant::now();
        }
        if due == end || now > give_up || stop.load(Ordering::Relaxed) {
            return (now.min(end).saturating_duration_since(due).as_secs_f64() * rate) as u64;
        }
        connection.send(due);
    }
    0
}

impl Connection {
    fn send(self: &Arc<Self>, due: Instant) {
        self.workload.lock().send_next(Request { connection: self.clone(), due });
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.finished.send(std::mem::take(self.tally.get_mut()));
    }
}

impl Listener for Request {
    fn workspace(&self) -> &Workspace {
        &self.connection.workspace
    }

    fn replied(self, operation: Operation, is_right: client::Result<bool>) {
        let (connection, now) = (self.connection, Instant::now());
        match &is_right {
            Ok(true) if now < connection.measure_from => {}
            Ok(true) => connection.tally.lock().record(operation, now - self.due),
            Ok(false) => connection.tally.lock().record_error(operation, "wrong reply".into()),
            Err(error) => connection.tally.lock().record_error(operation, error.to_string()),
        }
        let has_ended = is_right.is_err() && connection.client.state().is_final();
        if connection.loop_until.is_some_and(|end| now < end)
            && !has_ended
            && !connection.stop.load(Ordering::Relaxed)
        {
            connection.send(now);
        }
    }
}
