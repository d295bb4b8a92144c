//! Files that released versions wrote, which every later one must read as the same tree.
//!
//! Never edit a sample: a new format version adds its own. A sample is lines of JSON. `file` and `hex` give a part
//! of a file, `node` a line of `rookery data tree --json`, and `step` one of `rookery data log --json`.

use std::fs::{self, File};
use std::io::Write;

use serde_json::Value;

use crate::support::{Server, create};

/// Every kind of node in the snapshot and in the log, which has every transaction but a reconfig.
const STANDALONE_1: &str = include_str!("released/1-standalone.jsonl");
/// A member's files, with an election and a reconfig in the log.
const MEMBER_1: &str = include_str!("released/1-member.jsonl");

fn lines_with(sample: &str, key: &str) -> impl Iterator<Item = Value> {
    sample.lines().map(|line| line.parse::<Value>().unwrap()).filter(move |line| line.get(key).is_some())
}

/// Later versions may print more fields.
fn assert_prints(server: &Server, tool: &str, sample: &str, key: &str) {
    let found = server.data(tool);
    assert_eq!(found.len(), lines_with(sample, key).count(), "{tool}");
    for (found, expected) in found.iter().zip(lines_with(sample, key)) {
        for (field, value) in expected[key].as_object().unwrap() {
            assert_eq!(&found[field], value, "{field} of {found}");
        }
    }
}

fn unpack_and_compare(sample: &str) -> Server {
    let server = Server::new();
    for line in lines_with(sample, "file") {
        let (path, hex) = (server.path(line["file"].as_str().unwrap()), line["hex"].as_str().unwrap());
        let byte = |at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap();
        let bytes: Vec<_> = (0..hex.len()).step_by(2).map(byte).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(path).unwrap().write_all(&bytes).unwrap();
    }
    assert_eq!(server.data("check zoo.cfg")[0]["files"], "Rookery");
    assert_prints(&server, "tree zoo.cfg", sample, "node");
    assert_prints(&server, "log zoo.cfg", sample, "step");
    server
}

#[test]
fn a_server_starts_on_format_1() {
    let mut server = unpack_and_compare(STANDALONE_1);
    server.start();
    let client = server.client();
    for path in ["/snapshot/é", "/log/é"] {
        assert_eq!(client.get(path).wait().unwrap().0, b"second");
    }
    create(&client, "/new", "");
    assert_eq!(server.data("check zoo.cfg")[0]["ok"], true);
}

#[test]
fn a_members_format_1_is_read() {
    unpack_and_compare(MEMBER_1);
}
