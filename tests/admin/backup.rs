//! `snapshot` and `restore`.

use std::io::Write;
use std::os::unix::fs::PermissionsExt;

use crate::shared::eventually;
use crate::shared::request::{create, ephemeral, set};
use crate::support::{Admin, Answer, SUPER, three_with_admin, with_admin};

fn snapshot(admin: &Admin) -> Vec<u8> {
    let answer = admin.send("GET /commands/snapshot", &[SUPER], b"");
    assert!(answer.head.contains(&format!("snapshot_size: {}\r\n", answer.body.len())), "{}", answer.head);
    answer.body
}

fn restore(admin: &Admin, snapshot: &[u8]) -> Answer {
    admin.send("POST /commands/restore", &[SUPER], snapshot)
}

#[test]
fn a_restore_is_a_new_history_that_survives_a_kill() {
    let (mut server, admin) = with_admin("");
    let mut wire = server.connect();
    wire.all_ok([create("/a", "before"), ephemeral("/lock")]);
    let saved = snapshot(&admin);
    let seen = wire.call(set("/a", "after")).zxid;
    restore(&admin, &saved[..saved.len() / 2]).refused(400, "cut short");
    restore(&admin, b"").refused(400, "not an uncompressed snapshot");
    assert_eq!(wire.text("/a"), "after");

    assert_eq!(restore(&admin, &saved).ok()["last_zxid"], seen - 1);
    assert!(wire.is_closed());
    assert_eq!(server.greet(wire.hello).unwrap().hello.session, 0, "the session has expired");
    restore(&admin, &saved).refused(429, "rateLimiter");
    assert!(server.connect().call(create("/b", "")).zxid > seen);
    server.start();
    let mut wire = server.connect();
    assert_eq!((wire.text("/a").as_str(), wire.has("/b"), wire.has("/lock")), ("before", true, false));
    assert_eq!(server.data_files("aside").len(), 1);
}

#[test]
fn restored_members_serve_nothing_until_the_old_history_is_gone() {
    let (ensemble, admins) = three_with_admin();
    let mut wire = ensemble[2].connect();
    wire.ok(create("/a", "before"));
    let saved = snapshot(&admins[2]);
    restore(&admins[0], &saved).ok();
    ensemble[0].await_log("the other members to be restored too");
    let seen = wire.call(set("/a", "after")).zxid;
    restore(&admins[1], &saved).ok();
    ensemble[1].await_log("the other members to be restored too");
    assert_eq!([admins[0].get("/ready").status, admins[1].get("/ready").status], [503; 2]);
    restore(&admins[2], &saved).ok();
    ensemble.roles::<3>();
    for member in ensemble.iter() {
        let reply = member.connect().call(create(&format!("/{}", member.port.number()), ""));
        assert!(reply.zxid > seen && member.connect().text("/a") == "before");
    }
}

#[test]
fn a_snapshot_may_stay_on_the_server_and_both_commands_may_be_off() {
    let (server, admin) = with_admin("admin.rateLimiterIntervalInMS=2000000000\nadmin.restore.enabled=false");
    let mut wire = server.connect();
    let zxid = wire.call(create("/a", "")).zxid;
    let answer = admin.change("snapshot?streaming=false");
    assert!(answer.ok()["command"] == "snapshot" && answer.head.contains(&format!("last_zxid: {zxid:#x}")));
    eventually("the new file", || admin.report("lsnp")["zxid"] == format!("{zxid:x}"));
    admin.change("snapshot").refused(429, "just been");
    admin.change("restore").refused(503, "admin.restore.enabled");
    let (_server, admin) = with_admin("admin.snapshot.enabled=false");
    admin.change("snapshot").refused(503, "admin.snapshot.enabled");
}

#[test]
fn an_upload_is_private_and_alone_and_must_fit() {
    let (server, admin) = with_admin("");
    let head = |length: u64| {
        format!("POST /commands/restore HTTP/1.1\r\n{SUPER}\r\nContent-Length: {length}\r\n\r\n")
    };
    admin.send_raw(head(1 << 60).as_bytes()).refused(507, "free under dataDir");

    let (saved, folder, mut slow) = (snapshot(&admin), server.path("rookery-upload"), admin.dial());
    slow.write_all(head(100).as_bytes()).unwrap();
    eventually("the upload to begin", || folder.exists());
    assert_eq!(folder.metadata().unwrap().permissions().mode() & 0o077, 0);
    restore(&admin, &saved).refused(409, "another restore");
    drop(slow);
    eventually("the next restore", || restore(&admin, &saved).status == 200);
    assert!(!folder.exists());
}
