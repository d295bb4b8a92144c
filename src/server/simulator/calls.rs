//! What clients ask for, and what the ledger says that they must hear.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::ledger::{Key, Ledger, Node, Op, PATHS};
use crate::protocol::{
    ANY_VERSION, Create, EncodedAcl, ErrorCode, Notification, OpCode, Reader, Reconfig, ReplyHeader, Request,
    SetWatches, Stat,
};

/// A session's data watches, each with the zxid at which it was set.
pub type Watches = BTreeMap<Key, i64>;

pub fn draw(rng: &mut Rng, ledger: &Ledger, last_zxid: i64) -> Op {
    let key = rng.usize(..PATHS.len());
    match rng.u8(..100) {
        0..15 => Op::Create { key, is_ephemeral: rng.bool() },
        15..20 => Op::Delete(key),
        20..35 => Op::Set { key, version: ANY_VERSION },
        35..50 => Op::Set { key, version: ledger.node_at(key, last_zxid).map_or(0, |node| node.version) },
        50..57 => Op::SetBoth(key, rng.usize(..PATHS.len())),
        57..62 => Op::Sync,
        62 if rng.bool() => Op::Close,
        _ => Op::Get { key, watch: rng.bool() },
    }
}

pub fn request<'a>(op: &'a Op, value: &'a [u8]) -> Request<'a> {
    let (path, data) = (|key: Key| PATHS[key].into(), Some(value));
    let set = |key, version| Request::SetData { path: path(key), data, version };
    match *op {
        Op::Create { key, is_ephemeral } => Request::Create(Create {
            opcode: OpCode::Create,
            path: path(key),
            data,
            acl: EncodedAcl::OPEN,
            flags: is_ephemeral.into(),
            ttl_ms: -1,
        }),
        Op::Delete(key) => Request::Delete { path: path(key), version: ANY_VERSION },
        Op::Set { key, version } => set(key, version),
        Op::SetBoth(one, other) => Request::Multi(vec![set(one, ANY_VERSION), set(other, ANY_VERSION)]),
        Op::Sync => Request::Sync { path: "/".into() },
        Op::Reconfig(ref members) => Request::Reconfig(Box::new(Reconfig {
            new_members: Some(members.into()),
            version: -1,
            ..Reconfig::default()
        })),
        Op::Close => Request::CloseSession,
        Op::Get { key, watch } => Request::GetData { path: path(key), watch },
    }
}

pub fn set_watches(watches: &Watches, relative_zxid: i64) -> Request<'static> {
    let data = watches.keys().map(|&key| PATHS[key].into()).collect();
    Request::SetWatches(Box::new(SetWatches { relative_zxid, data, ..SetWatches::default() }))
}

pub fn node_of(data: &[u8], stat: Stat) -> Node {
    Node {
        value: i32::from_be_bytes(data.try_into().unwrap()),
        version: stat.version,
        owner: stat.ephemeral_owner,
    }
}

/// Says whether it acknowledges a write. With `is_current`, a read must show all that any client had seen.
pub fn check_reply(
    watches: &mut Watches,
    ledger: &Ledger,
    header: ReplyHeader,
    body: &mut Reader,
    is_current: bool,
) -> bool {
    let (ReplyHeader { xid, zxid, .. }, error) = (header, ErrorCode::from_wire(header.error));
    let call = ledger.call(xid);
    match (&call.op, error) {
        (_, Some(ErrorCode::Throttled | ErrorCode::NotReadOnly)) => {
            assert_eq!(call.outcome, None, "call {xid} was turned away, and applied");
        }
        (&Op::Get { key, watch }, _) => {
            let node = error.is_none().then(|| node_of(body.bytes().unwrap(), Stat::decode(body).unwrap()));
            assert_eq!(node, ledger.node_at(key, zxid), "call {xid} read what was not there at zxid {zxid}");
            assert!(!is_current || zxid >= call.seen_before, "call {xid} was a stale read");
            if watch && node.is_some() {
                watches.entry(key).or_insert(zxid);
            }
        }
        // A local session ends without the log.
        (Op::Close, None) if call.outcome.is_none() && !ledger.sessions.contains_key(&call.session) => {}
        _ => {
            assert_eq!(
                Some((zxid, error)),
                call.outcome,
                "the reply to call {xid} is not what was committed"
            );
            return true;
        }
    }
    false
}

/// An event that was missed between two connections has no zxid.
pub fn check_event(watches: &mut Watches, ledger: &Ledger, zxid: i64, body: &mut Reader) {
    let path = Notification::decode(body).unwrap().path;
    let key = PATHS.iter().position(|known| *known == path).unwrap();
    let since =
        watches.remove(&key).unwrap_or_else(|| panic!("an event came for {path}, which is not watched"));
    let change = ledger.first_change_after(key, since);
    assert!(
        change.is_some_and(|change| [change, -1].contains(&zxid)),
        "the event for {path} is not its next change"
    );
    check_no_event_is_missing(watches, ledger, zxid - 1);
}

pub fn check_no_event_is_missing(watches: &Watches, ledger: &Ledger, zxid: i64) {
    for (&key, &since) in watches {
        let is_missed = ledger.first_change_after(key, since).is_some_and(|change| change <= zxid);
        assert!(!is_missed, "zxid {zxid} was shown before the event for {}", PATHS[key]);
    }
}
