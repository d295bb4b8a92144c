//! `backup`, `restore` and `recover`.

use std::fs;
use std::sync::mpsc;
use std::time::Duration;

use rookery::client::{CreateOptions, State};

use crate::support::{Server, column, create, exists, member_lines, start_all};

#[test]
fn a_restore_ends_sessions_raises_zxids_and_keeps_what_it_replaces() {
    let mut server = Server::started();
    let client = server.client();
    create(&client, "/kept", "");
    client.create("/lock", "", &CreateOptions::EPHEMERAL).wait().unwrap();
    server.data("backup zoo.cfg monday");
    let lost = create(&client, "/lost", "");
    assert_eq!(server.data("check monday")[0]["ok"], true);
    assert!(server.data_fails("backup zoo.cfg monday").contains("not empty"));
    assert!(server.data_fails("restore zoo.cfg monday").contains("in use"));

    let (sender, states) = mpsc::channel();
    let _subscription = client.on_state(move |state| _ = sender.send(state));
    server.kill();
    let aside = server.data("restore zoo.cfg monday")[0]["aside"].as_str().unwrap().to_owned();
    server.start();
    while states.recv_timeout(Duration::from_secs(60)).unwrap() != State::Expired {}
    let client = server.client();
    assert!(exists(&client, "/kept") && !exists(&client, "/lost") && !exists(&client, "/lock"));
    let first = create(&client, "/new", "");
    assert!(first > lost);
    server.kill();
    server.start();
    assert!(exists(&server.client(), "/new"));

    server.kill();
    server.data(&format!("restore zoo.cfg {aside} --log-dir {}", aside.replace("data/", "log/")));
    server.start();
    assert!(exists(&server.client(), "/lost") && create(&server.client(), "/newer", "") > first);
}

#[test]
fn a_backup_is_no_data_folder() {
    let mut server = Server::started();
    server.data("backup zoo.cfg monday");
    server.kill();
    server.configure("dataDir=monday\ndataLogDir=monday");
    assert!(server.refusal().contains("is a backup"));
}

#[test]
fn an_ensemble_goes_back_to_a_moment() {
    let mut members = Server::ensemble();
    let moment = create(&members[0].client(), "/kept", "");
    create(&members[1].client(), "/lost", "");
    assert!(members.iter().all(|member| exists(&member.client(), "/lost")));
    members.iter_mut().for_each(Server::kill);
    members.iter().for_each(|member| _ = member.data(&format!("restore zoo.cfg --at {moment}")));
    start_all(&mut members);
    for client in members.iter().map(Server::client) {
        assert!(exists(&client, "/kept") && !exists(&client, "/lost"));
    }

    // A restore of one member alone must not be undone in silence by the others.
    members[0].kill();
    members[0].data("restore zoo.cfg --at 0s");
    assert!(members[0].refusal().contains("later data"));
}

#[test]
fn a_member_that_missed_a_restore_cannot_bring_the_old_history_back() {
    let mut members = Server::ensemble();
    let moment = create(&members[0].client(), "/kept", "");
    create(&members[0].client(), "/lost", "");
    assert!(members.iter().all(|member| exists(&member.client(), "/lost")));
    members.iter_mut().for_each(Server::kill);
    let lines = member_lines(&members) + "tickTime=200\ninitLimit=1";
    for member in &members[..2] {
        member.configure(&lines);
        member.data(&format!("restore zoo.cfg --at {moment}"));
    }
    start_all(&mut members[..2]);
    members[2].spawn();
    members[2].await_log("the data of another ensemble");
    assert!(!exists(&members[0].client(), "/lost"));
}

#[test]
fn the_survivor_that_is_furthest_ahead_decides_a_recovery() {
    let mut members = Server::ensemble();
    create(&members[0].client(), "/early", "");
    members[0].kill();
    let late = create(&members[1].client(), "/late", "");
    members.iter_mut().for_each(Server::kill);

    let survivors = &mut members[..2];
    let lines = member_lines(survivors);
    for survivor in &*survivors {
        survivor.configure(&lines);
        survivor.data("recover zoo.cfg");
        assert!(survivor.data_fails("recover zoo.cfg").contains("already"));
    }
    start_all(survivors);
    let client = survivors[0].client();
    assert!(exists(&client, "/early") && exists(&client, "/late") && create(&client, "/new", "") > late);

    survivors.iter_mut().for_each(Server::kill);
    survivors[0].configure("");
    survivors[0].data("recover zoo.cfg");
    survivors[0].start();
    assert_eq!(
        column(&survivors[0].data("tree zoo.cfg --depth 1"), "path"),
        ["/", "/early", "/late", "/new", "/zookeeper"]
    );
}

#[test]
fn files_left_from_an_import_do_not_decide_a_recovery() {
    let mut members = Server::ensemble();
    members[0].data("export zoo.cfg out");
    create(&members[0].client(), "/late", "");
    assert!(exists(&members[1].client(), "/late"));
    members.iter_mut().for_each(Server::kill);
    members[0].shell("rm -r data/rookery log/rookery && mv out/version-2 data");
    fs::write(members[0].path("data/version-2/currentEpoch"), "50").unwrap();

    let survivors = &mut members[..2];
    let lines = member_lines(survivors);
    for survivor in &*survivors {
        survivor.configure(&lines);
        survivor.data("recover zoo.cfg");
    }
    start_all(survivors);
    assert!(exists(&survivors[0].client(), "/late"));
}

#[test]
fn a_recovered_survivor_grows_again_and_is_never_overwritten_by_empty_members() {
    let mut members = Server::ensemble();
    create(&members[0].client(), "/kept", "");
    members.iter_mut().for_each(Server::kill);
    let lines = member_lines(&members) + "tickTime=200\ninitLimit=1";
    let empty = |member: &mut Server| {
        member.kill();
        member.shell("rm -r data/rookery log/rookery");
        member.configure(&lines);
    };
    members[0].data("recover zoo.cfg");
    members[1..].iter_mut().for_each(empty);
    start_all(&mut members[1..]);
    assert!(members[0].refusal().contains("later data"));

    members[1..].iter_mut().for_each(empty);
    members[0].configure("");
    members[0].start();
    members[0].kill();
    members[0].configure(&lines);
    members[0].start();
    start_all(&mut members[1..]);
    assert!(members.iter().all(|member| exists(&member.client(), "/kept")));
}
