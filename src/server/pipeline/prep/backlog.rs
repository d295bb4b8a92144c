//! This member's writes, kept until it sees them applied, so that a change of leader loses none.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::protocol::OpCode;
use crate::server::ensemble::Forward;
use crate::server::pipeline::{Client, Op, Requests};
use crate::tree::Batch;

/// Batches are numbered from 1, and are applied in that order.
#[derive(Default)]
pub struct Backlog {
    batches: VecDeque<Arc<Requests>>,
    applied: u64,
}

impl Backlog {
    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn next_sequence(&self) -> u64 {
        self.applied + self.batches.len() as u64 + 1
    }

    pub fn push(&mut self, writes: Requests) {
        let writes = without(&writes, |client| client.flow.is_abandoned()).unwrap_or(writes);
        // A reconfig needs a Raft entry, and so a batch, to itself.
        if writes.has(|op| op == Op::Write(OpCode::Reconfig)) {
            self.batches.extend(writes.iter().map(|write| Arc::new(Requests::from_iter([write]))));
        } else {
            self.batches.push_back(Arc::new(writes));
        }
    }

    pub fn trim(&mut self, applied: u64) {
        self.batches.drain(..(applied - self.applied) as usize);
        self.applied = applied;
    }

    /// Their clients were told that the connection was lost, and may have moved on.
    pub fn drop_closed_connections(&mut self) {
        for client in self.clients().filter(|client| client.flow.is_closed()) {
            client.flow.abandon();
        }
        for batch in &mut self.batches {
            if let Some(rest) = without(batch, |client| client.flow.is_abandoned()) {
                *batch = Arc::new(rest);
            }
        }
    }

    /// Nothing now in the backlog is sent again.
    pub fn abandon(&mut self) {
        for client in self.clients() {
            client.flow.abandon();
        }
        for batch in &mut self.batches {
            *batch = Arc::default();
        }
    }

    pub fn forwards(
        &self,
        boot: u64,
        term: u64,
        from_sequence: u64,
    ) -> impl Iterator<Item = Forward> + use<'_> {
        let oldest = self.applied + 1;
        let skipped = from_sequence.saturating_sub(oldest);
        self.batches.range(skipped as usize..).zip(oldest + skipped..).map(move |(writes, sequence)| {
            Forward {
                term,
                batch: Batch { boot, sequence },
                oldest_unapplied: oldest,
                writes: writes.clone(),
            }
        })
    }

    fn clients(&self) -> impl Iterator<Item = &Arc<Client>> {
        self.batches.iter().flat_map(|batch| batch.runs().map(|(client, _)| client))
    }
}

/// The batch less those clients' writes, or `None` if it has none. A session's close is always kept, since
/// many clients hang up right after sending it, and a second one does no harm.
fn without(writes: &Requests, is_dropped: impl Fn(&Client) -> bool) -> Option<Requests> {
    writes.runs().any(|(client, _)| is_dropped(client)).then(|| {
        let is_kept = |client, op| !is_dropped(client) || op == Op::Write(OpCode::CloseSession);
        writes.iter().filter(|(client, write)| is_kept(client, write.op)).collect()
    })
}
