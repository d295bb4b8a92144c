//! One command, scripts, JSON, files and connections.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::SocketAddr;

use serde_json::json;
use socket2::{Domain, Socket, Type};

use crate::support::{ROOKERY, Running, Site};

#[test]
fn one_command_prints_its_result_alone_and_ends_its_session() {
    let site = Site::new();
    assert_eq!(site.cli("create -p /a/b/c one").ok().stderr, "Created /a/b/c\n");
    let got = site.cli("get /a/b/c").ok();
    assert_eq!((got.text(), got.stderr.as_str()), ("one\n", ""));
    site.cli("create -e /a/brief").ok();
    assert_eq!(site.cli("ls /a").ok().text(), "[b]\n");
    site.cli("get /none").fails(1, "Node does not exist: /none\n");
    site.cli("delete /a/b/c 7").fails(1, "version No is not valid : /a/b/c");
    site.cli("bogus").fails(127, "Command not found bogus");
    site.cli("-bogus").fails(2, "bogus");
}

#[test]
fn a_script_is_read_as_people_save_it() {
    let ran =
        Site::new().feed("", "\u{feff}create /a 'x y'\r\n\r\n  # a comment\r\n\tget /a  \r\nget /a").ok();
    assert_eq!((ran.text(), ran.stderr.as_str()), ("x y\nx y\n", "Created /a\n"));
}

#[test]
fn scripts_and_dumps_may_be_utf_16_or_have_bare_carriage_returns() {
    let site = Site::new();
    site.create(["/a", "/a/é"], "ü".as_bytes());
    let dump = site.cli("dump /a").ok();
    let forms: [fn(&str) -> Vec<u8>; 2] = [
        |text| {
            format!("\u{feff}{text}")
                .replace('\n', "\r\n")
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect()
        },
        |text| text.replace('\n', "\r").into(),
    ];
    for form in forms {
        site.feed("load /b", form(dump.text())).ok();
        assert_eq!(site.feed("-strict", form("# note\nget /b/é\n\ndeleteall /b\n")).ok().text(), "ü\n");
    }
}

#[test]
fn a_script_goes_on_after_a_failure_unless_it_is_strict() {
    let site = Site::new();
    let ran =
        site.feed("", b"get /none\nset /a 'open\n\xff\nload /a\nsync /\n").fails(0, "A quote is not closed");
    let ran = ran.fails(0, "Line 3 is not UTF-8").fails(0, "Commands come from stdin");
    assert_eq!(ran.text(), "Sync is OK\n");
    assert_eq!(site.feed("-strict", "listquota /none\nsync /\n").fails(1, "does not exist").text(), "");
}

#[test]
fn events_are_printed_before_the_next_result() {
    let ran = Site::new().feed("", "create /a one\nget -w /a\nset /a two\nget /a\n").ok();
    let (before, after) = ran.text().split_once(" zxid: ").unwrap();
    assert_eq!(before, "one\n\nWATCHER::\n\nWatchedEvent state:SyncConnected type:NodeDataChanged path:/a");
    assert_eq!(after.trim_start_matches(|c: char| c.is_ascii_digit() || c == '-'), "\ntwo\n");
}

#[test]
fn data_passes_through_files_and_pipes_exactly() {
    let (site, bytes) = (Site::new(), Vec::from_iter(0..=255));
    site.feed("create -f - /a", &bytes).ok();
    assert_eq!(site.cli("get /a").ok().stdout, [&bytes[..], b"\n"].concat());
    assert_eq!(site.cli("get -o - /a").ok().stdout, bytes);
    site.feed("-strict", "get -o saved /a\ncreate /b\nset -f saved /b").ok();
    assert_eq!(site.client.get("/b").wait().unwrap().0, bytes);
    site.cli("set -f absent /b").fails(1, "absent: No such file");
    site.cli("set -b /b ???").fails(1, "not base64");
    site.feed("set -f - /b", vec![0; 2 << 20]).fails(1, "over the limit");
}

#[test]
fn json_is_one_object_a_line() {
    let site = Site::new();
    let script = "create /a\nget /a\nset -b /a /w==\nget /a\nls /\ngetAcl /a\nget /none";
    let ran = site.feed("--json", script);
    let lines = ran.json();
    assert_eq!((&lines[0]["path"], lines[1].get("data")), (&json!("/a"), Some(&json!(null))));
    assert_eq!((&lines[2]["stat"]["dataVersion"], &lines[3]["base64"]), (&json!(1), &json!("/w==")));
    assert_eq!(lines[4]["children"], json!(["a", "zookeeper"]));
    assert_eq!(lines[5]["acl"], json!([{ "scheme": "world", "id": "anyone", "perms": "cdrwa" }]));
    ran.fails(1, r#"{"error":"Node does not exist: /none","code":"NoNode","path":"/none"}"#);
}

#[test]
fn a_closed_stdout_ends_the_shell_quietly() {
    let site = Site::new();
    site.create(["/a"], &[b'x'; 500_000]);
    let mut shell = Running::start(&mut site.command("cli", "get /a"));
    drop(shell.0.stdout.take());
    let ran = shell.finish();
    assert_eq!((ran.status, ran.stderr.as_str()), (Some(141), ""));
}

#[test]
fn watch_follows_a_subtree() {
    let site = Site::new();
    let mut shell = Running::start(&mut site.command("cli", "watch -d -n 3 /a"));
    let mut notes = BufReader::new(shell.0.stderr.take().unwrap()).lines();
    let mut changes = BufReader::new(shell.0.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(notes.next().unwrap().unwrap(), "Watching /a");
    site.create(["/other", "/a", "/a/b"], b"x");
    assert_eq!(changes.by_ref().take(2).collect::<Vec<_>>(), ["NodeCreated /a x", "NodeCreated /a/b x"]);
    site.client.delete("/a/b", None).wait().unwrap();
    assert_eq!(changes.collect::<Vec<_>>(), ["NodeDeleted /a/b"]);
    shell.finish().ok();
}

#[test]
fn a_server_that_is_down_is_named_and_help_needs_none() {
    // Bound but not listening, the port refuses connections and stays ours.
    let port = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    port.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let (site, address) = (Site::new(), port.local_addr().unwrap().as_socket().unwrap().to_string());
    let run = |words: &[&str]| {
        Running::start(site.program(ROOKERY).args(["cli", "-server", &address]).args(words)).finish()
    };
    run(&["ls", "/"]).fails(1, "ConnectionLoss").fails(1, &address);
    assert!(run(&["help", "get"]).ok().text().contains("as a hex dump"));
}

#[test]
fn the_configuration_file_wins_over_the_jvm_flags() {
    let site = Site::new();
    fs::write(site.home.path().join("client.properties"), "\u{feff}jute.maxbuffer = 200 \r\n").unwrap();
    let run = |tool, words: &str| {
        Running::start(site.command(tool, words).env("CLIENT_JVMFLAGS", "-Xmx1g -Djute.maxbuffer=150"))
            .finish()
    };
    let create = format!("create /a {}", "x".repeat(300));
    run("cli", &create).fails(1, "limit of 150");
    run("cli", &format!("-client-configuration client.properties {create}")).fails(1, "limit of 200");
    run("bench", "-client-configuration client.properties -size 300").fails(1, "limit of 200");
    run("cli", "-client-configuration absent ls /").fails(2, "cannot read absent");
}
