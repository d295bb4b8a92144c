//! Changes at run time, and the probes.

use crate::shared::eventually;
use crate::shared::request::{ephemeral, ping};
use crate::shared::wire::Hello;
use crate::support::{three_with_admin, with_admin};

#[test]
fn limits_and_the_log_level_change_at_once_or_not_at_all() {
    let (server, admin) = with_admin("");
    let _first = server.connect();
    admin.change("set_limits?maxClientCnxns=1&maxCnxns=many").refused(400, "maxCnxns=many");
    admin.change("set_limits?dataDir=/").refused(400, "not a limit");
    let _second = server.connect();
    assert_eq!(admin.change("set_limits?maxClientCnxns=2").ok()["limits"]["maxClientCnxns"], "2");
    assert!(server.greet(Hello::default()).is_none());
    assert_eq!(admin.report("conf")["max_client_cnxns"], 2);
    assert!(admin.report("mntr")["too_many_from_address_disconnects"].as_u64() >= Some(1));
    admin.change("set_limits?maxClientCnxns=0").ok();

    admin.change("set_log_level?level=loud").refused(400, "debug");
    admin.change("set_log_level?level=off").refused(400, "debug");
    assert_eq!(admin.change("set_log_level?level=trace").ok()["log_level"], "trace");
    server.connect().ok(ephemeral("/traced"));
    server.await_log("/traced (1 of 1)");
}

#[test]
fn any_member_closes_a_session_and_the_leader_hands_over() {
    let (ensemble, admins) = three_with_admin();
    let [leader, follower, other] = ensemble.roles();
    let (mut holder, mut witness) = (ensemble[other].connect(), ensemble[follower].connect());
    holder.ok(ephemeral("/lock"));
    let session = holder.hello.session;
    admins[other].change(&format!("close_connection?session={session}")).ok();
    assert!(holder.is_closed());
    let mut holder = ensemble[other].greet(holder.hello).unwrap();
    eventually("the node", || witness.has("/lock"));
    admins[follower].change(&format!("close_session?session={session:#x}")).ok();
    assert!(holder.is_closed() && !witness.has("/lock"));
    admins[follower].change(&format!("close_session?session={session}")).refused(404, "no such");

    for member in [follower, follower, leader, leader] {
        let mut next = ensemble[other].connect();
        next.ok(ephemeral("/lock"));
        eventually("the node", || ensemble[member].connect().has("/lock"));
        admins[member].change(&format!("close_session?session={}", next.hello.session)).ok();
        assert!(next.is_closed());
    }

    let to_follower = format!("transfer_leadership?member={}", follower + 1);
    admins[other].change(&to_follower).refused(409, "send this to the leader");
    admins[leader].change("transfer_leadership?member=9").refused(409, "not a voter");
    assert_eq!(admins[leader].change(&to_follower).ok()["leader_id"], follower + 1);
    eventually("the new leader", || ensemble.roles::<3>()[0] == follower);
    witness.ok(ping());
}

#[test]
fn a_member_without_a_quorum_is_alive_but_not_ready() {
    let (mut ensemble, admins) = three_with_admin();
    let [leader, follower, other] = ensemble.roles();
    eventually("readiness", || admins[leader].get("/ready").text() == "leader\n");
    ensemble[other].kill();
    eventually("the page to show it", || {
        admins[leader].report("status")["members"][other]["is_linked"] == false
    });
    ensemble[follower].kill();
    eventually("the probe to fail", || admins[leader].get("/ready").status == 503);
    assert_eq!(admins[leader].get("/live").status, 200);
    admins[leader].get("/commands/ruok").refused(200, "not currently serving");
    ensemble[other].start();
    eventually("readiness", || admins[leader].get("/ready").status == 200);
}
