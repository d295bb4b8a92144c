//! Sessions that stay out of the log. Their own member keeps and expires them.

use std::collections::HashMap;
use std::time::Instant;

use subtle::ConstantTimeEq;

use crate::protocol::Password;
use crate::server::pipeline::ConnectionId;

/// Expired sessions are swept out when the table has doubled, from this size.
const SWEEP_LEN_MIN: usize = 1024;

enum Holder {
    Connection(ConnectionId),
    NobodyUntil(Instant),
}

impl Holder {
    fn is_alive(&self, now: Instant) -> bool {
        !matches!(self, Self::NobodyUntil(deadline) if now > *deadline)
    }
}

#[derive(Default)]
pub struct LocalSessions {
    table: HashMap<i64, (Password, Holder)>,
    len_after_sweep: usize,
}

impl LocalSessions {
    pub fn count(&self, now: Instant) -> usize {
        self.table.values().filter(|(_, holder)| holder.is_alive(now)).count()
    }

    pub(super) fn is_claimed_by(&self, session: i64, password: &Password, now: Instant) -> bool {
        self.table
            .get(&session)
            .is_some_and(|(known, holder)| known.ct_eq(password).into() && holder.is_alive(now))
    }

    pub(super) fn attach(
        &mut self,
        session: i64,
        password: Password,
        connection: ConnectionId,
        now: Instant,
    ) {
        if self.table.len() >= SWEEP_LEN_MIN.max(2 * self.len_after_sweep) {
            self.table.retain(|_, (_, holder)| holder.is_alive(now));
            self.len_after_sweep = self.table.len();
        }
        self.table.insert(session, (password, Holder::Connection(connection)));
    }

    pub(super) fn detach(&mut self, session: i64, connection: ConnectionId, deadline: Instant) {
        if let Some((_, holder)) = self.table.get_mut(&session)
            && matches!(holder, Holder::Connection(holding) if *holding == connection)
        {
            *holder = Holder::NobodyUntil(deadline);
        }
    }

    /// Ends the session here, to close it or to make it global. Only its present connection can.
    pub(super) fn take(&mut self, session: i64, connection: ConnectionId) -> Option<Password> {
        let is_holder =
            matches!(self.table.get(&session)?.1, Holder::Connection(holding) if holding == connection);
        if !is_holder {
            return None;
        }
        self.table.remove(&session).map(|(password, _)| password)
    }
}
