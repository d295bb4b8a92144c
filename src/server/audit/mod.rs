//! The audit log: who asked for each write, and how it ended. `log` writes the lines.
//!
//! A transaction names neither its caller's identities nor, if refused, its path. So the poll loop notes
//! both when it decodes a write, and Final joins the note to the outcome.
//! Invariant: a note outlives its connection, so hanging up keeps no write out of the log.
//! Knows nothing about: sockets, Raft, how a write is decided.

mod log;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use self::log::{AuditLog, Caller, Operation, digest_user};
use super::auth::Scheme;
use super::config::security::Security;
use super::pipeline::{Client, ConnectionId};
use super::stage::Now;
use crate::net::sasl::ServerLogin;
use crate::protocol::{Acl, CreateMode, OpCode, Reader, Request};
use crate::tree::{Change, Effect, Record, Txn};

/// How long a closed connection's writes may still turn up in the log.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Audit {
    log: AuditLog,
    started_ms: i64,
    notes: Mutex<Notes>,
}

struct Notes {
    /// In order of number, and never empty.
    by_connection: HashMap<ConnectionId, VecDeque<Note>, ahash::RandomState>,
    next_sweep: Instant,
}

impl Notes {
    fn take(
        &mut self,
        connection: ConnectionId,
        pick: impl FnOnce(&mut VecDeque<Note>) -> Option<Note>,
    ) -> Option<Note> {
        let queue = self.by_connection.get_mut(&connection)?;
        let note = pick(queue);
        if queue.is_empty() {
            self.by_connection.remove(&connection);
        }
        note
    }
}

struct Note {
    client: Arc<Client>,
    number: u32,
    taken: Instant,
    asked: Asked,
}

enum Asked {
    Create(Box<str>, CreateMode),
    Delete(Box<str>),
    SetData(Box<str>),
    SetAcl(Box<str>, Vec<Acl>),
    Multi(Vec<Option<Asked>>),
    Reconfig,
}

impl Audit {
    /// Records the server's start.
    pub fn open(security: &Security, now: Now) -> Result<Self> {
        let principal = security.sasl.as_ref().and_then(ServerLogin::principal);
        let log = AuditLog::open(security.audit_file.as_deref(), principal)?;
        let notes = Notes { by_connection: HashMap::default(), next_sweep: now.instant + PATIENCE };
        Ok(Self { log, started_ms: now.wall_ms, notes: notes.into() })
    }

    /// Records the server's stop, and writes all out.
    pub fn close(&self) {
        self.log.close();
    }

    /// A write is about to enter the pipeline as its connection's request `number`.
    pub fn note(&self, client: &Arc<Client>, number: u32, opcode: OpCode, body: &[u8], now: Instant) {
        let request = Request::decode(opcode, &mut Reader::new(body));
        let Some(asked) = request.ok().as_ref().and_then(Asked::by) else { return };
        let mut notes = self.notes.lock();
        if now >= notes.next_sweep {
            let is_lost = |note: &Note| note.client.flow.is_closed() && now > note.taken + PATIENCE;
            notes.by_connection.retain(|_, queue| !queue.back().is_some_and(is_lost));
            notes.next_sweep = now + PATIENCE;
        }
        let queue = notes.by_connection.entry(client.connection).or_default();
        queue.push_back(Note { client: client.clone(), number, taken: now, asked });
    }

    /// This request, if it is a write, will not reach the log: it was throttled, dropped or too large.
    pub fn refuse(&self, connection: ConnectionId, number: u32) {
        let note = self.notes.lock().take(connection, |queue| {
            let place = queue.binary_search_by_key(&0, |note| note.number.wrapping_sub(number) as i32);
            queue.remove(place.ok()?)
        });
        if let Some(note) = note {
            self.record(&note.client, note.asked.operation(), false);
        }
    }

    /// A transaction that began on this member has been applied.
    pub fn conclude(&self, record: &Record) {
        let (connection, number) = (ConnectionId(record.source.connection), record.source.number);
        let note = self.notes.lock().take(connection, |queue| {
            self.fail_before(queue, number);
            queue.pop_front_if(|note| note.number == number)
        });
        let Some(Note { client, asked, .. }) = note else { return };
        match (record.txn, &asked) {
            (Txn::Change(change), _) => self.record(&client, asked.done_by(change), true),
            (Txn::Multi(changes), Asked::Multi(parts)) => {
                for (change, part) in changes.iter().flatten().zip(parts) {
                    if let Some(part) = part {
                        self.record(&client, part.done_by(change), true);
                    }
                }
            }
            (txn, _) => self.record(&client, asked.operation(), matches!(txn, Txn::Reconfig { .. })),
        }
    }

    /// Sees each step of every transaction. Those replayed from before the start were recorded then.
    pub fn observe(&self, record: &Record, effect: Effect) {
        if let (Txn::CloseSession, Effect::Deleted { path, .. }) = (record.txn, effect)
            && record.time_ms >= self.started_ms
        {
            self.log.record_ephemeral_deletion(record.source.session, path);
        }
    }

    /// A write that was passed over without a transaction was lost on its way to the leader.
    fn fail_before(&self, queue: &mut VecDeque<Note>, number: u32) {
        while let Some(note) = queue.pop_front_if(|note| number.wrapping_sub(note.number) as i32 > 0) {
            self.record(&note.client, note.asked.operation(), false);
        }
    }

    fn record(&self, client: &Client, operation: Operation, succeeded: bool) {
        let ip = client.identities.ip.to_string();
        let names = client.identities.proved().map(|(scheme, id)| match scheme {
            Scheme::Digest => digest_user(id),
            Scheme::Sasl | Scheme::X509 => id,
        });
        let users = &names.chain([&*ip]).collect::<Vec<_>>().join(",");
        self.log.record(
            Caller { session: client.session, ip: client.identities.ip, users },
            operation,
            succeeded,
        );
    }
}

impl Asked {
    fn by(request: &Request) -> Option<Self> {
        Some(match request {
            Request::Create(create) => Self::Create(create.path.as_ref().into(), create.mode()?),
            Request::Delete { path, .. } => Self::Delete(path.as_ref().into()),
            Request::SetData { path, .. } => Self::SetData(path.as_ref().into()),
            Request::SetAcl { path, acl, .. } => Self::SetAcl(path.as_ref().into(), acl.entries()),
            Request::Multi(parts) => Self::Multi(parts.iter().map(Self::by).collect()),
            Request::Reconfig(_) => Self::Reconfig,
            _ => return None,
        })
    }

    fn operation(&self) -> Operation<'_> {
        match self {
            Self::Create(path, mode) => Operation::Create(path, *mode),
            Self::Delete(path) => Operation::Delete(path),
            Self::SetData(path) => Operation::SetData(path),
            Self::SetAcl(path, acl) => Operation::SetAcl(path, acl),
            Self::Multi(_) => Operation::Multi,
            Self::Reconfig => Operation::Reconfig,
        }
    }

    /// A sequential node is logged by the name that it got.
    fn done_by<'a>(&'a self, change: Change<'a>) -> Operation<'a> {
        match (self, change) {
            (Self::Create(_, mode), Change::Create { path, .. }) => Operation::Create(path, *mode),
            _ => self.operation(),
        }
    }
}
