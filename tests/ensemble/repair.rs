//! Members that are behind, or whose data is gone, damaged or somebody else's.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use crate::current_text;
use crate::support::ensemble::Ensemble;
use crate::support::request::*;
use crate::support::server::Server;
use crate::support::{eventually, throughout};

/// Three members that all have `/a`.
fn with_data() -> Ensemble {
    let ensemble = Ensemble::new(3, "").started();
    ensemble[0].connect().ok(create("/a", "precious"));
    ensemble.iter().for_each(|member| assert_eq!(current_text(member, "/a"), "precious"));
    ensemble
}

fn swap_data(one: &mut Server, other: &mut Server) {
    one.kill();
    other.kill();
    let (first, second, spare) = (one.path("rookery"), other.path("rookery"), one.path("spare"));
    for (from, to) in [(&first, &spare), (&second, &first), (&spare, &second)] {
        fs::rename(from, to).unwrap();
    }
}

#[test]
fn a_member_catches_up_from_a_log_that_is_no_longer_in_memory() {
    let mut ensemble = Ensemble::new(3, "").started();
    let [leader, behind, _] = ensemble.roles();
    ensemble[behind].kill();
    let mut wire = ensemble[leader].connect();
    wire.all_ok((0..100).map(|_| set("/", vec![0; 100_000])));
    ensemble[behind].start();
    assert_eq!(ensemble[behind].connect().stat("/"), wire.stat("/"));
    assert!(!ensemble[behind].log().contains("fetches a snapshot"));
}

#[test]
fn a_member_catches_up_by_snapshot_once_the_log_is_purged() {
    let mut ensemble = Ensemble::new(3, "snapSizeLimitInKb=1000").started();
    ensemble[2].kill();
    let (mut wire, mut writes) = (ensemble[0].connect(), 0);
    let first_segments = [0, 1].map(|index| ensemble[index].data_files("log").remove(0));
    let long_ago = SystemTime::now() - Duration::from_hours(8 * 24);
    while ensemble[..2].iter().any(|member| member.data_files("snapshot").len() < 6) || writes < 30 {
        wire.ok(set("/", vec![0; 1_000_000]));
        writes += 1;
    }
    for member in &mut ensemble[..2] {
        member.kill();
        for snapshot in member.data_files("snapshot") {
            File::open(snapshot).unwrap().set_modified(long_ago).unwrap();
        }
    }
    ensemble.start(0..2);
    eventually("the purge", || !first_segments.iter().any(|segment| segment.exists()));
    ensemble[2].start();
    ensemble[2].await_log("installed a snapshot");
    ensemble[2].start();
    assert_eq!(ensemble[2].connect().stat("/").unwrap().version, writes);
}

#[test]
fn each_member_in_turn_is_wiped_and_rejoins_by_itself() {
    let mut ensemble = with_data();
    for member in ensemble.iter_mut() {
        member.wipe();
        member.start();
        assert_eq!(current_text(member, "/a"), "precious");
    }
}

#[test]
fn a_wiped_member_gives_no_quorum_to_one_that_lacks_a_write() {
    let mut ensemble = with_data();
    ensemble[0].kill();
    ensemble[1].connect().ok(set("/a", "only on two"));
    ensemble[1].kill();
    ensemble[2].wipe();
    for index in [0, 2] {
        ensemble[index].set("initLimit=1");
        ensemble[index].spawn();
    }
    ensemble[2].await_log("enough members to be sure of rejoining safely");
    throughout(Duration::from_secs(2), || assert_eq!([ensemble[0].mode(), ensemble[2].mode()], [None, None]));
    ensemble[1].start();
    ensemble.iter().for_each(|member| assert_eq!(current_text(member, "/a"), "only on two"));
}

#[test]
fn swapped_folders_are_refused_with_the_cause() {
    let mut ensemble = with_data();
    let [first, second, _] = &mut ensemble[..] else { unreachable!() };
    swap_data(first, second);
    first.refuses_to_start("holds the data of member 2 but myid is 1");
    second.set_members(&[]);
    second.refuses_to_start("holds the data of ensemble member 1 but this server is standalone");
}

#[test]
fn a_folder_from_another_ensemble_is_refused_with_the_cause() {
    let (mut ours, mut theirs) = (with_data(), Ensemble::new(2, "").started());
    theirs[0].connect().all_ok((0..20).map(|_| set("/", "foreign")));
    theirs[1].kill();
    swap_data(&mut ours[0], &mut theirs[0]);
    ours[0].refuses_to_start("holds the data of another ensemble");
    assert_eq!(current_text(&ours[1], "/"), "");
}

#[test]
fn a_damaged_log_is_set_aside_and_repaired_from_the_others() {
    let mut ensemble = with_data();
    ensemble[0].stop();
    let file = ensemble[0].damage("log", "precious");
    ensemble[0].start();
    ensemble[0].await_log(&format!("{} is damaged", file.display()));
    assert_eq!(current_text(&ensemble[0], "/a"), "precious");
    assert_eq!(ensemble[0].data_files("aside").len(), 1);
}

#[test]
fn a_follower_whose_disk_fails_and_heals_later_leads() {
    let mut ensemble = with_data();
    let [leader, failing, other] = ensemble.roles();
    let mut wire = ensemble[leader].connect();
    ensemble[failing].process().limit_file_size(200_000);
    wire.all_ok((0..50).map(|_| set("/", [0; 10_000])));
    assert_eq!(ensemble[failing].await_exit(), Some(1));
    ensemble[failing].await_log("the log cannot be written");
    ensemble[failing].start();

    // With a write that the other lacks, only it can win.
    ensemble[other].kill();
    wire.ok(set("/a", "healed"));
    ensemble[leader].kill();
    ensemble[other].start();
    assert_eq!(ensemble.roles(), [failing, other]);
    assert_eq!(current_text(&ensemble[other], "/a"), "healed");
    assert_eq!(ensemble[failing].connect().stat("/").unwrap().version, 50);
}

#[test]
fn a_wiped_majority_does_not_follow_the_one_survivor_which_may_be_stale() {
    let mut ensemble = with_data();
    ensemble[0].kill();
    ensemble[1].connect().ok(set("/a", "only on two"));
    ensemble[1].wipe();
    ensemble[2].wipe();
    ensemble[0].spawn();
    ensemble[0].await_log("listening for members");
    for index in [1, 2] {
        ensemble[index].spawn();
        ensemble[index].await_log("see `rookery data recover`");
    }
    throughout(Duration::from_secs(1), || assert!(ensemble.iter().all(|member| member.mode().is_none())));
}
