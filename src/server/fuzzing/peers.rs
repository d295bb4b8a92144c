//! Bytes on the peer port: a member's messages, and a stranger's.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use raft::eraftpb::{Entry, Message, MessageType};

use super::rig::{self, Pipe};
use crate::protocol::Put;
use crate::server::auth::Identities;
use crate::server::config::Config;
use crate::server::ensemble::{
    Asker, Charter, Formed, Forward, Founding, Links, Note, PeerMessage, Position, Presence, Rank, Round,
    State,
};
use crate::server::pipeline::{Client, ConnectionId, Op, Pending, Requests, ToSync};
use crate::server::stage::Mail;
use crate::storage::fuzzing::with_mode;
use crate::tree::Batch;

const MESSAGE: u8 = 0;
const STRANGER: u8 = 1;
const CHARTER: u8 = 2;

const MEMBERS: &str = "server.1=127.0.0.1:1:2;3\nserver.2=[::1]:4:5:observer;localhost:6\nversion=1f";

pub fn peers(input: &[u8]) {
    match input.split_first() {
        Some((&STRANGER, bytes)) => call_as_stranger(bytes),
        Some((&CHARTER, bytes)) => {
            drop((Charter::parse(&String::from_utf8_lossy(bytes)), Note::decode(bytes)))
        }
        Some((_, bytes)) => {
            if let Ok(message) = PeerMessage::decode(&Bytes::copy_from_slice(bytes)) {
                let written = Bytes::from(encoded(&message));
                let again =
                    PeerMessage::decode(&written).expect("a message does not survive its own encoding");
                assert_eq!(encoded(&again), written);
            }
        }
        None => {}
    }
}

fn encoded(message: &PeerMessage) -> Vec<u8> {
    let mut bytes = Vec::new();
    message.encode(&mut bytes);
    bytes
}

/// Nothing from a caller that has not been dialled back reaches a stage.
fn call_as_stranger(bytes: &[u8]) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join("myid"), "1").unwrap();
    let folder = home.path().to_string_lossy();
    let settings = [("dataDir", &*folder), ("server.1", "127.0.0.1:1:2;3"), ("server.2", "127.0.0.1:4:5;6")];
    let ((shared, mail), now, pipe) =
        (rig::shared(Config::from_pairs(settings).unwrap()), Instant::now(), Pipe::default());
    let mut links = Links::new(shared, rig::entropy(), now);
    pipe.0.lock().input.extend(bytes);
    links.accept(pipe.clone(), now);
    while let Some(key) = pipe.ready() {
        links.handle_readable(key, now);
    }
    links.end_turn(now);
    assert!(
        mail.try_iter().all(|mail| matches!(mail, Mail::Sync(ToSync::LinkBroke(_)))),
        "a stranger was heard"
    );
}

pub fn peer_seeds() -> Vec<Vec<u8>> {
    let (round, rank) = (Round { member: 1, boot: 1, asker: Asker::Final, number: 1 }, Rank::default());
    let (founding, quorums) = (Founding { rank, by_majority: true }, [vec![1], vec![2]]);
    let last = Position::FOUNDING;
    let formed = Formed {
        ensemble_id: 1,
        founding,
        term: 1,
        last,
        quorums,
        addresses: Default::default(),
        is_leader: true,
        may_lead: true,
    };
    let presence = Presence { list: MEMBERS.parse().unwrap(), incarnation: 1, state: State::Formed(formed) };
    let entries = vec![Entry { term: 1, data: "data".into(), ..Entry::default() }].into();
    let client = Arc::new(Client {
        connection: ConnectionId::new(0, 0, 0),
        session: 1,
        timeout_ms: 1,
        is_local: false,
        identities: Identities::new([127, 0, 0, 1].into()),
        flow: Arc::default(),
    });
    let writes =
        Requests::from_iter([(&client, Pending { number: 1, xid: 1, op: Op::OpenSession, body: b"body" })]);
    let batch = Batch { boot: 1, sequence: 1 };
    let messages = [
        PeerMessage::Presence(Box::new(presence)),
        PeerMessage::Raft(Box::new(Message {
            msg_type: MessageType::MsgAppend,
            term: 1,
            entries,
            ..Message::default()
        })),
        PeerMessage::Forward(Forward { term: 1, batch, oldest_unapplied: 1, writes: Arc::new(writes) }),
        PeerMessage::Confirm(round, vec![1]),
        PeerMessage::Chunk { transfer: 1, bytes: "bytes".into() },
    ];
    let mut hello = Vec::new();
    hello.put_bytes(
        &[&b"\x01ROOKPEER\0\0\0\x01"[..], &2_u64.to_be_bytes(), &1_u64.to_be_bytes(), &[0; 16]].concat(),
    );
    hello.put_bytes(&encoded(&PeerMessage::Busy));
    let charter = Charter { members: MEMBERS.parse().unwrap(), founding }.to_text();
    let others = [with_mode(STRANGER, &hello), with_mode(CHARTER, charter.as_bytes())];
    messages.iter().map(|message| with_mode(MESSAGE, &encoded(message))).chain(others).collect()
}
