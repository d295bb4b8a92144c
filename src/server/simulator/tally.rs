//! Counts the faults and the ways of recovery that runs really reach, so that passing means something.

use std::collections::BTreeMap;
use std::fmt;

use raft::eraftpb::MessageType;

use crate::server::ensemble::{PeerMessage, ToLinks, ToTransfers};
use crate::server::metrics::Metrics;
use crate::server::pipeline::sync::{ToChores, ToSnapshots};
use crate::server::pipeline::{CloseReason, ToPrep, ToSync};
use crate::server::stage::Mail;

#[derive(Default)]
pub struct Tally(BTreeMap<&'static str, u64>);

impl Tally {
    pub fn add(&mut self, what: &'static str) {
        *self.0.entry(what).or_default() += 1;
    }

    pub fn extend(&mut self, what: Option<&'static str>) {
        what.into_iter().for_each(|what| self.add(what));
    }

    pub fn count(&self, what: &str) -> u64 {
        self.0.get(what).copied().unwrap_or(0)
    }

    /// Counts each thing once, however often the run reached it.
    pub fn add_run(&mut self, run: &Self) {
        run.0.keys().for_each(|what| self.add(what));
    }

    pub fn take_metrics(&mut self, metrics: &Metrics) {
        assert_eq!(metrics.digest_mismatches_count.get(), 0, "members have reported different trees");
        self.extend((metrics.throttled_ops.get() > 0).then_some("request throttled"));
        self.extend((metrics.snapshot_error_count.get() > 0).then_some("snapshot failed"));
        for reason in metrics.disconnects.lock().keys() {
            self.extend(match reason {
                CloseReason::Unconfirmed => Some("client warned of expiry"),
                CloseReason::SessionMoved => Some("former connection closed"),
                CloseReason::SnapshotInstalled => Some("client closed for a snapshot"),
                CloseReason::ClientAhead => Some("client ahead of its member"),
                CloseReason::StaleRequest => Some("stale request dropped"),
                _ => None,
            });
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>8}  {what}"))
    }
}

/// The way of recovery that this mail shows.
pub fn path_of(mail: &Mail) -> Option<&'static str> {
    Some(match mail {
        Mail::Transfers(ToTransfers::Serve { .. }) => "snapshot sent",
        Mail::Sync(ToSync::Received(outcome)) if outcome.is_err() => "snapshot transfer failed",
        Mail::Sync(ToSync::Propose(proposal)) if proposal.members.is_some() => "change of members proposed",
        Mail::Sync(ToSync::LinkBroke(_)) => "link lost",
        Mail::Prep(ToPrep::Vetted { has_quorum: false, .. }) => "reconfig refused for want of a quorum",
        Mail::Chores(ToChores::Fetch { .. }) => "old entries read from disk",
        Mail::Snapshots(ToSnapshots::Purge(_)) => "files purged",
        Mail::Sync(ToSync::Peer(_, PeerMessage::Busy)) => "slow flush excused",
        Mail::Links(ToLinks::Send(_, message)) => match message {
            PeerMessage::TooFarBehind { .. } => "member too far behind for the log",
            PeerMessage::Raft(message) => match message.msg_type {
                MessageType::MsgTimeoutNow => "leadership handed over",
                MessageType::MsgAppendResponse if message.reject => "append rejected",
                MessageType::MsgRequestVoteResponse if message.reject => "vote refused",
                _ => return None,
            },
            _ => return None,
        },
        _ => return None,
    })
}
