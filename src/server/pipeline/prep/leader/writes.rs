//! Turns each write of a batch into a transaction: its outcome, or its refusal.

use subtle::ConstantTimeEq;

use super::{Leader, RECORD_BYTES};
use crate::protocol::ErrorCode::{self, *};
use crate::protocol::{OpCode, Reader, Request};
use crate::server::ensemble::Forward;
use crate::server::pipeline::prep::checks::{Checker, align_opcode_with_flags, require};
use crate::server::pipeline::prep::sessions::Sessions;
use crate::server::pipeline::{Client, Op, Pending, SessionClaim};
use crate::server::stage::Now;
use crate::tree::{Change, Changes, NodeKind, Owner, Source, Tree, Txn};

/// An entry ends with the first batch that takes it past this.
const ENTRY_BYTES: usize = 256 << 10;

impl Leader {
    pub(super) fn prepare(&mut self, tree: &Tree, forward: &Forward, now: Now) {
        let Forward { batch, writes, .. } = forward;
        self.begin_batch(*batch, writes.body_bytes() + writes.len() * RECORD_BYTES, now);
        tree.warm(writes.likely_paths());
        for (client, write) in writes.iter() {
            let owner = Owner { boot: batch.boot, connection: client.connection.0 };
            let outcome = match write.op {
                Op::Write(opcode) => self.prepare_write(tree, owner, client, opcode, write, now),
                _ => self.prepare_handshake(owner, client, write),
            };
            if let Err(code) = outcome {
                self.record(write.source(client), &Txn::Refused(code));
            }
        }
        if self.entry.as_ref().is_some_and(|entry| entry.len() >= ENTRY_BYTES) {
            self.propose_entry(None);
        }
    }

    fn prepare_handshake(&mut self, owner: Owner, client: &Client, write: Pending) -> Result<(), ErrorCode> {
        let SessionClaim { last_zxid_seen, password } = SessionClaim::decode(write.body)?;
        let (known, timeout_ms) = (self.sessions.get(client.session), client.timeout_ms);
        require(last_zxid_seen <= self.zxid, BadArguments)?;
        let txn = if write.op == Op::OpenSession {
            require(known.is_none(), SessionMoved)?;
            Txn::OpenSession { timeout_ms, password }
        } else {
            require(known.is_some_and(|session| session.password.ct_eq(&password).into()), SessionExpired)?;
            Txn::ResumeSession { timeout_ms }
        };
        self.sessions.claim(client.session, timeout_ms, password, owner);
        self.record(write.source(client), &txn);
        Ok(())
    }

    pub(super) fn check_session(&self, owner: Owner, client: &Client) -> Result<(), ErrorCode> {
        match self.sessions.get(client.session) {
            Some(session) => require(session.owner == owner, SessionMoved),
            None => require(client.is_local, SessionExpired),
        }
    }

    fn prepare_write(
        &mut self,
        tree: &Tree,
        owner: Owner,
        client: &Client,
        opcode: OpCode,
        write: Pending,
        now: Now,
    ) -> Result<(), ErrorCode> {
        let source = write.source(client);
        let request = Request::decode(opcode, &mut Reader::new(write.body))?;
        self.check_session(owner, client)?;
        match request {
            Request::Sync { path } => self.record(source, &Txn::Sync { path: &path }),
            Request::CloseSession => self.close_session(tree, source).ok_or(SessionExpired)?,
            Request::Multi(parts) => self.prepare_multi(tree, client, source, parts, now),
            request => {
                let Self { shared, overlay, sessions, entry, zxid, .. } = self;
                let time_ms = now.wall_ms;
                let mut checker =
                    Checker { config: &shared.config, tree, overlay, client, zxid: *zxid + 1, time_ms };
                checker.check(&request, |change| {
                    *zxid += 1;
                    note_ephemeral(sessions, change, *zxid, tree);
                    entry.as_mut().expect("a batch was begun").push(*zxid, source, &Txn::Change(change));
                })?;
            }
        }
        Ok(())
    }

    fn prepare_multi(
        &mut self,
        tree: &Tree,
        client: &Client,
        source: Source,
        mut parts: Vec<Request>,
        now: Now,
    ) {
        let Self { shared, overlay, sessions, .. } = self;
        let (zxid, mut changes) = (self.zxid + 1, Vec::new());
        tree.warm(parts.iter().filter_map(Request::changed_path).map(str::as_bytes));
        overlay.begin_multi();
        let mut checker =
            Checker { config: &shared.config, tree, overlay, client, zxid, time_ms: now.wall_ms };
        let mut failure = None;
        for (part, index) in parts.iter_mut().zip(0..) {
            if let Request::Create(create) = part {
                align_opcode_with_flags(create);
            }
            let outcome = checker.check(part, |change| {
                note_ephemeral(sessions, change, zxid, tree);
                change.encode(&mut changes);
            });
            if let Err(code) = outcome {
                failure = Some((index, code));
                break;
            }
        }
        overlay.end_multi(failure.is_none());
        let txn = match failure {
            None => Txn::Multi(Changes(&changes)),
            Some((failed_part, code)) => Txn::MultiRefused { parts: parts.len() as u32, failed_part, code },
        };
        self.record(source, &txn);
    }
}

fn note_ephemeral(sessions: &mut Sessions, change: Change, zxid: i64, tree: &Tree) {
    if let Change::Create { path, kind: NodeKind::Ephemeral { session }, .. } = change {
        sessions.add_ephemeral(session, path, zxid, tree.zxid());
    }
}
