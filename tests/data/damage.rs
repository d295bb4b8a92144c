//! The way past damage, by the commands that the messages name.

use std::fs::{self, File};

use crate::support::{Server, create, exists};

const FIRST_SEGMENT_WITH_DATA: &str = "log/rookery/log.0000000000000002";

fn flip_a_bit_in(server: &Server, text: &str) {
    let path = server.path(FIRST_SEGMENT_WITH_DATA);
    let mut bytes = fs::read(&path).unwrap();
    let place = bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap();
    bytes[place] ^= 1;
    fs::write(path, bytes).unwrap();
}

fn restore_as_check_advises(server: &mut Server) {
    assert!(server.refusal().contains("rookery data check"));
    assert!(server.data_fails("backup zoo.cfg monday").contains("--at"));
    let report = server.data_fails("check zoo.cfg");
    let flag = report.split('`').find(|part| part.starts_with("--at")).expect(&report);
    server.data(&format!("restore zoo.cfg {flag}"));
    server.start();
}

#[test]
fn a_server_goes_on_from_just_before_the_damage() {
    // Enough data after the damage puts it in a segment that is not the last.
    for later_megabytes in [0, 20] {
        let mut server = Server::started();
        let client = server.client();
        for path in ["/kept", "/damaged", "/later"] {
            create(&client, path, "");
        }
        (0..later_megabytes).for_each(|n| _ = create(&client, &format!("/{n}"), &"x".repeat(1_000_000)));
        server.kill();
        flip_a_bit_in(&server, "/damaged");
        restore_as_check_advises(&mut server);
        let client = server.client();
        assert!(exists(&client, "/kept") && !exists(&client, "/damaged"));
    }
}

#[test]
fn a_log_cut_back_to_its_header_is_no_shorter_history() {
    let mut server = Server::started();
    create(&server.client(), "/a", "");
    server.kill();
    assert!(server.data_fails("backup data monday").contains("--log-dir"));
    File::options().write(true).open(server.path(FIRST_SEGMENT_WITH_DATA)).unwrap().set_len(64).unwrap();
    restore_as_check_advises(&mut server);
    assert!(!exists(&server.client(), "/a"));
}

#[test]
fn a_member_under_repair_does_not_pass_zookeepers_old_files_off_as_its_own() {
    let mut members = Server::ensemble();
    members[0].data("export zoo.cfg out");
    let client = members[0].client();
    ["/damaged", "/later"].iter().for_each(|path| _ = create(&client, path, ""));
    members.iter_mut().for_each(Server::kill);
    let member = &mut members[0];
    member.shell("mv out/version-2 data");
    flip_a_bit_in(member, "/damaged");
    member.spawn();
    member.await_log("the other members will supply the data");
    member.kill();
    for tool in ["recover zoo.cfg", "backup zoo.cfg monday", "export zoo.cfg again", "check zoo.cfg"] {
        assert!(member.data_fails(tool).contains("was set aside"), "{tool}");
    }
    assert_eq!(member.data("check zoo.cfg --zookeeper")[0]["files"], "ZooKeeper");
}
