//! TLS handshakes, on a thread of their own. Each costs about a millisecond of signatures and may wait for
//! DNS, so a poll loop sees a connection only once its handshake is over.
//!
//! Knows nothing about: who calls, and what becomes of the connection.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::socket::{Interest, PolledStream, Socket};
use super::threads::{PolledInbox, PolledSender};
use super::wiring::Spawner;
use crate::net::stream::Stream;

type Done = Box<dyn FnOnce(io::Result<Stream>) + Send>;

/// The way in to the thread, which ends when this is dropped.
pub struct Handshakes(PolledSender<(Stream, Done)>);

impl Handshakes {
    /// A handshake fails with `TimedOut` after `timeout`, or as the oldest of more than `count_max`.
    pub fn start(spawner: &Spawner, timeout: Duration, count_max: usize) -> Result<Self> {
        let inbox = PolledInbox::new()?;
        let handshakes = Self(inbox.sender());
        spawner.spawn("handshakes", move || run(inbox, timeout, count_max))?;
        Ok(handshakes)
    }

    pub fn shake(&self, stream: Stream, done: impl FnOnce(io::Result<Stream>) + Send + 'static) {
        self.0.send((stream, Box::new(done)));
    }
}

impl Drop for Handshakes {
    fn drop(&mut self) {
        self.0.stop();
    }
}

struct Unfinished {
    stream: PolledStream,
    deadline: Instant,
    done: Done,
}

/// Keys only grow, so the first entry is the oldest.
type Table = BTreeMap<usize, Unfinished>;

fn run(mut inbox: PolledInbox<(Stream, Done)>, timeout: Duration, count_max: usize) -> Result<()> {
    let (mut table, mut last_key) = (Table::new(), 0);
    loop {
        inbox.wait(table.values().next().map(|oldest| oldest.deadline))?;
        let now = Instant::now();
        for event in inbox.events() {
            advance(&mut table, event.key);
        }
        for input in inbox.drain() {
            let Some((stream, done)) = input else { return Ok(()) };
            let stream = PolledStream::new(stream, inbox.poller());
            last_key += 1;
            table.insert(last_key, Unfinished { stream, deadline: now + timeout, done });
            advance(&mut table, last_key);
        }
        while let count = table.len()
            && let Some(oldest) = table.first_entry()
            && (now >= oldest.get().deadline || count > count_max)
        {
            let error = io::Error::new(ErrorKind::TimedOut, "the TLS handshake took too long");
            (oldest.remove().done)(Err(error));
        }
    }
}

fn advance(table: &mut Table, key: usize) {
    let Some(mut unfinished) = table.remove(&key) else { return };
    match step(&mut unfinished.stream, key) {
        Ok(false) => {
            table.insert(key, unfinished);
        }
        Ok(true) => (unfinished.done)(Ok(unfinished.stream.into_stream())),
        Err(error) => (unfinished.done)(Err(error)),
    }
}

/// Says whether the handshake is over. If not, the poller reports when it can go on.
fn step(stream: &mut PolledStream, key: usize) -> io::Result<bool> {
    if stream.handshake()? {
        return Ok(true);
    }
    let write = stream.wants_write();
    stream.set_interest(key, Interest { read: !write, write })?;
    Ok(false)
}
