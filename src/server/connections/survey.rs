//! Tells operators about a poll loop's connections: a bounded slice in each turn, and which were kept waiting.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Connections;
use super::connection::Connection;
use crate::protocol::OpCode;
use crate::server::metrics::{Answered, Traffic};
use crate::server::pipeline::{Client, ConnectionId};
use crate::server::shared::Shared;
use crate::server::socket::Socket;
use crate::server::stage::{Slice, SliceWanted};
use crate::server::warn::warn_limited;

const SLOTS_PER_SLICE: usize = 1024;

/// A connection's latest request and reply.
#[derive(Clone, Copy, Default)]
pub struct Latest {
    pub opcode: Option<OpCode>,
    pub xid: Option<i32>,
    /// When it was sent, and the server's zxid then.
    pub reply: Option<(Instant, i64)>,
}

pub struct ConnectionFacts {
    pub id: ConnectionId,
    pub peer: SocketAddr,
    pub is_secure: bool,
    pub session: Option<i64>,
    pub timeout: Duration,
    pub began: Instant,
    pub last_heard: Instant,
    /// As Java numbers it: 1 for reading, 4 for writing.
    pub interest: u8,
    pub outstanding: usize,
    pub traffic: Traffic,
    pub latest: Latest,
}

impl<S: Socket> Connections<S> {
    pub(super) fn survey(&self, SliceWanted { from, reply }: SliceWanted<ConnectionFacts>) {
        let end = from + SLOTS_PER_SLICE;
        let items = (from..end).filter_map(|slot| self.slab.get(slot)).map(Connection::facts).collect();
        reply.send(Slice { items, next: (end < self.slab.capacity()).then_some(end) }).ok();
    }

    pub(super) fn reset_statistics(&mut self) {
        for (_, connection) in &mut self.slab {
            connection.traffic = Traffic::default();
            connection.latest = Latest::default();
        }
    }
}

impl<S: Socket> Connection<S> {
    fn facts(&self) -> ConnectionFacts {
        ConnectionFacts {
            id: self.id,
            peer: self.peer,
            is_secure: self.is_tls(),
            session: self.session(),
            timeout: self.client.timeout(),
            began: self.liveness.began(),
            last_heard: self.liveness.last_heard(),
            interest: u8::from(self.interest.read) | u8::from(self.interest.write) << 2,
            outstanding: self.in_flight.len(),
            traffic: self.traffic,
            latest: self.latest,
        }
    }
}

#[cold]
pub(super) fn warn_of_slowness(
    shared: &Shared,
    client: &Client,
    slow: Answered,
    arrived: Instant,
    now: Instant,
) {
    shared.metrics.slow_requests.add(slow.reads + slow.writes);
    let cause = || match shared.metrics.blame(arrived, now) {
        Some((stage, held)) => format!("the {stage} stage accounts for {} ms of that", held.as_millis()),
        None if shared.limits().throttles() => {
            "no stage was busy, so look at the throttle stage's limits".into()
        }
        None if slow.writes > 0 && shared.config.is_ensemble() => {
            "the sync stage waited for a leader or a quorum".into()
        }
        None => "no stage was busy: it waited for earlier writes, or for its client to read replies".into(),
    };
    warn_limited!(
        "slow: {} reads and {} writes of session {:#x} at {} took {} ms; {}",
        slow.reads,
        slow.writes,
        client.session,
        client.identities.ip,
        slow.after_us / 1000,
        cause()
    );
}
