//! The few lines around each stage: its inbox, its clock, and how it sleeps.
//!
//! Inboxes have no bound of their own, because the poll loop's admission bounds what can be in them.
//! `None` in an inbox tells its thread to stop.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{io, iter};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender, unbounded};
use polling::{Event, Events, Poller};

use super::connections::Entropy;
use super::stage::{Now, Stage};
use crate::net::spin;

pub fn random() -> u64 {
    getrandom::u64().expect("the system has a source of randomness")
}

pub fn system_entropy() -> Entropy {
    Box::new(random)
}

pub fn run<S: Stage>(mut stage: S, inbox: &Receiver<Option<S::Input>>) -> Result<()> {
    let mut was_busy = false;
    loop {
        let first = match was_busy.then(|| spin::briefly(|| inbox.try_recv().ok())).flatten() {
            Some(input) => Ok(input),
            None => {
                stage.deadline().map_or_else(|| Ok(inbox.recv()?), |deadline| inbox.recv_deadline(deadline))
            }
        };
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return stage.stop();
        }
        was_busy = first.is_ok();
        // All that was queued before this time is handled before the turn ends.
        let now = Now::read_clock();
        for input in first.into_iter().chain(inbox.try_iter().take(inbox.len())) {
            match input {
                Some(input) => stage.handle(input, now)?,
                None => return stage.stop(),
            }
        }
        stage.end_turn(now)?;
    }
}

struct Bell {
    poller: Arc<Poller>,
    is_asleep: AtomicBool,
}

/// The way in to a thread that sleeps in a poller. It rings only if the thread does sleep.
pub struct PolledSender<T> {
    sender: Sender<Option<T>>,
    bell: Arc<Bell>,
}

impl<T> Clone for PolledSender<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

impl<T> PolledSender<T> {
    pub fn send(&self, input: T) {
        self.ring(Some(input));
    }

    pub fn stop(&self) {
        self.ring(None);
    }

    fn ring(&self, input: Option<T>) {
        if self.sender.send(input).is_ok() && self.bell.is_asleep.swap(false, SeqCst) {
            self.bell.poller.notify().ok();
        }
    }
}

pub struct PolledInbox<T> {
    receiver: Receiver<Option<T>>,
    sender: PolledSender<T>,
    events: Events,
    was_busy: bool,
}

impl<T> PolledInbox<T> {
    pub fn new() -> io::Result<Self> {
        let (sender, receiver) = unbounded();
        let bell = Arc::new(Bell { poller: Arc::new(Poller::new()?), is_asleep: AtomicBool::new(false) });
        Ok(Self { receiver, sender: PolledSender { sender, bell }, events: Events::new(), was_busy: false })
    }

    pub fn sender(&self) -> PolledSender<T> {
        self.sender.clone()
    }

    pub fn poller(&self) -> &Arc<Poller> {
        &self.sender.bell.poller
    }

    /// Returns when there are events or mail, or at the deadline.
    pub fn wait(&mut self, deadline: Option<Instant>) -> io::Result<()> {
        let Self { receiver, sender: PolledSender { bell, .. }, events, .. } = self;
        events.clear();
        let is_due = deadline.is_some_and(|deadline| deadline <= Instant::now());
        let mut look = || match bell.poller.wait(events, Some(Duration::ZERO)) {
            Ok(0) if receiver.is_empty() && !is_due => None,
            outcome => Some(outcome),
        };
        match (self.was_busy || is_due).then(|| spin::briefly(&mut look)).flatten() {
            Some(outcome) => outcome?,
            None => {
                bell.is_asleep.store(true, SeqCst);
                let deadline = if receiver.is_empty() { deadline } else { Some(Instant::now()) };
                let outcome =
                    bell.poller.wait(events, deadline.map(|at| at.saturating_duration_since(Instant::now())));
                bell.is_asleep.store(false, SeqCst);
                outcome?
            }
        };
        self.was_busy = !events.is_empty() || !receiver.is_empty();
        Ok(())
    }

    pub fn events(&self) -> impl Iterator<Item = Event> + use<'_, T> {
        self.events.iter()
    }

    /// What is queued now.
    pub fn drain(&self) -> impl Iterator<Item = Option<T>> + use<'_, T> {
        iter::repeat_with(|| self.receiver.try_recv().ok()).take(self.receiver.len()).flatten()
    }
}
