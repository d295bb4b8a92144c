//! Losing members and leaders, and what clients see of it.

use std::io::ErrorKind;
use std::thread;
use std::time::Duration;

use crate::current_text;
use crate::support::ensemble::Ensemble;
use crate::support::request::*;
use crate::support::server::Server;
use crate::support::wire::{CHANGED, Hello, Wire};
use crate::support::{eventually, sized};

/// Each write names its version, so one that is lost, repeated or out of order fails.
fn a_leader_change_goes_unnoticed(remove: fn(&mut Server)) -> (Ensemble, usize) {
    let mut ensemble = Ensemble::new(3, "").started();
    let [leader, first, second] = ensemble.roles();
    let (mut writer, mut watcher) = (ensemble[first].connect(), ensemble[second].connect());
    writer.ok(ephemeral("/lock"));
    watcher.ok(watch_persistently("/lock"));
    let mut version = 0;
    let mut write_some = || {
        writer.all_ok((version..version + 20).map(|version| set_at("/lock", version.to_string(), version)));
        version += 20;
    };
    thread::scope(|scope| {
        write_some();
        let removal = scope.spawn(|| remove(&mut ensemble[leader]));
        while !removal.is_finished() {
            write_some();
        }
        write_some();
    });
    watcher.ok(sync());
    assert_eq!(watcher.stat("/lock").unwrap().version, version);
    assert_eq!(watcher.heard().iter().filter(|(kind, _)| *kind == CHANGED).count(), version as usize);
    (ensemble, leader)
}

#[test]
fn clients_of_the_others_do_not_notice_a_killed_leader() {
    let (mut ensemble, old) = a_leader_change_goes_unnoticed(Server::kill);
    ensemble[old].start();
    assert_eq!(current_text(&ensemble[old], "/lock"), current_text(&ensemble[(old + 1) % 3], "/lock"));
}

#[test]
fn clients_of_the_others_do_not_notice_a_frozen_leader_which_thaws_as_a_follower() {
    let (ensemble, old) = a_leader_change_goes_unnoticed(|leader| leader.freeze());
    ensemble[old].thaw();
    eventually("it to follow", || ensemble[old].mode().as_deref() == Some("follower"));
    assert_eq!(current_text(&ensemble[old], "/lock"), current_text(&ensemble[(old + 1) % 3], "/lock"));
}

#[test]
fn a_leader_hands_over_before_it_stops() {
    let (ensemble, old) = a_leader_change_goes_unnoticed(Server::stop);
    let log = ensemble[old].log();
    assert!(log.split_once("stopping on a signal").unwrap().1.contains("leads in term"));
}

#[test]
fn writes_reach_a_new_leader_that_is_busy_when_it_wins() {
    let mut ensemble = Ensemble::new(3, "").started();
    // Of two members that are level, the lower id stands first.
    let [leader, heir, follower] = ensemble.roles();
    let (mut writer, mut burden) = (ensemble[follower].connect(), ensemble[heir].connect());
    burden.all_ok((0..2000).map(|number| ephemeral(&format!("/{number}"))));
    writer.ok(sync());
    burden.send((0..sized(300, 5000)).map(|_| ephemerals("/none")));
    ensemble[leader].kill();
    writer.ok(create("/a", ""));
    burden.settle();
}

#[test]
fn five_members_survive_losing_two_and_stop_serving_without_three() {
    let mut ensemble = Ensemble::new(5, "").started();
    let [leader, second, .., third, survivor] = ensemble.roles::<5>();
    let mut wire = ensemble[survivor].connect();
    wire.ok(create("/a", "five"));
    [leader, second].into_iter().for_each(|lost| ensemble[lost].kill());
    wire.ok(set_at("/a", "three", 0));
    ensemble[third].kill();
    wire.send([set_at("/a", "back", 1)]);
    assert_no_reply_for_a_while(&wire);
    ensemble[leader].start();
    wire.settle();
    assert_eq!(current_text(&ensemble[leader], "/a"), "back");
}

#[track_caller]
fn assert_no_reply_for_a_while(wire: &Wire) {
    let patience = wire.socket().read_timeout().unwrap();
    wire.socket().set_read_timeout(Some(Duration::from_millis(500))).unwrap();
    assert_eq!(wire.socket().peek(&mut [0]).map_err(|error| error.kind()), Err(ErrorKind::WouldBlock));
    wire.socket().set_read_timeout(patience).unwrap();
}

#[test]
fn sync_and_linearizable_reads_wait_for_a_quorum_and_plain_reads_do_not() {
    for (settings, request) in [("", sync()), ("linearizableReads=true", get("/", false))] {
        let ensemble = Ensemble::new(2, settings).started();
        let [leader, follower] = ensemble.roles();
        let (mut careful, mut casual) = (ensemble[leader].connect(), ensemble[leader].connect());
        ensemble[follower].freeze();
        careful.send([request]);
        casual.ok(if settings.is_empty() { get("/", false) } else { ping() });
        assert_no_reply_for_a_while(&careful);
        ensemble[follower].thaw();
        careful.settle();
    }
}

#[test]
fn a_linearizable_read_sees_what_was_written_while_its_member_was_frozen() {
    let ensemble = Ensemble::new(3, "linearizableReads=true").started();
    let [leader, behind, _] = ensemble.roles();
    let (mut writer, mut reader) = (ensemble[leader].connect(), ensemble[behind].connect());
    for round in 1..=5 {
        ensemble[behind].freeze();
        writer.all_ok((0..50).map(|_| set("/", [0; 10_000])));
        reader.send([exists("/", false)]);
        ensemble[behind].thaw();
        assert_eq!(reader.reply().unwrap().body.stat().version, 50 * round);
    }
}

#[test]
fn a_member_without_a_leader_closes_its_clients_after_sync_limit() {
    let mut ensemble = Ensemble::new(2, "syncLimit=3").started();
    let mut wire = ensemble[0].connect();
    ensemble[1].kill();
    assert!(wire.is_closed());
    ensemble[0].await_log("not serving: no leader for 1500 ms");
    assert!(ensemble[0].mode().is_none() && ensemble[0].greet(Hello::default()).is_none());
}

#[test]
fn a_member_stops_in_time_without_a_quorum() {
    let mut ensemble = Ensemble::new(2, "").started();
    let [leader, follower] = ensemble.roles();
    let mut wire = ensemble[leader].connect();
    ensemble[follower].freeze();
    wire.send([create("/a", "")]);
    ensemble[leader].stop();
    assert_eq!(wire.successes_until_closed(), 0);

    let mut unformed = Ensemble::new(3, "");
    unformed[0].spawn();
    unformed[0].await_log("waits for the other members");
    unformed[0].stop();
}

#[test]
fn a_leader_that_does_not_serve_turns_clients_away() {
    let ensemble = Ensemble::new(2, "leaderServes=no").started();
    let [leader, follower] = ensemble.roles();
    assert!(ensemble[leader].greet(Hello::default()).is_none());
    ensemble[follower].connect().ok(create("/a", ""));
}
