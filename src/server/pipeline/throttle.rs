//! Throttle: holds requests back while too many are in process, and sheds those that waited too long.
//!
//! Invariant: a connection's requests leave in the order they came.
//! Knows nothing about: what a request asks for.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::{Client, CloseReason, ConnectionId, Flow, Op, Pending, Requests, ToFinal, ToPrep};
use crate::protocol::ErrorCode;
use crate::server::config::RequestThrottle;
use crate::server::connections::Leftover;
use crate::server::shared::Shared;
use crate::server::stage::{Now, Stage};

pub enum ToThrottle {
    /// Writes alone, or every request while a limit is set.
    Requests {
        requests: Requests,
        arrived: Instant,
    },
    /// Final has answered some requests since the throttle stalled.
    Room,
    Leftover(Leftover),
}

struct Queued {
    requests: Requests,
    arrived: Instant,
    /// How many have left already.
    passed: usize,
    /// They came after these requests, and leave after them.
    leftovers: Vec<Leftover>,
}

pub struct Throttle {
    shared: Arc<Shared>,
    queue: VecDeque<Queued>,
    /// For each connection, the number after the last request let through. Counting from this and Final's
    /// progress stays right however a request ends.
    let_through: BTreeMap<ConnectionId, (Arc<Flow>, u32)>,
    recheck: Option<Instant>,
    reads: Requests,
    writes: Requests,
}

impl Stage for Throttle {
    const NAME: &str = "throttle";
    const IS_URGENT: bool = true;
    type Input = ToThrottle;

    fn handle(&mut self, input: ToThrottle, _: Now) -> anyhow::Result<()> {
        match input {
            ToThrottle::Requests { requests, arrived } => self.take(requests, arrived),
            ToThrottle::Room => {}
            ToThrottle::Leftover(leftover) => match self.queue.back_mut() {
                Some(last) => last.leftovers.push(leftover),
                None => self.shared.send(ToPrep::Leftover(leftover)),
            },
        }
        Ok(())
    }

    fn end_turn(&mut self, now: Now) -> anyhow::Result<()> {
        if self.queue.is_empty() {
            return Ok(());
        }
        let limits = self.shared.limits().request_throttle;
        // Set before counting, so that no answer falls between the count and the stall.
        self.shared.throttle_stalled.store(true, SeqCst);
        let in_process = self.in_process();
        let mut room = limits.max_requests.map_or(usize::MAX, |max| max.saturating_sub(in_process));
        let mut leftovers = Vec::new();
        while let Some(mut queued) = self.queue.pop_front() {
            let waited = now.instant.saturating_duration_since(queued.arrived);
            for (client, request) in queued.requests.iter().skip(queued.passed) {
                if !self.pass(client, request, waited, &limits, &mut room) {
                    break;
                }
                queued.passed += 1;
            }
            if queued.passed < queued.requests.len() {
                self.queue.push_front(queued);
                self.shared.metrics.request_throttle_wait_count.add(1);
                break;
            }
            leftovers.append(&mut queued.leftovers);
        }
        self.shared.throttle_stalled.store(!self.queue.is_empty(), SeqCst);
        self.recheck =
            (!self.queue.is_empty()).then(|| now.instant + limits.stall_time.max(Duration::from_millis(1)));
        self.shared.send_requests(self.reads.take(), ToFinal::Reads);
        self.shared.send_requests(self.writes.take(), ToPrep::Writes);
        leftovers.into_iter().for_each(|leftover| self.shared.send(ToPrep::Leftover(leftover)));
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.recheck
    }
}

impl Throttle {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self {
            shared,
            queue: VecDeque::new(),
            let_through: BTreeMap::new(),
            recheck: None,
            reads: Requests::default(),
            writes: Requests::default(),
        }
    }

    fn take(&mut self, requests: Requests, arrived: Instant) {
        if self.queue.is_empty() && !self.shared.limits().throttles() && !requests.has(|op| !op.is_write()) {
            self.shared.send(ToPrep::Writes(requests));
        } else {
            self.queue.push_back(Queued { requests, arrived, passed: 0, leftovers: Vec::new() });
        }
    }

    fn in_process(&mut self) -> usize {
        let unanswered = |flow: &Flow, end: u32| end.wrapping_sub(flow.answered.load(SeqCst)) as i32;
        self.let_through.retain(|_, (flow, end)| !flow.is_closed() && unanswered(flow, *end) > 0);
        // A client that does not read its replies must not use up the room of the others.
        let moving = self.let_through.values().filter(|(flow, _)| !flow.paused.load(SeqCst));
        moving.map(|(flow, end)| unanswered(flow, *end).max(0) as usize).sum()
    }

    /// Drops the request or lets it through. Gives false if it has to wait.
    fn pass(
        &mut self,
        client: &Arc<Client>,
        mut request: Pending,
        waited: Duration,
        limits: &RequestThrottle,
        room: &mut usize,
    ) -> bool {
        let metrics = &self.shared.metrics;
        let is_stale = (limits.stale_connection_check && client.flow.is_closed())
            || (limits.stale_latency_check && waited > client.timeout());
        let may_drop = limits.drop_stale && limits.max_requests.is_some();
        if !request.op.is_vital() && (client.flow.is_abandoned() || (is_stale && may_drop)) {
            metrics.stale_requests.add(1);
            metrics.stale_requests_dropped.add(1);
            self.shared.audit_refusal(client.connection, request.number);
            if !client.flow.abandoned.swap(true, SeqCst) {
                self.shared.close_connection(client.connection, CloseReason::StaleRequest);
            }
            return true;
        }
        let Some(rest) = room.checked_sub(1) else { return false };
        *room = rest;
        metrics.stale_requests.add(is_stale.into());
        if !request.op.is_vital() && limits.throttled_op_wait_time.is_some_and(|limit| waited > limit) {
            metrics.throttled_ops.add(1);
            self.shared.audit_refusal(client.connection, request.number);
            (request.op, request.body) = (Op::refusal(ErrorCode::Throttled), &[]);
        }
        let end = request.number.wrapping_add(1);
        self.let_through.entry(client.connection).or_insert_with(|| (client.flow.clone(), end)).1 = end;
        let batch = if request.op.is_write() { &mut self.writes } else { &mut self.reads };
        batch.push(client, request);
        true
    }
}
