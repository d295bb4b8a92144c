//! Changes of membership, each a Raft entry of its own: a client's reconfig, or a list from the members' files.

use std::collections::VecDeque;

use super::Leader;
use crate::protocol::ErrorCode::{self, *};
use crate::protocol::{OpCode, Reader, Request, path};
use crate::server::config::Membership;
use crate::server::ensemble::{Forward, MemberId};
use crate::server::pipeline::prep::checks::Checker;
use crate::server::pipeline::prep::pending::NodeState;
use crate::server::pipeline::{Client, Op, Pending, ToSync};
use crate::server::stage::Now;
use crate::tree::{Batch, Hint, Owner, Source, Tree, Txn};

/// A valid reconfig waits here while Sync vets the new members, and its member's later batches behind it.
pub(super) struct Parked {
    member: MemberId,
    batches: VecDeque<Forward>,
}

impl Leader {
    pub fn vetted(&mut self, has_quorum: bool, now: Now) {
        let Some(Parked { member, batches }) = self.parked.take() else { return };
        let mut verdict = Some(has_quorum);
        for forward in batches {
            self.prepare_or_park(member, forward, verdict.take(), now);
        }
    }

    /// A client's reconfig that is being vetted comes first.
    pub fn adopt(&mut self, members: Membership, now: Now) {
        if self.parked.is_some() {
            return;
        }
        let shared = self.shared.clone();
        self.propose_members(&shared.tree.read(), Batch::default(), Source::default(), members, now);
    }

    /// `verdict` is set for a reconfig that has been vetted: whether its members have a quorum.
    pub(super) fn prepare_or_park(
        &mut self,
        member: MemberId,
        forward: Forward,
        verdict: Option<bool>,
        now: Now,
    ) {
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
                let members = Membership { version: self.zxid + 1, ..members };
                self.propose_members(&tree, batch, source, members, now);
            }
            (outcome, _) => {
                self.begin_batch(batch, 0, now);
                self.record(source, &Txn::Refused(outcome.err().unwrap_or(NewConfigNoQuorum)));
            }
        }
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
        let checker = Checker {
            config: &shared.config,
            tree,
            hint: Hint::default(),
            overlay,
            client,
            zxid: *zxid,
            time_ms: now.wall_ms,
        };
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
}
