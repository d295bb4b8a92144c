//! Bytes from clients, through the poll loop's connections and every stage behind them.

use std::borrow::Cow;
use std::time::Duration;

use tempfile::TempDir;

use super::rig::{Pipe, Rig};
use crate::protocol::{
    Acl, ConnectRequest, Create, EncodedAcl, OpCode, Permissions, Request, SetWatches, WatchMode, WatcherType,
};
use crate::storage::fuzzing::{Pieces, exercise, with_mode};

/// Each piece begins with these flags. The lowest bit picks one of two connections.
const UNFRAMED: u8 = 2;
/// It replaces the connection with one that has had no handshake.
const RECONNECT: u8 = 4;
/// The next piece arrives before the server has a turn.
const PIPELINED: u8 = 8;
/// With all of these, four seconds pass.
const PAUSE: u8 = 0xf0;

pub fn clients(input: &[u8]) {
    serve(input);
}

/// The data folder of a server that has had every kind of request.
pub fn sample_data() -> TempDir {
    serve(&Pieces::join(requests().iter().map(piece)))
}

fn serve(input: &[u8]) -> TempDir {
    let home = TempDir::new().unwrap();
    let mut rig = Rig::start(home.path()).unwrap();
    let mut pipes = [open_session(&mut rig), open_session(&mut rig)];
    for (&flags, bytes) in Pieces::split(input).filter_map(<[u8]>::split_first) {
        let pipe = &mut pipes[usize::from(flags & 1)];
        if flags & RECONNECT > 0 {
            *pipe = rig.connect();
        } else if pipe.is_closed() {
            *pipe = open_session(&mut rig);
        }
        pipe.0.lock().input.extend(if flags & UNFRAMED > 0 { bytes.into() } else { framed(bytes) });
        if flags & PIPELINED == 0 {
            rig.settle(&pipes, Duration::from_millis(if flags >= PAUSE { 4000 } else { 1 })).unwrap();
        }
    }
    rig.settle(&pipes, Duration::ZERO).unwrap();
    // Whatever came before, the next client is served.
    open_session(&mut rig);
    exercise(&rig.shared.tree.read());
    home
}

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

fn handshake() -> Vec<u8> {
    let mut frame = Vec::new();
    ConnectRequest {
        last_zxid_seen: 0,
        timeout_ms: 6000,
        session: 0,
        password: &[0; 16],
        read_only: Some(false),
    }
    .encode(&mut frame);
    frame
}

fn open_session(rig: &mut Rig) -> Pipe {
    let pipes = [rig.connect()];
    pipes[0].0.lock().input.extend(framed(&handshake()));
    rig.settle(&pipes, Duration::ZERO).unwrap();
    let [pipe] = pipes;
    assert!(!pipe.is_closed() && !pipe.0.lock().output.is_empty(), "a sound handshake got no session");
    pipe
}

fn piece(request: &Request) -> Vec<u8> {
    let mut frame = Vec::new();
    request.encode(1, &mut frame);
    with_mode(0, &frame[4..])
}

pub fn client_seeds() -> Vec<Vec<u8>> {
    let pieces: Vec<_> = requests().iter().chain([&Request::CloseSession]).map(piece).collect();
    let mut seeds: Vec<_> = pieces.iter().map(|last| Pieces::join([&pieces[0], last])).collect();
    seeds.extend([Pieces::join(&pieces), with_mode(RECONNECT, &handshake())]);
    seeds.push(with_mode(RECONNECT | UNFRAMED, b"srvr"));
    seeds
}

fn requests() -> Vec<Request<'static>> {
    let entries = [("world", "anyone"), ("auth", ""), ("ip", "10.0.0.0/8"), ("digest", "a:b")];
    let list = Acl::encode_list(&entries.map(|(scheme, id)| Acl::new(Permissions::ALL, scheme, id)));
    let (acl, path) = (EncodedAcl(list.leak()), || Cow::from("/a"));
    let create = |opcode, path: &'static str, flags| {
        let (data, ttl_ms) =
            (Some(&b"count=5,bytes=-1"[..]), if opcode == OpCode::CreateTtl { 100 } else { -1 });
        Request::Create(Create { opcode, path: path.into(), data, acl: EncodedAcl::OPEN, flags, ttl_ms })
    };
    let set = || Request::SetData { path: path(), data: None, version: -1 };
    let get = || Request::GetData { path: path(), watch: true };
    let list = || Request::GetChildren { path: path(), watch: true, with_stat: true };
    let (data, recursive) = (vec![path()], vec![path()]);
    vec![
        create(OpCode::Create, "/a", 0),
        Request::AddWatch { path: path(), mode: WatchMode::PersistentRecursive },
        create(OpCode::Create, "/zookeeper/quota/a", 0),
        create(OpCode::Create, "/zookeeper/quota/a/zookeeper_limits", 0),
        create(OpCode::Create, "/zookeeper/quota/a/zookeeper_stats", 0),
        create(OpCode::Create2, "/a/e", 3),
        create(OpCode::CreateContainer, "/a/c", 4),
        create(OpCode::CreateTtl, "/a/t", 5),
        Request::Auth { scheme: "digest".into(), credentials: b"a:b" },
        Request::SetAcl { path: path(), acl, version: -1 },
        get(),
        list(),
        set(),
        Request::Multi(vec![
            Request::Check { path: path(), version: -1 },
            set(),
            create(OpCode::Create, "/b", 0),
        ]),
        Request::Delete { path: "/b".into(), version: -1 },
        Request::MultiRead(vec![
            get(),
            Request::GetChildren { path: path(), watch: false, with_stat: false },
        ]),
        Request::Exists { path: path(), watch: true },
        Request::GetAcl { path: path() },
        Request::GetAllChildrenNumber { path: path() },
        Request::GetEphemerals { prefix: path() },
        Request::SetWatches(Box::new(SetWatches { data, recursive, ..SetWatches::default() })),
        Request::CheckWatches { path: path(), kind: WatcherType::Any },
        Request::RemoveWatches { path: path(), kind: WatcherType::Any },
        Request::Sync { path: path() },
        Request::Reconfig(Box::default()),
        Request::WhoAmI,
        Request::Ping,
        Request::Sasl { token: b"" },
    ]
}
