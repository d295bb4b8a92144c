//! Watches: where ZooKeeper 3.9 differs from 3.8, and their count.

use rookery::client::ErrorCode::NoWatcher;

use crate::support::eventually;
use crate::support::request::*;
use crate::support::server::standalone;
use crate::support::wire::{CHANGED, CHILDREN_CHANGED, CREATED, Event};

const DATA: i32 = 2;
const ANY: i32 = 3;
const PERSISTENT_WATCH: i32 = 4;
const RECURSIVE_WATCH: i32 = 5;

#[test]
fn an_event_carries_the_zxid_of_its_change_and_precedes_the_reply() {
    let server = standalone("");
    let mut wire = server.connect();
    wire.all_ok([create("/a", ""), get("/a", true)]);
    let zxid = wire.call(set("/a", "")).zxid;
    assert_eq!(wire.events, [Event { kind: CHANGED, path: "/a".into(), zxid }]);
}

#[test]
fn a_persistent_watch_outlives_a_one_shot_watch_on_its_path() {
    let server = standalone("");
    let mut wire = server.connect();
    wire.all_ok([create("/a", ""), watch_persistently("/a"), get("/a", true)]);
    wire.all_ok([set("/a", ""), set("/a", ""), create("/a/b", "")]);
    assert_eq!(wire.heard(), [CHANGED, CHANGED, CHILDREN_CHANGED].map(|kind| (kind, "/a".into())));
}

#[test]
fn watches_are_checked_and_removed_by_session_and_by_type() {
    let server = standalone("");
    let (mut wire, mut other) = (server.connect(), server.connect());
    wire.all_ok([watch_persistently("/a"), watch_recursively("/a"), check_watches("/a", ANY)]);
    other.fails(check_watches("/a", ANY), NoWatcher);
    wire.fails(check_watches("/a", DATA), NoWatcher);
    wire.fails(remove_watches("/a", DATA), NoWatcher);
    wire.all_ok([check_watches("/a", PERSISTENT_WATCH), remove_watches("/a", PERSISTENT_WATCH)]);
    wire.fails(check_watches("/a", PERSISTENT_WATCH), NoWatcher);
    other.all_ok([create("/a", ""), create("/a/b", ""), create("/ab", "")]);
    assert_eq!(wire.heard(), ["/a", "/a/b"].map(|path| (CREATED, path.into())));
    wire.all_ok([remove_watches("/a", RECURSIVE_WATCH), set("/a/b", "")]);
    assert_eq!(wire.heard(), []);
}

#[test]
fn a_watch_set_ten_thousand_times_counts_once_and_ends_with_its_connection() {
    let server = standalone("");
    let mut wire = server.connect();
    wire.ok(create("/a", ""));
    wire.all_ok((0..10_000).map(|_| get("/a", true)));
    assert_eq!(server.metric("watch_count"), 1);
    drop(wire);
    eventually("the watch to go", || server.metric("watch_count") == 0);
    let mut heir_of_the_slot = server.connect();
    heir_of_the_slot.ok(set("/a", ""));
    assert_eq!(heir_of_the_slot.heard(), []);
}
