use std::fs;

use crate::capped;
use crate::support::ensemble::Ensemble;
use crate::support::request::Record;
use crate::support::server::{Kind, Server};

fn refuses_to_import(name: &str, snapshot: Record, complaint: &str) {
    let mut server = capped(Server::new(Kind::Rookery));
    fs::create_dir(server.path("version-2")).unwrap();
    fs::write(server.path("version-2").join(name), snapshot.0).unwrap();
    server.refuses_to_start(complaint);
}

#[test]
fn a_record_of_zookeepers_is_at_most_64_mib() {
    // The header, no sessions, no ACLs, and the length of the first path.
    let claiming = |bytes: i32| Record::default().raw(b"ZKSN").int(2).long(-1).int(0).int(0).int(bytes - 4);
    refuses_to_import("snapshot.1", claiming(64 << 20), "it is cut short");
    refuses_to_import("snapshot.1", claiming((64 << 20) + 1), "a record claims more than 67108864 bytes");
}

#[test]
fn a_snappy_block_is_at_most_4_mib() {
    let snapshot = Record::default().raw(b"\x82SNAPPY\0").int(1).int(1).int((4 << 20) + 1);
    refuses_to_import("snapshot.1.snappy", snapshot, "a snappy block claims 4194305 bytes");
}

#[test]
fn with_ttl_nodes_a_server_id_is_at_most_254() {
    let member = |id: u32| {
        let mut ensemble = Ensemble::of([capped(Server::new(Kind::Rookery).with("standaloneEnabled=false"))]);
        let line = ensemble.line(0).replace("server.1", &format!("server.{id}"));
        ensemble[0].set_members(&[line]);
        ensemble[0].file("myid", &id.to_string());
        ensemble[0].spawn();
        ensemble
    };
    member(254)[0].await_serving();
    let mut ensemble = member(255);
    assert_eq!(ensemble[0].await_exit(), Some(2));
    assert!(ensemble[0].log().contains("254"));
}
