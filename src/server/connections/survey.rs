//! Tells reports about a poll loop's connections, a bounded slice in each turn.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Connections;
use super::connection::Connection;
use crate::protocol::OpCode;
use crate::server::metrics::Traffic;
use crate::server::pipeline::ConnectionId;
use crate::server::socket::Socket;
use crate::server::stage::{Slice, SliceWanted};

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
            (connection.traffic, connection.latest) = Default::default();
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
