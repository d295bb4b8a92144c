//! Which stage gets each message from a proved member.

use super::Links;
use crate::server::ensemble::{MemberId, PeerMessage, ToTransfers};
use crate::server::pipeline::{ToFinal, ToPrep, ToSync};

impl<S> Links<S> {
    /// A member of another ensemble, or of none, can only say who it is and ask for a snapshot.
    pub(super) fn route(&mut self, from: MemberId, message: PeerMessage) {
        let Some(peer) = self.peers.get_mut(&from) else { return };
        let shared = &self.shared;
        match message {
            PeerMessage::Presence(ref presence) => {
                peer.ensemble_id = presence.formed().map(|formed| formed.ensemble_id);
                shared.send(ToSync::Peer(from, message));
            }
            PeerMessage::Pull { .. } => shared.send(ToSync::Peer(from, message)),
            PeerMessage::Chunk { transfer, bytes } => {
                shared.send(ToTransfers::Chunk { from, transfer, bytes })
            }
            PeerMessage::ChunkTaken { transfer } => {
                shared.send(ToTransfers::ChunkTaken { by: from, transfer })
            }
            _ if self.ensemble_id.is_none() || peer.ensemble_id != self.ensemble_id => {}
            PeerMessage::Forward(forward) => shared.send(ToPrep::Forwarded(from, forward)),
            PeerMessage::Confirm(round, sessions) => shared.send(ToPrep::Confirm(round, sessions)),
            PeerMessage::Confirmed { round, index } => round.deliver(shared, index),
            PeerMessage::Digest(digest) => shared.send(ToFinal::Digest(from, digest)),
            PeerMessage::Raft(_) | PeerMessage::Busy | PeerMessage::TooFarBehind { .. } => {
                shared.send(ToSync::Peer(from, message));
            }
        }
    }
}
