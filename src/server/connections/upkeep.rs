//! What a poll loop does by the clock: reports activity, and closes connections whose time is up.

use std::mem;
use std::time::{Duration, Instant};

use super::Connections;
use super::connection::{Connection, Phase};
use crate::server::config::Config;
use crate::server::ensemble::{Asker, Round};
use crate::server::pipeline::{CloseReason, ToPrep};
use crate::server::socket::Socket;

/// Unsent replies and unfinished frames of all loops, above which the slowest clients are closed.
const BUFFERED_BYTES_MAX: usize = 256 << 20;
/// A client that moved bytes this recently is closed only if those that did not are not enough.
const STALL: Duration = Duration::from_secs(1);

impl<S: Socket> Connections<S> {
    pub(super) fn upkeep(&mut self, now: Instant) {
        let shared = self.intake.shared.clone();
        let mut active = mem::take(&mut self.intake.departed);
        for (_, connection) in &mut self.slab {
            // While the server keeps a client waiting, its silence is not its fault.
            if !connection.in_flight.is_empty() && connection.outgoing.is_empty() {
                connection.liveness.hear(now);
            }
            if connection.has_news_for_leader() {
                active.push(connection.client.session);
            }
        }
        if !active.is_empty() {
            let number = now.duration_since(shared.started).as_micros() as u64;
            shared.send(ToPrep::Confirm(Round::new(&shared, Asker::Loop(self.index as u8), number), active));
        }
        self.close_where(now, |connection| {
            let reason = connection.overdue(&shared.config, now)?;
            if reason == CloseReason::HandshakeTimedOut {
                shared.metrics.sessionless_connections_expired.add(1);
            }
            Some(reason)
        });
        self.relieve_memory(now);
        let is_idle = self.slab.is_empty() && self.intake.departed.is_empty();
        self.next_upkeep = (!is_idle).then(|| now + shared.config.upkeep_interval());
    }

    pub(super) fn confirm(&mut self, round: u64) {
        let reported = self.intake.shared.started + Duration::from_micros(round);
        for (_, connection) in &mut self.slab {
            connection.liveness.confirm(reported);
        }
    }

    fn relieve_memory(&mut self, now: Instant) {
        let limit = BUFFERED_BYTES_MAX / self.intake.shared.config.poll_loops;
        let mut total: usize = self.slab.iter().map(|(_, connection)| connection.buffered_bytes()).sum();
        if total <= limit {
            return;
        }
        let holders = self.slab.iter().filter(|(_, connection)| connection.buffered_bytes() > 0);
        let mut holders: Vec<_> =
            holders.map(|(slot, it)| (it.liveness.last_heard(), it.buffered_bytes(), slot)).collect();
        holders.sort_unstable_by_key(|&(heard, bytes, _)| (now < heard + STALL, std::cmp::Reverse(bytes)));
        for (heard, bytes, slot) in holders {
            // Large replies are mostly shared, so clients that are reading them get far more room.
            let room = if now < heard + STALL { 8 * limit } else { limit };
            if total <= room {
                break;
            }
            total -= bytes;
            self.close(slot, CloseReason::SlowClient, now);
        }
    }
}

impl<S: Socket> Connection<S> {
    /// Only a connection that has proved its password keeps a session alive.
    pub(super) fn has_news_for_leader(&self) -> bool {
        self.was_greeted && !self.client.is_local && self.liveness.is_unconfirmed()
    }

    fn overdue(&self, config: &Config, now: Instant) -> Option<CloseReason> {
        let (timeout, waited) = (self.client.timeout(), now - self.liveness.began());
        if self.session().is_none() {
            let since =
                if self.phase == Phase::New { self.liveness.began() } else { self.liveness.last_heard() };
            (now > since + config.handshake_timeout).then_some(CloseReason::HandshakeTimedOut)
        } else if !self.was_greeted {
            (waited > timeout.max(config.handshake_timeout)).then_some(CloseReason::HandshakeTimedOut)
        } else if now > self.liveness.last_heard() + timeout {
            Some(CloseReason::Silent)
        } else {
            // A standalone server's clients hear of an expiry from the very server that decides it.
            let is_at_risk =
                config.is_ensemble() && !self.client.is_local && self.liveness.is_at_risk(timeout, now);
            is_at_risk.then_some(CloseReason::Unconfirmed)
        }
    }
}

#[cfg(test)]
mod tests {
    use std::io;
    use std::net::SocketAddr;
    use std::sync::Arc;

    use bytes::Bytes;

    use super::*;
    use crate::server::auth::Identities;
    use crate::server::shared::Shared;
    use crate::server::socket::Interest;

    impl Socket for io::Empty {
        fn set_interest(&mut self, _: usize, _: Interest) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn unsent_replies_take_256_mib_or_2_gib_while_they_move() {
        let (now, peer) = (Instant::now(), SocketAddr::from(([127, 0, 0, 1], 1)));
        let mib = Bytes::from(vec![0; 1 << 20]);
        for (poll_loops, silence, limit_mib) in
            [("1", STALL, 256), ("1", STALL / 2, 2048), ("4", STALL / 2, 512)]
        {
            let (shared, _) = Shared::for_test(&[("nio.numSelectorThreads", poll_loops)]);
            let mut connections = Connections::new(Arc::new(shared), 0, Box::new(|| 1));
            (0..2).for_each(|_| connections.adopt(io::empty(), peer, Identities::new(peer.ip()), now));
            (0..limit_mib).for_each(|_| connections.slab[0].outgoing.push_shared(mib.clone()));
            connections.relieve_memory(now + silence);
            assert_eq!(connections.slab.len(), 2);
            connections.slab[1].outgoing.tail().push(0);
            connections.relieve_memory(now + silence);
            assert_eq!([0, 1].map(|slot| connections.slab.contains(slot)), [false, true]);
        }
    }
}
