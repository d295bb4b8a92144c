//! One term as leader: takes each member's batches once and in order, and makes entries of them.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Instant;

use log::info;

use super::checks::{Checker, align_opcode_with_flags, require};
use super::pending::{NodeState, Overlay};
use super::reaper::Reaper;
use super::sessions::Sessions;
use crate::protocol::ErrorCode::{self, *};
use crate::protocol::{OpCode, Reader, Request, path};
use crate::server::config::Membership;
use crate::server::ensemble::{Forward, MemberId};
use crate::server::pipeline::sync::Proposal;
use crate::server::pipeline::{Client, Op, Pending, SessionClaim, ToSync};
use crate::server::shared::Shared;
use crate::server::stage::Now;
use crate::tree::{Batch, Change, Changes, EntryWriter, NodeKind, Owner, Source, Tree, Txn};
use subtle::ConstantTimeEq;

/// An entry ends with the first batch that takes it past this.
const ENTRY_BYTES: usize = 256 << 10;
/// What a transaction adds to the bytes of its request, roughly.
const RECORD_BYTES: usize = 48;

/// A valid reconfig waits here while Sync vets the new members, and its member's later batches behind it.
struct Parked {
    member: MemberId,
    batches: VecDeque<Forward>,
}

pub struct Leader {
    shared: Arc<Shared>,
    term: u64,
    /// The last zxid handed out.
    zxid: i64,
    proposed_zxid: i64,
    /// The batch that each member has to send next.
    expected: BTreeMap<MemberId, Batch>,
    entry: Option<EntryWriter>,
    overlay: Overlay,
    sessions: Sessions,
    reaper: Reaper,
    next_upkeep: Instant,
    parked: Option<Parked>,
    reconfig_zxid: i64,
}

impl Leader {
    /// The tree must hold everything from earlier terms.
    pub fn new(shared: Arc<Shared>, term: u64, now: Now) -> Self {
        let tree = shared.tree.read();
        let sessions = Sessions::new(&tree, now.instant, 4 * shared.config.upkeep_interval());
        let (zxid, reaper) = (tree.zxid(), Reaper::new(&shared.config, now.instant));
        drop(tree);
        let (expected, entry, overlay, parked) = Default::default();
        let next_upkeep = now.instant;
        Self {
            shared,
            term,
            zxid,
            proposed_zxid: zxid,
            expected,
            entry,
            overlay,
            sessions,
            reaper,
            next_upkeep,
            parked,
            reconfig_zxid: 0,
        }
    }

    pub fn term(&self) -> u64 {
        self.term
    }

    pub fn deadline(&self) -> Instant {
        self.next_upkeep
    }

    pub fn touch(&mut self, sessions: &[i64], now: Now) {
        self.sessions.advance_clock(now.instant);
        sessions.iter().for_each(|&session| self.sessions.touch(session));
    }

    /// Drops a batch that was taken before, or that follows a lost one: its member will send both again.
    pub fn take(&mut self, member: MemberId, forward: Forward, now: Now) {
        let oldest = Batch { sequence: forward.oldest_unapplied, ..forward.batch };
        let expected = self.expected.entry(member).or_insert(oldest);
        if expected.boot != oldest.boot {
            *expected = oldest;
        }
        if *expected == forward.batch {
            expected.sequence += 1;
            self.prepare_or_park(member, forward, None, now);
        }
    }

    pub fn vetted(&mut self, has_quorum: bool, now: Now) {
        let Some(Parked { member, batches }) = self.parked.take() else { return };
        let mut verdict = Some(has_quorum);
        batches.into_iter().for_each(|forward| self.prepare_or_park(member, forward, verdict.take(), now));
    }

    /// A client's reconfig that is being vetted comes first.
    pub fn adopt(&mut self, members: Membership, now: Now) {
        if self.parked.is_some() {
            return;
        }
        let shared = self.shared.clone();
        self.propose_members(&shared.tree.read(), Batch::default(), Source::default(), members, now);
    }

    pub fn end_turn(&mut self, now: Now) {
        if now.instant >= self.next_upkeep {
            self.next_upkeep = now.instant + self.shared.config.upkeep_interval();
            let shared = self.shared.clone();
            let tree = shared.tree.read();
            self.expire_sessions(&tree, now);
            self.reap(&tree, now);
            self.overlay.retire(&tree);
        }
        self.propose_entry(None);
    }

    fn prepare_or_park(&mut self, member: MemberId, forward: Forward, verdict: Option<bool>, now: Now) {
        if let Some(parked) = self.parked.as_mut().filter(|parked| parked.member == member) {
            return parked.batches.push_back(forward);
        }
        let shared = self.shared.clone();
        let tree = shared.tree.read();
        self.sessions.advance_clock(now.instant);
        self.overlay.retire_if_grown(&tree);
        let reconfig =
            forward.writes.iter().next().filter(|(_, write)| write.op == Op::Write(OpCode::Reconfig));
        let Some((client, write)) = reconfig else { return self.prepare(&tree, &forward, now) };
        let (batch, source) = (forward.batch, write.source(client));
        match (self.check_reconfig(&tree, batch, client, write, now), verdict) {
            (Ok(members), None) => {
                self.shared.send(ToSync::Vet { term: self.term, members });
                self.parked = Some(Parked { member, batches: [forward].into() });
            }
            (Ok(members), Some(true)) => {
                self.propose_members(
                    &tree,
                    batch,
                    source,
                    Membership { version: self.zxid + 1, ..members },
                    now,
                );
            }
            (outcome, _) => {
                self.begin_batch(batch, 0, now);
                self.record(source, &Txn::Refused(outcome.err().unwrap_or(NewConfigNoQuorum)));
            }
        }
    }

    fn prepare(&mut self, tree: &Tree, forward: &Forward, now: Now) {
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

    fn check_session(&self, owner: Owner, client: &Client) -> Result<(), ErrorCode> {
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
        let (source, request) =
            (write.source(client), Request::decode(opcode, &mut Reader::new(write.body))?);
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
        let failure = parts.iter_mut().zip(0..).find_map(|(part, index)| {
            if let Request::Create(create) = part {
                align_opcode_with_flags(create);
            }
            let outcome = checker.check(part, |change| {
                note_ephemeral(sessions, change, zxid, tree);
                change.encode(&mut changes);
            });
            outcome.err().map(|code| (index, code))
        });
        overlay.end_multi(failure.is_none());
        let refusal =
            |(failed_part, code)| Txn::MultiRefused { parts: parts.len() as u32, failed_part, code };
        self.record(source, &failure.map_or(Txn::Multi(Changes(&changes)), refusal));
    }

    fn check_reconfig(
        &mut self,
        tree: &Tree,
        batch: Batch,
        client: &Client,
        write: Pending,
        now: Now,
    ) -> Result<Membership, ErrorCode> {
        let Request::Reconfig(request) = Request::decode(OpCode::Reconfig, &mut Reader::new(write.body))?
        else {
            return Err(MarshallingError);
        };
        self.check_session(Owner { boot: batch.boot, connection: client.connection.0 }, client)?;
        let current = self.shared.membership.lock().clone();
        let is_settled = self.parked.is_none() && self.reconfig_zxid <= tree.zxid();
        let Self { shared, overlay, zxid, .. } = self;
        let checker =
            Checker { config: &shared.config, tree, overlay, client, zxid: *zxid, time_ms: now.wall_ms };
        checker.reconfig(&request, is_settled.then_some(&current))
    }

    fn propose_members(&mut self, tree: &Tree, batch: Batch, source: Source, members: Membership, now: Now) {
        let config = members.to_string();
        self.propose_entry(None);
        self.begin_batch(batch, 0, now);
        self.record(source, &Txn::Reconfig { config: &config });
        let node = self.overlay.get(tree, path::CONFIG);
        let node = node.map(|node| NodeState { version: -1, data_len: config.len(), ..node });
        self.overlay.set(path::CONFIG, self.zxid, node);
        self.reconfig_zxid = self.zxid;
        self.propose_entry(Some(members));
    }

    fn close_session(&mut self, tree: &Tree, source: Source) -> Option<()> {
        let session = self.sessions.remove(source.session)?;
        self.record(source, &Txn::CloseSession);
        let new_paths = session.new_ephemerals.into_iter().map(|(_, path)| path);
        self.overlay.close_session(tree, source.session, new_paths, self.zxid);
        Some(())
    }

    fn expire_sessions(&mut self, tree: &Tree, now: Now) {
        self.sessions.advance_clock(now.instant);
        while let Some(session) = self.sessions.pop_overdue() {
            info!("session {session:#x} expired");
            self.shared.metrics.stale_sessions_expired.add(1);
            self.begin_batch(Batch::default(), 0, now);
            self.close_session(tree, Source { session, ..Source::default() });
        }
    }

    fn reap(&mut self, tree: &Tree, now: Now) {
        for path in self.reaper.scan(&self.shared.config, tree, &self.overlay, now.instant, now.wall_ms) {
            self.begin_batch(Batch::default(), 0, now);
            self.record(Source::default(), &Txn::Change(Change::Delete { path: &path }));
            self.overlay.delete(tree, &path, self.zxid);
        }
    }

    fn begin_batch(&mut self, batch: Batch, expected_bytes: usize, now: Now) {
        let entry =
            self.entry.get_or_insert_with(|| EntryWriter::new(now.wall_ms, expected_bytes + RECORD_BYTES));
        entry.begin_batch(batch);
    }

    /// As in ZooKeeper, a refused write uses a zxid, while a sync or a handshake that opens nothing does not.
    fn record(&mut self, source: Source, txn: &Txn) {
        let is_free = matches!(txn, Txn::Sync { .. } | Txn::ResumeSession { .. })
            || matches!(txn, Txn::Refused(code) if *code == MarshallingError || source.number == 0);
        self.zxid += i64::from(!is_free);
        self.entry.as_mut().expect("a batch was begun").push(self.zxid, source, txn);
    }

    fn propose_entry(&mut self, members: Option<Membership>) {
        if let Some(entry) = self.entry.take().map(EntryWriter::finish) {
            let (metrics, bytes) = (&self.shared.metrics, entry.len() as u64);
            self.shared.send(ToSync::Propose(Proposal { term: self.term, entry, members }));
            metrics.proposal_bytes.lock().record(bytes, 1);
            metrics
                .proposal_count
                .add(self.zxid.abs_diff(std::mem::replace(&mut self.proposed_zxid, self.zxid)));
        }
    }
}

fn note_ephemeral(sessions: &mut Sessions, change: Change, zxid: i64, tree: &Tree) {
    if let Change::Create { path, kind: NodeKind::Ephemeral { session }, .. } = change {
        sessions.add_ephemeral(session, path, zxid, tree.zxid());
    }
}
