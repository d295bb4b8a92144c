//! Stopping, failing, recovering and purging, and what the log says of them.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::support::eventually;
use crate::support::request::*;
use crate::support::server::{Kind, Server, standalone};
use crate::support::wire::Wire;

#[test]
fn a_stop_answers_every_write_that_it_carries_out() {
    let mut server = standalone("");
    let mut wire = server.connect();
    wire.send((0..1000).map(|version| set_at("/", "", version)));
    assert_eq!(wire.reply().unwrap().error, 0);
    server.stop();
    let answered = 1 + wire.successes_until_closed();
    assert!(server.log().ends_with("stopped\n"));
    server.start();
    assert_eq!(server.greet(wire.hello).unwrap().stat("/").unwrap().version as usize, answered);
}

#[test]
fn a_client_that_does_not_read_cannot_hold_up_a_stop() {
    let mut server = standalone("");
    let mut wire = server.connect();
    wire.ok(set("/", vec![0; 1_000_000]));
    wire.send((0..200).map(|_| get("/", false)));
    wire.reply().unwrap();
    server.stop();
    server.await_log("some requests were still unanswered");
}

#[test]
fn a_log_that_cannot_be_written_ends_the_process_and_loses_nothing_acknowledged() {
    let mut server = standalone("");
    let mut wire = server.connect();
    server.process().limit_file_size(300_000);
    let mut write = |version| {
        wire.send([set_at("/", [0; 10_000], version)]);
        wire.reply().inspect(|reply| assert_eq!(reply.error, 0))
    };
    let acknowledged = (0..100).map_while(&mut write).count() as i32;
    assert_eq!(server.await_exit(), Some(1));
    server.await_log("the log cannot be written");
    server.start();
    assert_eq!(server.connect().stat("/").unwrap().version, acknowledged);
}

#[test]
fn a_damaged_log_is_refused_by_name_every_time() {
    let mut server = standalone("");
    let mut wire = server.connect();
    wire.ok(create("/a", "precious"));
    wire.ok(create("/b", ""));
    server.kill();
    let file = server.damage("log", "precious");
    server.refuses_to_start(&format!("{} is damaged", file.display()));
    server.refuses_to_start("docs/storage.md");
}

#[test]
fn a_folder_or_a_port_that_is_in_use_is_refused() {
    let server = standalone("");
    let mut intruder = Server::new(Kind::Rookery).with(&format!("dataDir={}", server.path("").display()));
    intruder.refuses_to_start("is in use by another server");
    let mut intruder = Server::new(Kind::Rookery).with(&format!("clientPort={}", server.port.number()));
    intruder.refuses_to_start("Address already in use");
    server.connect().ok(create("/a", ""));
}

#[test]
fn old_files_are_purged_down_to_the_snapshots_asked_for() {
    let mut server = standalone("snapSizeLimitInKb=2000");
    let (mut wire, mut writes) = (server.connect(), 0);
    while server.data_files("snapshot").len() < 7 || writes < 34 {
        wire.ok(set("/", vec![0; 1_000_000]));
        writes += 1;
    }
    server.stop();
    let (snapshots, first_segment) = (server.data_files("snapshot"), server.data_files("log").remove(0));
    let long_ago = SystemTime::now() - Duration::from_hours(8 * 24);
    snapshots.iter().for_each(|path| File::open(path).unwrap().set_modified(long_ago).unwrap());

    server.set("snapSizeLimitInKb=-1\nautopurge.purgeInterval=0");
    server.start();
    server.stop();
    assert_eq!(server.data_files("snapshot"), snapshots);

    server.set("autopurge.purgeInterval=1\nautopurge.snapRetainCount=4");
    server.start();
    eventually("the purge", || !first_segment.exists());
    assert_eq!(server.data_files("snapshot"), snapshots[snapshots.len() - 4..]);
    server.start();
    assert_eq!(server.connect().stat("/").unwrap().version, writes);
}

#[test]
fn a_damaged_snapshot_gives_way_to_the_one_before() {
    let mut server = standalone("snapCount=10");
    let (mut wire, mut writes) = (server.connect(), 0);
    wire.ok(create("/a", "precious"));
    while server.data_files("snapshot").len() < 2 {
        wire.ok(set("/", [0; 1000]));
        writes += 1;
    }
    server.stop();
    let newest = server.data_files("snapshot").pop().unwrap();
    fs::write(&newest, &fs::read(&newest).unwrap()[..100]).unwrap();
    server.start();
    let mut wire = server.connect();
    assert_eq!((wire.text("/a"), wire.stat("/").unwrap().version), ("precious".into(), writes));
    server.await_log(&newest.display().to_string());
}

#[test]
fn the_log_has_a_line_for_each_turn_of_events_and_none_for_requests() {
    let mut server = standalone("");
    let mut wire = server.connect();
    wire.ok(digest_auth("someone:hunter2"));
    wire.all_ok((0..200).flat_map(|_| [set("/", "private"), get("/", true)]));
    wire.ok(close_session());
    assert!(wire.is_closed());
    server.stop();
    server.start();
    server.await_log("loaded a snapshot of");
    server.await_log("serving as standalone, at zxid 0xca");

    let log = fs::read_to_string(server.path("log")).unwrap();
    let (session, peer) = (wire.hello.session, wire.socket().local_addr().unwrap());
    let mut lines = log.lines();
    for expected in [
        "INFO  starting 3.9".into(),
        "serving as standalone".into(),
        format!("session {session:#x} opened at {peer}, with a timeout of 120000 ms"),
        format!("session {session:#x} at {peer} disconnected: the client closed its session"),
        "stopping on a signal".into(),
        "stopped".into(),
    ] {
        assert!(lines.any(|line| line.contains(&expected)), "no {expected:?} in its place");
    }
    assert!(log.lines().count() < 25 && !log.contains("hunter2") && !log.contains("private"), "{log}");
}

#[test]
fn a_flood_of_bad_clients_takes_few_lines() {
    let server = standalone("");
    for _ in 0..100 {
        let mut wire = Wire::dial(&server.address());
        wire.write(b"GET / HTTP/1.1\r\n\r\n");
        assert!(wire.is_closed());
    }
    assert!((1..=30).contains(&server.log().matches("disconnected").count()));
}
