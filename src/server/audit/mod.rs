//! The audit log: who asked for each write, and how it ended. `log` writes the lines.
//!
//! A transaction names neither its caller's identities nor, if refused, its path. So the poll loop notes
//! both when it decodes a write, and Final joins the note to the outcome.
//! Invariant: a note outlives its connection, so hanging up keeps no write out of the log.

mod log;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::Result;
use parking_lot::Mutex;

use self::log::{AuditLog, Caller, Operation};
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
        self.fail_before(queue, client.flow.answered.load(SeqCst));
        queue.push_back(Note { client: client.clone(), number, taken: now, asked });
    }

    /// A transaction that began on this member has been applied.
    pub fn conclude(&self, record: &Record) {
        let (connection, number) = (ConnectionId(record.source.connection), record.source.number);
        let mut notes = self.notes.lock();
        let Some(queue) = notes.by_connection.get_mut(&connection) else { return };
        self.fail_before(queue, number);
        let note = queue.pop_front_if(|note| note.number == number);
        if queue.is_empty() {
            notes.by_connection.remove(&connection);
        }
        drop(notes);
        let Some(Note { client, asked, .. }) = note else { return };
        match (record.txn, &asked) {
            (Txn::Change(change), _) => self.record(&client, asked.done_by(change), true),
            (Txn::Multi(changes), Asked::Multi(parts)) => {
                for (change, part) in changes.iter().flatten().zip(parts) {
                    part.iter().for_each(|part| self.record(&client, part.done_by(change), true));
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

    /// A write that was passed over without a transaction was throttled or dropped.
    fn fail_before(&self, queue: &mut VecDeque<Note>, number: u32) {
        while let Some(note) = queue.pop_front_if(|note| number.wrapping_sub(note.number) as i32 > 0) {
            self.record(&note.client, note.asked.operation(), false);
        }
    }

    fn record(&self, client: &Client, operation: Operation, succeeded: bool) {
        let names = client.identities.users().into_iter().filter(|(scheme, _)| *scheme != "super");
        let users = &names.map(|(_, name)| name).collect::<Vec<_>>().join(",");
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
