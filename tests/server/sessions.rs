//! Handshakes, and the life of a session.

use std::thread;
use std::time::{Duration, Instant};

use crate::support::request::*;
use crate::support::server::standalone;
use crate::support::wire::{CHANGED, DELETED, Hello};
use crate::support::{eventually, throughout};

#[test]
fn each_length_of_handshake_is_answered_in_kind() {
    let server = standalone("");
    for (asked, answered) in [(None, None), (Some(false), Some(false)), (Some(true), Some(false))] {
        let mut wire = server.greet(Hello { read_only: asked, ..Hello::default() }).unwrap();
        assert_eq!((wire.hello.read_only, wire.hello.password.len()), (answered, 16));
        assert!(wire.has("/"));
    }
}

#[test]
fn the_timeout_is_kept_between_two_and_twenty_ticks() {
    let server = standalone("maxSessionTimeout=-1");
    let granted =
        [-5, 1, 4321, i32::MAX].map(|ms| server.greet(Hello::lasting(ms)).unwrap().hello.timeout_ms);
    assert_eq!(granted, [1000, 1000, 4321, 10_000]);
}

#[test]
fn a_silent_session_expires_on_time_and_cannot_be_resumed() {
    let server = standalone("");
    let (mut watcher, mut silent) = (server.connect(), server.greet(Hello::lasting(2000)).unwrap());
    let last_word = Instant::now();
    silent.ok(ephemeral("/lock"));
    watcher.ok(exists("/lock", true));
    eventually("the expiry", || !watcher.has("/lock"));
    let waited = last_word.elapsed();
    assert!((2000..4000).contains(&waited.as_millis()), "it expired after {waited:?}");
    assert_eq!(watcher.heard(), [(DELETED, "/lock".into())]);
    assert!(silent.is_closed());
    server.await_log(&format!("session {:#x} expired", silent.hello.session));
    assert_eq!(server.metric("stale_sessions_expired"), 1);

    let mut late = server.greet(silent.hello).unwrap();
    assert_eq!((late.hello.timeout_ms, late.hello.session), (0, 0));
    assert!(late.is_closed());
}

#[test]
fn pings_keep_a_session_and_a_frozen_server_blames_nobody() {
    let server = standalone("");
    let mut wire = server.greet(Hello::lasting(1500)).unwrap();
    wire.ok(ephemeral("/lock"));
    throughout(Duration::from_secs(2), || drop(wire.ok(ping())));
    server.freeze();
    wire.send([ping()]);
    thread::sleep(Duration::from_secs(2));
    server.thaw();
    throughout(Duration::from_millis(200), || assert!(server.connect().has("/lock")));
    assert_eq!(server.metric("stale_sessions_expired"), 0);
}

#[test]
fn resuming_a_session_closes_its_old_connection() {
    let server = standalone("");
    let mut old = server.connect();
    old.ok(ephemeral("/lock"));
    let mut new = server.greet(old.hello.clone()).unwrap();
    assert_eq!(new.hello, old.hello);
    old.send([create("/too-late", "")]);
    assert!(old.is_closed());
    server.await_log("its session moved to another connection");
    assert_eq!(new.stat("/lock").unwrap().owner, old.hello.session);
    assert!(!new.has("/too-late"));
    new.ok(close_session());
    assert!(new.is_closed() && !server.connect().has("/lock"));
}

#[test]
fn a_wrong_password_disturbs_nobody() {
    let server = standalone("");
    let mut owner = server.connect();
    owner.all_ok([ephemeral("/lock"), get("/lock", true)]);
    for password in [vec![0; 16], Vec::new(), owner.hello.password[..15].to_vec()] {
        let mut mistaken = server.greet(Hello { password, ..owner.hello.clone() }).unwrap();
        assert_eq!((mistaken.hello.timeout_ms, &mistaken.hello.password[..]), (0, &[0; 16][..]));
        assert!(mistaken.is_closed());
    }
    owner.ok(set("/lock", ""));
    assert_eq!(owner.heard(), [(CHANGED, "/lock".into())]);
}

#[test]
fn a_client_that_has_seen_a_later_zxid_is_turned_away() {
    let server = standalone("");
    assert!(server.greet(Hello { last_zxid: 1 << 40, ..Hello::default() }).is_none());
    server.await_log("the client has seen a later zxid than this server has");
}

#[test]
fn sessions_survive_a_kill_and_those_not_resumed_expire() {
    let mut server = standalone("");
    let (mut kept, mut dropped) = (server.connect(), server.greet(Hello::lasting(1500)).unwrap());
    dropped.ok(ephemeral("/dropped"));
    kept.ok(ephemeral("/kept"));
    server.start();
    let mut resumed = server.greet(kept.hello.clone()).unwrap();
    assert_eq!(resumed.hello, kept.hello);
    eventually("the other session to expire", || !resumed.has("/dropped"));
    assert_eq!(resumed.stat("/kept").unwrap().owner, kept.hello.session);
}

#[test]
fn a_resume_whose_client_has_given_up_takes_the_session_from_nobody() {
    let server = standalone("");
    let mut live = server.connect();
    let watches = restore_data_watches(0, &vec!["/watched".into(); 3000]);
    for (round, behind) in [vec![], vec![digest_auth("ann:secret"), watches]].into_iter().enumerate() {
        server.resume_and_hang_up_while_frozen(live.hello.clone(), behind);
        eventually("the close", || server.log().matches("disconnected: the client hung up").count() > round);
        // A later handshake is ordered behind the stale one.
        server.connect().ok(close_session());
        live.ok(set("/", "still mine"));
    }
}

#[test]
fn a_client_may_resume_close_its_session_and_hang_up_without_waiting() {
    let server = standalone("");
    let (mut owner, mut other) = (server.greet(Hello::lasting(10_000)).unwrap(), server.connect());
    owner.ok(ephemeral("/lock"));
    server.resume_and_hang_up_while_frozen(owner.hello.clone(), [digest_auth("ann:secret"), close_session()]);
    eventually("the session to end", || !other.has("/lock"));
    assert_eq!(server.metric("stale_sessions_expired"), 0);
}
