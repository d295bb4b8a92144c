//! The whitelist, and reports too long for one slice.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::shared::ensemble::Ensemble;
use crate::shared::request::{create, ephemeral, exists};
use crate::shared::server::{Server, standalone};
use crate::shared::{eventually, sized};
use crate::support::with_admin;

fn ask(server: &Server, bytes: impl AsRef<[u8]>) -> String {
    let (mut socket, mut answer) = (TcpStream::connect(server.address()).unwrap(), String::new());
    socket.write_all(bytes.as_ref()).unwrap();
    socket.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn only_listed_words_and_srvr_are_answered() {
    let server = standalone("4lw.commands.whitelist= ruok , stmk");
    assert_eq!(ask(&server, "ruok"), "imok");
    assert_eq!(ask(&server, b"stmk\0\0\0\0\0\0\0\x07"), "7");
    assert!(ask(&server, "srvr").starts_with("Zookeeper version: 3.9.5-rookery-"));
    for word in ["mntr", "dump", "isro"] {
        assert_eq!(
            ask(&server, word),
            format!("{word} is not executed because it is not in the whitelist.\n")
        );
    }
}

#[test]
fn a_member_without_a_quorum_says_so() {
    let mut ensemble = Ensemble::new(3, "");
    ensemble[0].spawn();
    eventually("an answer", || ensemble[0].four_letter("ruok").is_ok_and(|it| it == "imok"));
    assert_eq!(ask(&ensemble[0], "isro"), "null");
    for word in ["srvr", "mntr", "cons"] {
        assert_eq!(ask(&ensemble[0], word), "This ZooKeeper instance is not currently serving requests\n");
    }
}

#[test]
fn long_reports_leave_nothing_out() {
    let ((server, admin), watches) = (with_admin(""), sized(10_000, 1_000_000));
    let mut wire = server.connect();
    for thousand in 0..watches / 1000 {
        wire.send((0..1000).map(|at| exists(&format!("/absent{thousand}-{at}"), true)));
        (0..1000).for_each(|_| drop(wire.reply().unwrap()));
    }
    wire.all_ok((0..2500).map(|at| ephemeral(&format!("/e{at}"))));
    assert_eq!(
        ask(&server, "wchs"),
        format!("1 connections watching {watches} paths\nTotal watches:{watches}\n")
    );
    assert_eq!(ask(&server, "wchc").lines().count(), watches + 2);
    assert_eq!(admin.report("wchp")["path_to_session_ids"].as_object().unwrap().len(), watches);
    assert_eq!(ask(&server, "dump").matches("\t/e").count(), 2500);
}

#[test]
fn members_note_the_same_digests() {
    let ensemble = Ensemble::new(3, "").started();
    ensemble[0].connect().all_ok((0..400).map(|at| create(&format!("/n{at}"), "")));
    eventually("equal digests", || {
        let digests: Vec<_> = ensemble.iter().map(|member| ask(member, "hash")).collect();
        !digests[0].is_empty() && digests.iter().all(|it| *it == digests[0])
    });
}
