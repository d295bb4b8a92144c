//! What needs several servers: failing over, reconfiguration and read-only mode.

use rookery::client::State::{Connected, Disconnected, ReadOnly};
use rookery::client::{CreateOptions, ErrorCode, EventType, MemberChange, Watcher, digest_id};

use crate::shared::ensemble::Ensemble;
use crate::shared::server::{Kind, Server};
use crate::support::{create, eventually, next, options, reporting, take};

fn ensemble_of(size: usize, configure: impl Fn(Server) -> Server) -> Ensemble {
    Ensemble::of((0..size).map(|_| configure(Server::new(Kind::ZooKeeper))))
}

#[test]
#[ignore = "needs Apache ZooKeeper"]
fn members_are_changed_and_a_session_moves_among_them() {
    let settings = format!(
        "reconfigEnabled=true\nDigestAuthenticationProvider.superDigest={}",
        digest_id(b"super:secret")
    );
    let mut ensemble = ensemble_of(3, |member| member.with(&settings));
    ensemble.iter_mut().for_each(Server::spawn);
    ensemble.iter().for_each(Server::await_serving);
    let admin = options().auth("digest", "super:secret").connect(&ensemble[0].address()).unwrap();
    let voters =
        |(config, _): (Vec<u8>, _)| String::from_utf8(config).unwrap().matches("participant").count();

    let (watcher, events) = Watcher::channel();
    assert_eq!(admin.config().watch(&watcher).wait().map(voters), Ok(3));
    let observer = ensemble.line(2).replace("participant", "observer");
    let demote = MemberChange::Incremental { joining: &observer, leaving: "" };
    assert_eq!(admin.reconfig(demote, Some(1)).wait(), Err(ErrorCode::BadVersion.into()));
    // A change that moves the leader closes connections, perhaps before its reply.
    eventually("the demotion", || admin.reconfig(demote, None).wait().map(voters) == Ok(2));
    assert_eq!(next(&events).kind, EventType::NodeDataChanged);
    let all = ensemble.lines(0..3).join(",");
    eventually("the promotion", || {
        admin.reconfig(MemberChange::Replace(&all), None).wait().map(voters) == Ok(3)
    });
    ensemble.iter().for_each(Server::await_serving);

    let client = options().connect(&ensemble.hosts()).unwrap();
    let claim = || client.create("/mine", "", &CreateOptions::EPHEMERAL).wait();
    eventually("the ensemble to settle", || claim() == Err(ErrorCode::NodeExists.into()));
    let first = client.server().unwrap().to_string();
    ensemble.iter_mut().find(|member| member.address() == first).unwrap().kill();
    eventually("the move", || {
        client.get("/mine").wait().is_ok_and(|(_, stat)| stat.ephemeral_owner == client.session_id())
    });
    assert_ne!(client.server().unwrap().to_string(), first);
}

#[test]
#[ignore = "needs Apache ZooKeeper"]
fn a_read_only_client_moves_on_when_there_is_a_quorum() {
    let mut ensemble = ensemble_of(2, |member| {
        member.with("localSessionsEnabled=true").with_flag("readonlymode.enabled=true")
    });
    ensemble[0].start();
    let (options, states) = reporting(options().read_only(true));
    let client = options.connect(&ensemble.hosts()).unwrap();
    let (watcher, events) = Watcher::channel();
    assert_eq!(client.exists("/a").watch(&watcher).wait(), Ok(None));
    assert_eq!(client.set("/", "", None).wait(), Err(ErrorCode::NotReadOnly.into()));

    ensemble[1].start();
    assert_eq!(take(&states), [ReadOnly, Disconnected]);
    eventually("a quorum", || client.state() == Connected);
    create(&client, "/a");
    assert_eq!(next(&events).kind, EventType::NodeCreated);
}

#[test]
#[ignore = "needs Apache ZooKeeper"]
fn a_read_only_client_looks_for_a_server_that_takes_writes() {
    let mut cut_off = ensemble_of(2, |member| {
        member.with("localSessionsEnabled=true").with_flag("readonlymode.enabled=true")
    });
    let mut writable = Server::new(Kind::chosen());
    cut_off[0].start();
    let (options, states) = reporting(options().read_only(true));
    let client = options.connect(&format!("{},{}", cut_off[0].address(), writable.address())).unwrap();
    writable.start();
    assert_eq!(take(&states), [ReadOnly, Disconnected, Connected]);
    assert_eq!(client.server().unwrap().to_string(), writable.address());
}
