//! `dump` and `load`.

use std::fs;

use rookery::client::{Acl, CreateOptions, Data, Permissions, digest_id};

use crate::support::Site;

const OPEN: &str = r#""acl":[{"scheme":"world","id":"anyone","perms":"cdrwa"}]"#;

#[test]
fn data_and_acls_survive_a_round_trip() {
    let (from, to) = (Site::new(), Site::new());
    let all_bytes = Vec::from_iter(0..=255);
    let nodes =
        [("", None), ("/empty", Some(&b""[..])), ("/é b", Some(b"null")), ("/é b/binary", Some(&all_bytes))];
    // Whoever loads is not dee, so cannot create children under these ACLs.
    let acl =
        [Acl::new(Permissions::ALL, "digest", digest_id(b"dee:secret")), Acl::anyone(Permissions::READ)];
    from.client.add_auth("digest", "dee:secret").wait().unwrap();
    for (path, data) in nodes {
        from.client
            .create(&format!("/a{path}"), Data(data), &CreateOptions::PERSISTENT.acl(&acl))
            .wait()
            .unwrap();
    }
    from.client.create("/a/lock", "", &CreateOptions::EPHEMERAL).wait().unwrap();
    from.cli("dump /a").fails(1, "without the admin permission: /a");
    let dumped = from.feed("", "addauth digest dee:secret\ndump /a").fails(0, "Ephemeral nodes left out: 1");
    to.feed("load /b", &dumped.stdout).fails(0, "Loaded 4 nodes into /b");
    to.client.add_auth("digest", "dee:secret").wait().unwrap();
    for (path, data) in nodes {
        let path = format!("/b{path}");
        assert_eq!(to.client.get_nullable(&path).wait().unwrap().0.as_deref(), data);
        assert_eq!(to.client.get_acl(&path).wait().unwrap().0, acl);
    }
}

#[test]
fn load_overwrites_only_when_told_to() {
    let site = Site::new();
    site.create(["/a", "/a/kept", "/a/lost"], b"old");
    site.feed("-strict", "dump / saved\nset /a/kept new\ndelete /a/lost").ok();
    assert!(!fs::read_to_string(site.home.path().join("saved")).unwrap().contains("zookeeper"));
    site.cli("load / saved").fails(1, "Node already exists: /");
    assert_eq!(site.cli("find /a -data old").ok().text(), "/a\n");
    site.cli("load -u / saved").ok();
    assert_eq!(site.cli("find /a -data old").ok().text(), "/a\n/a/kept\n/a/lost\n");
}

#[test]
fn a_failed_dump_leaves_the_old_file() {
    let site = Site::new();
    fs::write(site.home.path().join("saved"), "old").unwrap();
    site.cli("dump /none saved").fails(1, "Node does not exist: /none");
    assert_eq!(fs::read_to_string(site.home.path().join("saved")).unwrap(), "old");
    assert_eq!(fs::read_dir(&site.home).unwrap().count(), 1);
}

#[test]
fn a_bad_line_is_named_and_earlier_nodes_get_their_true_acls() {
    let site = Site::new();
    let top = r#"{"path":"/","data":null,"acl":[{"scheme":"world","id":"anyone","perms":"r"}]}"#;
    let cut_short =
        format!("\u{feff}{top}\r\n\r\n{{\"path\":\"/x\",\"data\":\"\",{OPEN}}}\r\n{{\"path\":\"/y");
    site.feed("load /a", cut_short).fails(1, "line 4: not a whole JSON object");
    assert_eq!(site.client.get_acl("/a").wait().unwrap().0, [Acl::anyone(Permissions::READ)]);
    assert_eq!(site.client.children("/a").wait().unwrap(), ["x"]);
    site.feed("load /b", format!(r#"{{"path":"/../c","data":"",{OPEN}}}"#)).fails(1, "no valid \"path\"");
    site.feed("load /b", "").fails(1, "The dump is empty");
}
