//! The load as an application would make it: through the client library, with two threads to a connection.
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
use super::tally::{Measured, Tally};
use super::workload::{Answer, Choice, SETS_PER_MULTI, Workload};
use super::workspace::Workspace;
use crate::client::{self, Client, Op, OpResult};

/// How soon a slow schedule notices a signal.
const NAP_MAX: Duration = Duration::from_millis(50);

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
    choice: Choice,
    due: Instant,
}

pub fn run(plan: &Plan, workspace: &Arc<Workspace>, clients: &[Client], stop: &Arc<AtomicBool>) -> Measured {
    let (finished, tallies) = unbounded();
    let start = Instant::now();
    let (measure_from, end) = (start + plan.warmup, start + plan.warmup + plan.duration);
    let connection = |(number, client): (usize, &Client)| Connection {
        client: client.clone(),
        workspace: workspace.clone(),
        workload: Workload::new(number, workspace.clone(), &plan.mix).into(),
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
    Measured::until_now(measure_from, tally, unsent)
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
        let (client, mut workload) = (&self.client, self.workload.lock());
        let choice = workload.choose();
        let request = Request { connection: self.clone(), choice, due };
        let (path, value) = (workload.path(), workload.value());
        match choice.operation {
            Operation::Get => client.get(path).then(|reply| match reply {
                Ok((data, stat)) => request.replied(Ok(Answer::Data(&data, stat))),
                Err(error) => request.replied(Err(error)),
            }),
            Operation::Exists => client.exists(path).then(|reply| {
                request.replied(reply.map(|stat| stat.map_or(Answer::Nothing, Answer::Stat)));
            }),
            Operation::List => {
                client
                    .children(path)
                    .then(|reply| request.replied(reply.map(|all| Answer::Count(all.len()))));
            }
            Operation::Set => {
                client.set(path, value, None).then(|reply| request.replied(reply.map(Answer::Stat)));
            }
            Operation::Multi => client.multi([Op::set(path, value, None); SETS_PER_MULTI]).then(|reply| {
                let is_set = |result: &&OpResult| matches!(result, OpResult::Set(_));
                request.replied(reply.map(|all| Answer::Count(all.iter().filter(is_set).count())));
            }),
            Operation::Delete => {
                client.delete(path, None).then(|reply| request.replied(reply.map(|()| Answer::Nothing)));
            }
            creation => {
                let options = self.workspace.create_options(creation == Operation::Ephemeral);
                let call = client.create(path, value, options);
                call.then(|reply| request.replied(reply.map(|(_, stat)| Answer::Stat(stat))));
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let _ = self.finished.send(std::mem::take(self.tally.get_mut()));
    }
}

impl Request {
    fn replied(self, answer: client::Result<Answer>) {
        let (connection, now) = (self.connection, Instant::now());
        let is_right = answer.map(|answer| self.choice.is_answered_by(answer, &connection.workspace));
        let latency = (now >= connection.measure_from).then(|| now - self.due);
        connection.tally.lock().record(self.choice.operation, &is_right, latency);
        let has_ended = is_right.is_err() && connection.client.state().is_final();
        if connection.loop_until.is_some_and(|end| now < end)
            && !has_ended
            && !connection.stop.load(Ordering::Relaxed)
        {
            connection.send(now);
        }
    }
}
