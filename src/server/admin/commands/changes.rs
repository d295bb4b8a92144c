//! What operators change while the server runs. Each change is this server's own, and lasts until it stops.

use std::sync::Arc;
use std::time::Duration;

use log::{Level, info};
use serde_json::{Value, json};

use super::{Answer, Call, reports};
use crate::protocol::OpCode;
use crate::server::admin::http::{Refusal, Status};
use crate::server::pipeline::{Client, CloseReason, ConnectionId, Op, Pending, SessionClaim, ToPrep, ToSync};
use crate::server::shared::Limits;
use crate::server::threads::wait_until;

const PATIENCE: Duration = Duration::from_secs(5);
/// No poll loop has this slot, so replies to it are dropped.
const OPERATOR: ConnectionId = ConnectionId(0xff_ffff);

impl Call<'_, '_> {
    fn required<T>(
        &self,
        name: &str,
        parse: impl FnOnce(&str) -> Option<T>,
        hint: &str,
    ) -> Result<T, Refusal> {
        let value = self.request.parameter(name).and_then(|text| parse(text.trim()));
        value.ok_or_else(|| Status::BAD_REQUEST.because(format_args!("give ?{name}= with {hint}")))
    }

    fn session(&self) -> Result<i64, Refusal> {
        let parse = |text: &str| match text.strip_prefix("0x") {
            Some(hex) => u64::from_str_radix(hex, 16).ok().map(u64::cast_signed),
            None => text.parse().ok(),
        };
        self.required("session", parse, "the session's id, in decimal or as 0x and hex")
    }
}

pub fn stat_reset(call: &mut Call) -> Answer {
    call.inspector.reset_server_statistics();
    Ok(json!({}))
}

pub fn connection_stat_reset(call: &mut Call) -> Answer {
    call.inspector.reset_connection_statistics();
    Ok(json!({}))
}

pub fn set_trace_mask(call: &mut Call) -> Answer {
    let mask: i64 = call.required("traceMask", |text| text.parse().ok(), "a whole number")?;
    call.inspector.trace_mask.set(mask.cast_unsigned());
    reports::trace_mask(call)
}

pub fn limits(call: &mut Call) -> Answer {
    let limits: Value = call.inspector.changed_config.lock().changeable().collect();
    Ok(json!({ "limits": limits, "log_level": log::max_level().as_str().to_lowercase() }))
}

/// Takes all the parameters, or none.
pub fn set_limits(call: &mut Call) -> Answer {
    let (changes, mut config) = (&call.request.parameters, call.inspector.changed_config.lock());
    if changes.is_empty() {
        return Err(Status::BAD_REQUEST.because("give settings as parameters, such as ?maxClientCnxns=100"));
    }
    *config = config.changed(changes).map_err(|error| Status::BAD_REQUEST.because(error))?;
    *call.inspector.shared.limits.write() = Limits::of(&config);
    changes.iter().for_each(|(name, value)| info!("{name} is now {value}"));
    drop(config);
    limits(call)
}

pub fn set_log_level(call: &mut Call) -> Answer {
    let level: Level =
        call.required("level", |text| text.parse().ok(), "error, warn, info, debug or trace")?;
    info!("the log level is now {level}");
    log::set_max_level(level.to_level_filter());
    limits(call)
}

/// The session lives on, and its client may connect again.
pub fn close_connection(call: &mut Call) -> Answer {
    match disconnect(call, call.session()?)? {
        true => Ok(json!({})),
        false => Err(Status::NOT_FOUND.because("that session has no connection to this server")),
    }
}

fn disconnect(call: &Call, session: i64) -> anyhow::Result<bool> {
    let connection = call.inspector.connections()?.into_iter().find(|it| it.session == Some(session));
    Ok(connection
        .inspect(|it| call.inspector.shared.close_connection(it.id, CloseReason::ByOperator))
        .is_some())
}

/// Takes the session over and closes it, just as a client could. So it works from any member.
pub fn close_session(call: &mut Call) -> Answer {
    let (shared, session) = (&call.inspector.shared, call.session()?);
    let known = shared.tree.read().session(session).map(|it| (it.timeout_ms, it.password));
    let (timeout_ms, password) =
        known.ok_or_else(|| Status::NOT_FOUND.because("there is no such global session"))?;
    if call.inspector.readiness().is_err() {
        return Err(Status::UNAVAILABLE.because("this server cannot take writes now"));
    }
    disconnect(call, session)?;
    let (identities, flow) = (call.caller.identities.clone(), Arc::default());
    let client =
        Arc::new(Client { connection: OPERATOR, session, timeout_ms, is_local: false, identities, flow });
    let claim = SessionClaim { last_zxid_seen: 0, password }.encode();
    let resume = Pending { number: 0, xid: 0, op: Op::ResumeSession, body: &claim };
    let close = Pending { number: 1, xid: 1, op: Op::Write(OpCode::CloseSession), body: &[] };
    shared.send(ToPrep::Writes([(&client, resume), (&client, close)].into_iter().collect()));
    if !wait_until(PATIENCE, || shared.tree.read().session(session).is_none()) {
        return Err(Status::UNAVAILABLE.because("the close is not committed yet, but may still be"));
    }
    info!("session {session:#x} was closed by an operator");
    Ok(json!({}))
}

pub fn transfer_leadership(call: &mut Call) -> Answer {
    let (shared, member) =
        (&call.inspector.shared, call.required("member", |it| it.parse().ok(), "a server's id")?);
    let standing = shared.standing.lock().clone();
    let may_lead = standing.peers.iter().any(|peer| peer.id == member && peer.is_voter && peer.is_linked);
    let refusal = match standing.leadership.leader {
        _ if !shared.config.is_ensemble() => "this server is standalone".into(),
        Some(leader) if leader == member => return reports::leader(call),
        Some(leader) if !standing.leadership.is_mine() => format!("send this to the leader, server.{leader}"),
        None => "there is no leader".into(),
        Some(_) if !may_lead => format!("server.{member} is not a voter that the leader can reach"),
        Some(_) => {
            shared.send(ToSync::HandOver(member));
            if wait_until(PATIENCE, || shared.standing.lock().leadership.leader == Some(member)) {
                return reports::leader(call);
            }
            format!("server.{member} did not take over in time")
        }
    };
    Err(Status::CONFLICT.because(refusal))
}
