//! A connection's first frame, which opens or resumes a session.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::connection::{Connection, Phase};
use super::gate::Handshake;
use super::intake::Intake;
use crate::protocol::{ConnectReply, ConnectRequest, Password, Reader};
use crate::server::pipeline::{CloseReason, Op, SessionClaim, ToFinal};
use crate::server::socket::Socket;
use crate::server::stage::draw_secret;

impl<S: Socket> Connection<S> {
    pub(super) fn handshake(
        &mut self,
        intake: &mut Intake,
        frame: &[u8],
        now: Instant,
    ) -> Result<(), CloseReason> {
        let request = ConnectRequest::decode(&mut Reader::new(frame)).or(Err(CloseReason::Malformed))?;
        let (shared, read_only) = (intake.shared.clone(), intake.service.is_read_only());
        let (config, is_new_session) = (&shared.config, request.session == 0);
        shared.metrics.connection_request_count.add(1);
        shared.metrics.connection_revalidate_count.add((!is_new_session).into());

        let (session, password) = match request.session {
            0 => intake.mint_session(),
            // A password of another length matches no session.
            session => (session, request.password.try_into().unwrap_or_else(|_| intake.mint_session().1)),
        };
        // A session from read-only mode ends with that mode, or it could never own an ephemeral node.
        let is_local = (read_only || (config.local_sessions_enabled && config.is_ensemble()))
            && (is_new_session || shared.local_sessions.lock().is_claimed_by(session, &password, now));
        let suits_read_only = is_local && request.read_only == Some(true);
        if !intake.takes_sessions() || (read_only && !suits_read_only) {
            return Err(CloseReason::NotServing);
        }
        if !read_only && !intake.budget.has_room_for_handshake() {
            shared.metrics.connection_rejected.add(1);
            return Err(CloseReason::Backlogged);
        }
        let (kind, op) = match (is_new_session, is_local) {
            (true, false) => (Handshake::Global, Op::OpenSession),
            (true, true) => (Handshake::Local, Op::GreetLocal),
            (false, false) => (Handshake::Resume, Op::ResumeSession),
            (false, true) => (Handshake::Resume, Op::GreetLocal),
        };
        let draw = intake.draw_fraction();
        if !shared.gate.take_token(&intake.limits.connection_throttle, kind, draw, now) {
            shared.metrics.connection_rejected.add(1);
            return Err(CloseReason::ConnectionThrottled);
        }
        // Any other handshake is answered in the log's order, when this member has caught up with its client.
        if is_local && request.last_zxid_seen > shared.zxid.load(SeqCst) {
            return Err(CloseReason::ClientAhead);
        }

        let asked = Duration::from_millis(request.timeout_ms.max(0) as u64);
        let timeout_ms =
            asked.clamp(config.min_session_timeout, config.max_session_timeout).as_millis() as i32;
        let client = Arc::make_mut(&mut self.client);
        (client.session, client.timeout_ms, client.is_local) = (session, timeout_ms, is_local);
        self.phase = Phase::Opening { is_new_session };
        if !is_new_session {
            self.read_ahead(intake)?;
        }
        if is_local {
            shared.local_sessions.lock().attach(session, password, self.id, now);
        }
        self.liveness.start_session(now);
        let greeting =
            ConnectReply { timeout_ms, session, password, read_only: request.read_only.map(|_| read_only) };
        shared.send(ToFinal::Opened(self.client.clone(), greeting));
        let claim = SessionClaim { last_zxid_seen: request.last_zxid_seen, password };
        self.submit(intake, 0, op, &claim.encode(), now)
    }
}

impl Intake {
    /// As in ZooKeeper an id starts with its member's. The rest is random, so no clock can repeat one.
    fn mint_session(&mut self) -> (i64, Password) {
        let member = self.shared.config.my_id.unwrap_or(1) << 56;
        let password = draw_secret(&mut self.entropy);
        ((member | (self.entropy)() >> 8 | 1) as i64, password)
    }

    fn draw_fraction(&mut self) -> f64 {
        f64::from((self.entropy)() as u32) / 2f64.powi(32)
    }
}
