//! What members say to each other, and its bytes. Decoding refuses all that could make Raft panic.

use std::sync::Arc;

use bytes::Bytes;
use protobuf::ProtobufEnum;
use raft::eraftpb::{Entry, EntryType, Message, MessageType};

use super::{Asker, Presence, Round, TreeDigest};
use crate::protocol::{Malformed, Put, Reader};
use crate::server::pipeline::Requests;
use crate::tree::Batch;

/// One batch of a member's writes, on its way to the leader.
pub struct Forward {
    /// The member has applied all from before this term. Only this term's leader may take the batch.
    pub term: u64,
    pub batch: Batch,
    /// The sequence number of its first batch that it has not seen applied.
    pub oldest_unapplied: u64,
    pub writes: Arc<Requests>,
}

pub enum PeerMessage {
    Presence(Box<Presence>),
    /// Its sender and recipient are those of the link.
    Raft(Box<Message>),
    Forward(Forward),
    Confirm(Round, Vec<i64>),
    Confirmed {
        round: Round,
        index: u64,
    },
    /// The sender is alive, but in a slow flush.
    Busy,
    /// The leader's log begins here, which is too late for the recipient.
    TooFarBehind {
        first_index: u64,
    },
    /// Asks for the newest snapshot.
    Pull {
        transfer: u64,
    },
    /// An empty one ends the snapshot.
    Chunk {
        transfer: u64,
        bytes: Bytes,
    },
    ChunkTaken {
        transfer: u64,
    },
    Digest(TreeDigest),
}

/// Tags below this belong to the link itself.
const PRESENCE: u8 = 16;
const RAFT: u8 = 17;
const FORWARD: u8 = 18;
const CONFIRM: u8 = 19;
const CONFIRMED: u8 = 20;
const BUSY: u8 = 21;
const TOO_FAR_BEHIND: u8 = 22;
const PULL: u8 = 23;
const CHUNK: u8 = 24;
const CHUNK_TAKEN: u8 = 25;
const DIGEST: u8 = 26;

impl PeerMessage {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let mut begin = |tag, numbers: &[u64]| {
            out.put_u8(tag);
            for &number in numbers {
                out.put_u64(number);
            }
        };
        match self {
            Self::Presence(presence) => {
                begin(PRESENCE, &[]);
                presence.encode(out);
            }
            Self::Raft(message) => {
                let Message { term, log_term, index, commit, commit_term, reject_hint, .. } = **message;
                begin(RAFT, &[term, log_term, index, commit, commit_term, reject_hint]);
                encode_raft_rest(message, out);
            }
            Self::Forward(Forward { term, batch, oldest_unapplied, writes }) => {
                begin(FORWARD, &[*term, batch.boot, batch.sequence, *oldest_unapplied]);
                writes.encode_writes(out);
            }
            Self::Confirm(round, sessions) => {
                begin(CONFIRM, &round.to_numbers());
                out.put_list(sessions, |out, &session| out.put_i64(session));
            }
            Self::Confirmed { round, index } => {
                begin(CONFIRMED, &round.to_numbers());
                out.put_u64(*index);
            }
            Self::Busy => begin(BUSY, &[]),
            Self::TooFarBehind { first_index } => begin(TOO_FAR_BEHIND, &[*first_index]),
            Self::Pull { transfer } => begin(PULL, &[*transfer]),
            Self::Chunk { transfer, bytes } => {
                begin(CHUNK, &[*transfer]);
                out.put_bytes(bytes);
            }
            Self::ChunkTaken { transfer } => begin(CHUNK_TAKEN, &[*transfer]),
            Self::Digest(TreeDigest { index, digest }) => begin(DIGEST, &[*index, *digest]),
        }
    }

    /// Entries and chunks share the frame's memory.
    pub fn decode(frame: &Bytes) -> Result<Self, Malformed> {
        let reader = &mut Reader::new(frame);
        Ok(match reader.u8()? {
            PRESENCE => Self::Presence(Box::new(Presence::decode(reader)?)),
            RAFT => Self::Raft(Box::new(decode_raft(frame, reader)?)),
            FORWARD => Self::Forward(Forward {
                term: reader.u64()?,
                batch: Batch { boot: reader.u64()?, sequence: counter(reader)? },
                oldest_unapplied: counter(reader)?,
                writes: Arc::new(Requests::decode_writes(reader)?),
            }),
            CONFIRM => Self::Confirm(Round::decode(reader)?, reader.list(Reader::i64)?),
            CONFIRMED => Self::Confirmed { round: Round::decode(reader)?, index: reader.u64()? },
            BUSY => Self::Busy,
            TOO_FAR_BEHIND => Self::TooFarBehind { first_index: reader.u64()? },
            PULL => Self::Pull { transfer: reader.u64()? },
            CHUNK => Self::Chunk { transfer: reader.u64()?, bytes: frame.slice_ref(reader.bytes()?) },
            CHUNK_TAKEN => Self::ChunkTaken { transfer: reader.u64()? },
            DIGEST => Self::Digest(TreeDigest { index: reader.u64()?, digest: reader.u64()? }),
            _ => return Err(Malformed),
        })
    }
}

impl Round {
    fn to_numbers(self) -> [u64; 4] {
        let asker = if let Asker::Loop(index) = self.asker { index.into() } else { u64::MAX };
        [self.member, self.boot, asker, self.number]
    }

    fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let (member, boot) = (reader.u64()?, reader.u64()?);
        let asker = u8::try_from(reader.u64()?).map_or(Asker::Final, Asker::Loop);
        Ok(Self { member, boot, asker, number: reader.u64()? })
    }
}

/// A number that can be counted on from without overflow.
fn counter(reader: &mut Reader) -> Result<u64, Malformed> {
    u64::try_from(reader.i64()?).or(Err(Malformed))
}

fn encode_raft_rest(message: &Message, out: &mut Vec<u8>) {
    out.put_i32(message.msg_type.value());
    out.put_bool(message.reject);
    out.put_bytes(&message.context);
    out.put_list(message.entries.as_slice(), |out, entry| {
        out.put_u64(entry.term);
        out.put_bool(entry.entry_type == EntryType::EntryConfChangeV2);
        out.put_bytes(&entry.data);
        out.put_bytes(&entry.context);
    });
}

fn decode_raft(frame: &Bytes, reader: &mut Reader) -> Result<Message, Malformed> {
    use MessageType::*;
    let mut message = Message {
        term: counter(reader)?,
        log_term: counter(reader)?,
        index: counter(reader)?,
        commit: counter(reader)?,
        commit_term: counter(reader)?,
        reject_hint: counter(reader)?,
        msg_type: MessageType::from_i32(reader.i32()?).ok_or(Malformed)?,
        reject: reader.bool()?,
        context: frame.slice_ref(reader.bytes()?),
        ..Message::default()
    };
    let mut index = message.index;
    let entries = reader.list(|reader| {
        index += 1;
        let term = counter(reader)?;
        if !(1..=message.term).contains(&term) {
            return Err(Malformed);
        }
        let entry_type = if reader.bool()? { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal };
        let (data, context) = (frame.slice_ref(reader.bytes()?), frame.slice_ref(reader.bytes()?));
        Ok(Entry { index, term, entry_type, data, context, ..Entry::default() })
    })?;
    message.entries = entries.into();
    // Proposals, snapshots, reads and transfers each have a way of their own, or stay on one member.
    let is_allowed = matches!(
        message.msg_type,
        MsgAppend
            | MsgAppendResponse
            | MsgHeartbeat
            | MsgHeartbeatResponse
            | MsgTimeoutNow
            | MsgRequestVote
            | MsgRequestVoteResponse
            | MsgRequestPreVote
            | MsgRequestPreVoteResponse
    );
    // Raft takes a term of 0 for a message from its own host.
    if is_allowed && message.term > 0 { Ok(message) } else { Err(Malformed) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decodes(msg_type: MessageType, term: u64) -> bool {
        let mut frame = Vec::new();
        PeerMessage::Raft(Box::new(Message { msg_type, term, ..Message::default() })).encode(&mut frame);
        PeerMessage::decode(&frame.into()).is_ok()
    }

    #[test]
    fn what_would_bypass_prep_or_make_raft_panic_is_refused() {
        use MessageType::*;
        assert!(decodes(MsgAppend, 1) && !decodes(MsgAppend, 0));
        for kind in [MsgPropose, MsgReadIndex, MsgTransferLeader, MsgSnapshot, MsgHup, MsgCheckQuorum] {
            assert!(!decodes(kind, 1), "{kind:?}");
        }
    }
}
