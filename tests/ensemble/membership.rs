//! Forming, observers, and the ways to change who is a member.

use std::fs;

use rookery::client::ErrorCode::{NewConfigNoQuorum, NoAuth, ReconfigDisabled};
use rookery::client::digest_id;

use crate::current_text;
use crate::support::ensemble::Ensemble;
use crate::support::eventually;
use crate::support::request::*;
use crate::support::server::{Kind, Server, standalone};
use crate::support::wire::{CHANGED, Wire};

const CONFIG: &str = "/zookeeper/config";

fn reconfigurable(size: usize) -> Ensemble {
    let digest = digest_id(b"super:pw");
    let settings = "reconfigEnabled=true\nstandaloneEnabled=false\nDigestAuthenticationProvider.superDigest";
    Ensemble::new(size, &format!("{settings}={digest}"))
}

fn administrator(member: &Server) -> Wire {
    let mut wire = member.connect();
    wire.ok(digest_auth("super:pw"));
    wire
}

/// The members at these indexes list exactly each other.
fn list(ensemble: &mut Ensemble, indexes: &[usize]) {
    let lines: Vec<_> = indexes.iter().map(|&index| ensemble.line(index)).collect();
    indexes.iter().for_each(|&index| ensemble[index].set_members(&lines));
}

fn voters(config: &str) -> usize {
    config.matches(":participant").count()
}

#[test]
fn a_majority_forms_after_init_limit_and_a_latecomer_joins() {
    let mut ensemble = Ensemble::new(3, "initLimit=2");
    ensemble.start(0..2);
    ensemble[0].connect().ok(create("/a", "early"));
    ensemble[2].start();
    assert_eq!(current_text(&ensemble[2], "/a"), "early");
    assert_eq!(current_text(&ensemble[2], CONFIG), format!("{}\nversion=0", ensemble.lines(0..3).join("\n")));
}

#[test]
fn an_observer_serves_reads_and_writes_but_has_no_vote() {
    let mut ensemble = Ensemble::new(3, "syncLimit=3");
    let lines = [ensemble.line(0), ensemble.line(1), ensemble.line(2).replace("participant", "observer")];
    ensemble.iter_mut().for_each(|member| member.set_members(&lines));
    ensemble.start(0..3);
    assert_eq!(ensemble[2].mode().unwrap(), "observer");
    let mut wire = ensemble[2].connect();
    wire.ok(create("/a", "observed"));
    assert_eq!(current_text(&ensemble[0], "/a"), "observed");
    ensemble[1].kill();
    wire.send([set("/a", "")]);
    assert_eq!(wire.successes_until_closed(), 0);
}

#[test]
fn a_reconfig_needs_the_setting_permission_and_a_quorum_of_the_new_members() {
    Ensemble::new(2, "").started()[0].connect().fails(reconfig("", "2"), ReconfigDisabled);
    let mut ensemble = reconfigurable(2);
    list(&mut ensemble, &[0]);
    ensemble[0].start();
    ensemble[0].connect().fails(reconfig(&ensemble.line(1), ""), NoAuth);
    let mut admin = administrator(&ensemble[0]);
    admin.fails(reconfig(&ensemble.line(1), ""), NewConfigNoQuorum);
    admin.ok(create("/a", ""));
    assert_eq!(voters(&admin.text(CONFIG)), 1);
}

#[test]
fn an_ensemble_grows_from_one_by_reconfig_and_remembers_it() {
    let mut ensemble = reconfigurable(3);
    list(&mut ensemble, &[0]);
    ensemble[0].start();
    let mut admin = administrator(&ensemble[0]);
    admin.ok(create("/a", "from one"));
    for joiner in 1..3 {
        let lines = ensemble.lines(0..joiner + 1);
        ensemble[joiner].set_members(&lines);
        ensemble[joiner].spawn();
        ensemble[joiner].await_log("waits for");
        admin.ok(get(CONFIG, true));
        let mut reply = admin.call(reconfig(&lines[joiner], ""));
        assert_eq!(reply.error, 0);
        assert_eq!(reply.body.text(), format!("{}\nversion={:x}", lines.join("\n"), reply.zxid));
        assert_eq!(admin.heard(), [(CHANGED, CONFIG.into())]);
        let saved = format!("zoo.cfg.dynamic.{:x}", reply.zxid);
        for member in &ensemble[..=joiner] {
            let file = || fs::read_to_string(member.path("zoo.cfg")).unwrap();
            eventually("zoo.cfg to name the dynamic file", || file().contains(&saved));
        }
    }
    ensemble.roles::<3>();
    ensemble.iter_mut().for_each(Server::kill);
    ensemble.start(1..3);
    assert_eq!(current_text(&ensemble[2], "/a"), "from one");
}

#[test]
fn a_reconfig_replaces_the_leader_unnoticed() {
    let mut ensemble = reconfigurable(4);
    list(&mut ensemble, &[0, 1, 2]);
    ensemble.start(0..3);
    let [leader, first, second] = ensemble.roles();
    ensemble[3].spawn();
    let mut admin = administrator(&ensemble[first]);
    let swap = reconfig(&ensemble.line(3), &(leader + 1).to_string());
    admin.all_ok([set_at("/", "before", 0), swap, set_at("/", "after", 1)]);
    let config = admin.text(CONFIG);
    assert!(voters(&config) == 3 && !config.contains(&ensemble.line(leader)), "{config}");
    eventually("the old leader to step down", || ensemble[leader].mode().as_deref() != Some("leader"));
    ensemble[3].await_serving();
    ensemble[leader].kill();
    ensemble.roles::<3>();
    ensemble[second].kill();
    admin.ok(set_at("/", "with the newcomer's vote", 2));
}

#[test]
fn a_reconfig_demotes_the_leader_to_an_observer_and_promotes_it_again() {
    let ensemble = reconfigurable(3).started();
    let [leader, ..] = ensemble.roles::<3>();
    let mut admin = administrator(&ensemble[leader]);
    for (role, mode) in [("observer", "observer"), ("participant", "follower")] {
        admin.ok(reconfig(&ensemble.line(leader).replace("participant", role), ""));
        eventually(mode, || ensemble[leader].mode().as_deref() == Some(mode));
    }
}

#[test]
fn editing_the_lists_and_restarting_one_by_one_changes_the_members() {
    let mut ensemble = Ensemble::new(4, "");
    list(&mut ensemble, &[0, 1, 2]);
    ensemble.start(0..3);
    ensemble[0].connect().ok(create("/a", "kept"));
    list(&mut ensemble, &[1, 2, 3]);
    ensemble[3].spawn();
    for index in [1, 2] {
        ensemble[index].stop();
        ensemble[index].start();
    }
    ensemble[3].await_serving();
    eventually("the new list", || {
        current_text(&ensemble[3], CONFIG).starts_with(&ensemble.lines(1..4).join("\n"))
    });
    ensemble[0].stop();
    ensemble.roles::<3>();
    ensemble[1].stop();
    assert_eq!(current_text(&ensemble[3], "/a"), "kept");
}

#[test]
fn a_standalone_server_becomes_an_ensemble_with_its_data_and_sessions() {
    let mut alone = standalone("");
    let mut wire = alone.connect();
    wire.all_ok([create("/a", "kept"), ephemeral("/lock")]);
    alone.stop();
    let mut ensemble =
        Ensemble::of([Server::new(Kind::Rookery), Server::new(Kind::Rookery), alone]).started();
    eventually("three voters", || voters(&current_text(&ensemble[0], CONFIG)) == 3);
    ensemble.roles::<3>();
    ensemble[2].stop();
    assert_eq!(current_text(&ensemble[0], "/a"), "kept");
    assert_eq!(
        ensemble[1].greet(wire.hello.clone()).unwrap().stat("/lock").unwrap().owner,
        wire.hello.session
    );
}

#[test]
fn empty_members_form_nothing_without_autocreate_until_they_are_initialized() {
    let mut members = Ensemble::new(3, "db.autocreate=false");
    members.iter_mut().for_each(Server::spawn);
    for member in members.iter_mut() {
        member.await_log("db.autocreate is false");
        assert_eq!(member.mode(), None);
    }
    for member in members.iter_mut() {
        member.kill();
        member.file("initialize", "");
    }
    members.start(0..3);
    assert!(!members[0].path("initialize").exists());
}
