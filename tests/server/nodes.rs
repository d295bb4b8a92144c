//! Nodes: where ZooKeeper 3.9 differs from 3.8, reaping, sequence numbers and quotas.

use std::fs;
use std::time::{Duration, Instant};

use rookery::client::ErrorCode::{BadArguments, MarshallingError, NoAuth, QuotaExceeded, Unimplemented};
use rookery::client::digest_id;

use crate::support::eventually;
use crate::support::request::*;
use crate::support::server::{Kind, Server, standalone};
use crate::support::wire::{DELETED, Wire};

const ALL_BUT_READ: i32 = 30;
const READ_ONLY: i32 = 1;
const EAGER_REAPER: &str = "znode.container.checkIntervalMs=20";

#[test]
fn exists_needs_read_permission_which_the_super_user_always_has() {
    let server = standalone(&format!("DigestAuthenticationProvider.superDigest={}", digest_id(b"super:pw")));
    let mut wire = server.connect();
    wire.all_ok([create("/a", "hidden"), set_acl("/a", ALL_BUT_READ)]);
    wire.send([exists("/a", false), digest_auth("super:pw"), exists("/a", false)]);
    assert_eq!([(); 3].map(|()| wire.reply().unwrap().error), [NoAuth as i32, 0, 0]);
}

#[test]
fn a_write_pipelined_behind_set_acl_is_judged_by_the_new_acl() {
    let server = standalone("");
    let mut wire = server.connect();
    wire.send([create("/a", "old"), set_acl("/a", READ_ONLY), set("/a", "new")]);
    assert_eq!([(); 3].map(|()| wire.reply().unwrap().error), [0, 0, NoAuth as i32]);
    assert_eq!(wire.text("/a"), "old");
}

#[test]
fn create2_in_a_multi_gives_the_path_and_the_stat() {
    let server = standalone("");
    let mut reply = server.connect().call(multi([create_as(15, "/a", "x", PERSISTENT)]));
    let body = &mut reply.body;
    assert_eq!((body.int(), body.flag(), body.int(), body.text()), (15, false, 0, "/a".into()));
    assert_eq!(body.stat().czxid, reply.zxid);
    assert_eq!((body.int(), body.flag(), body.int(), body.is_empty()), (-1, true, -1, true));
}

#[test]
fn a_null_acl_in_a_multi_fails_the_whole_request() {
    let server = standalone("");
    let mut wire = server.connect();
    let without_acl = op(1).buffer("/b").buffer("").int(-1).int(PERSISTENT);
    wire.fails(multi([create("/a", ""), without_acl]), MarshallingError);
    assert!(!wire.has("/a"));
}

#[test]
fn a_lone_check_and_the_reapers_delete_are_unimplemented() {
    let server = standalone("");
    let mut owner = server.connect();
    owner.ok(container("/a"));
    for request in [op(13).buffer("/a").int(0), op(20).raw(b"/a"), op(20).buffer("/a")] {
        let mut wire = server.connect();
        wire.fails(request, Unimplemented);
        assert!(wire.is_closed());
    }
    server.await_log("it sent an unknown operation");
    owner.fails(multi([op(20).buffer("/a")]), MarshallingError);
    assert!(owner.has("/a"));
}

#[test]
fn a_container_goes_after_its_last_child_and_not_before() {
    let mut server = standalone(EAGER_REAPER);
    let mut wire = server.connect();
    wire.all_ok(["/unused", "/full", "/outer", "/outer/inner"].map(container));
    wire.all_ok([create("/full/child", ""), create("/outer/inner/child", "")]);
    server.start();
    let mut wire = server.connect();
    wire.all_ok([exists("/outer", true), delete("/outer/inner/child")]);
    eventually("both containers to go", || !wire.has("/outer"));
    assert_eq!(wire.heard(), [(DELETED, "/outer".into())]);
    assert!(wire.has("/unused") && wire.has("/full"));
}

#[test]
fn a_container_that_is_never_used_goes_if_the_setting_says_so() {
    let server = standalone(&format!("{EAGER_REAPER}\nznode.container.maxNeverUsedIntervalMs=50"));
    let mut wire = server.connect();
    wire.ok(container("/unused"));
    eventually("it to go", || !wire.has("/unused"));
}

#[test]
fn a_ttl_node_goes_once_it_is_childless_and_unchanged_for_that_long() {
    let server = standalone(EAGER_REAPER);
    let (mut wire, began) = (server.connect(), Instant::now());
    wire.ok(multi([with_ttl("/parent", 1), create("/parent/child", "")]));
    wire.all_ok([with_ttl("/short", 400), with_ttl("/long", 3_600_000)]);
    wire.fails(with_ttl("/none", 0), BadArguments);
    eventually("the short one to go", || !wire.has("/short"));
    assert!(began.elapsed() >= Duration::from_millis(400));
    assert!(wire.has("/long"));
    wire.ok(delete("/parent/child"));
    eventually("the parent to go", || !wire.has("/parent"));
}

#[test]
fn ttl_nodes_need_extended_types() {
    standalone("extendedTypesEnabled=false").connect().fails(with_ttl("/a", 1000), Unimplemented);
}

/// ZooKeeper's snapshot of a tree in which `/queue` has had this many children.
fn snapshot_with_queue(children_created: i32) -> Vec<u8> {
    let node = |file: Record, (path, cversion): (&str, i32)| {
        let with_open_acl = file.buffer(path).buffer("").long(-1);
        with_open_acl.long(0).long(0).long(0).long(0).int(0).int(cversion).int(0).long(0).long(0)
    };
    let no_sessions_or_acls = Record::default().raw(b"ZKSN").int(2).long(-1).int(0).int(0);
    let nodes = [("", 1), ("/zookeeper", 0), ("/zookeeper/quota", 0), ("/queue", children_created)];
    let file = nodes.into_iter().fold(no_sessions_or_acls, node).buffer("/");
    let checksum = simd_adler32::adler32(&file.0.as_slice());
    file.long(checksum.into()).buffer("/").0
}

#[test]
fn sequence_numbers_keep_rising_past_two_to_the_31st() {
    let mut server = Server::new(Kind::Rookery).with("snapSizeLimitInKb=10");
    fs::create_dir(server.path("version-2")).unwrap();
    fs::write(server.path("version-2/snapshot.0"), snapshot_with_queue(i32::MAX)).unwrap();
    let enqueue = |wire: &mut Wire| wire.ok(create_as(1, "/queue/n", "", SEQUENTIAL)).text();
    for expected in [["2147483647", "2147483648"], ["2147483649", "2147483650"]] {
        server.start();
        let mut wire = server.connect();
        assert_eq!([enqueue(&mut wire), enqueue(&mut wire)], expected.map(|it| format!("/queue/n{it}")));
        wire.ok(set("/", [0; 20_000]));
        server.await_log("wrote a snapshot");
    }
}

fn set_quota(wire: &mut Wire, limits: &str) {
    wire.all_ok([
        create("/app", ""),
        create("/zookeeper/quota/app", ""),
        create("/zookeeper/quota/app/zookeeper_limits", limits),
        create("/zookeeper/quota/app/zookeeper_stats", "count=0,bytes=0"),
    ]);
}

#[test]
fn hard_quotas_refuse_writes_and_outlast_a_restart() {
    let mut server = standalone("enforceQuota=true");
    let mut wire = server.connect();
    set_quota(&mut wire, "count=-1,bytes=-1=;byteHardLimit=10;countHardLimit=3");
    wire.all_ok([create("/app/a", "12345"), create("/app/b", "12345")]);
    server.start();
    let mut wire = server.connect();
    assert_eq!(wire.text("/zookeeper/quota/app/zookeeper_stats"), "count=3,bytes=10");
    wire.fails(create("/app/c", ""), QuotaExceeded);
    wire.fails(set("/app/a", "123456"), QuotaExceeded);
    wire.all_ok([create("/apple", "outside the quota"), delete("/app/b")]);
    wire.ok(create("/app/c", "12345"));
}

#[test]
fn a_soft_quota_is_only_logged() {
    let server = standalone("enforceQuota=true");
    let mut wire = server.connect();
    set_quota(&mut wire, "count=1,bytes=-1");
    wire.ok(create("/app/a", ""));
    server.await_log("exceeded: 2 against a limit of 1");
}
