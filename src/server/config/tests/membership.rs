use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::super::Membership;
use super::{Home, THREE_MEMBERS, assert_refused};

fn three() -> Membership {
    THREE_MEMBERS.parse().unwrap()
}

#[test]
fn the_config_text_is_zookeepers_and_parses_back() {
    let given =
        "server.10 = [::1]:2888:3888:observer;[::]:2181\r\nserver.2=b:2888:3888;2181\nversion=100000000";
    let membership: Membership = given.parse().unwrap();
    let text = "server.2=b:2888:3888:participant;0.0.0.0:2181\nserver.10=[::1]:2888:3888:observer;[::]:2181\n\
                version=100000000";
    assert_eq!(membership.to_string(), text);
    assert_eq!(text.parse::<Membership>().unwrap(), membership);
    assert_eq!((membership.voters().collect(), membership.version), (vec![2], 1 << 32));
}

#[test]
fn members_leave_before_others_join() {
    let next = three()
        .reconfigured(Some("server.4=a:2888:3888, server.2=b:1:2:observer"), Some("1, 9"), None)
        .unwrap();
    assert_eq!(next.voters().collect::<Vec<_>>(), [3, 4]);
    assert_eq!(next.members.len(), 3);
}

#[test]
fn a_whole_new_list_overrides_the_rest() {
    let next = three().reconfigured(Some("nonsense"), Some("7"), Some("server.7=g:1:2,version=5")).unwrap();
    assert_eq!(next.to_string(), "server.7=g:1:2:participant\nversion=0");
}

#[test]
fn a_bad_reconfig_gives_its_reason() {
    for (joining, reason) in [
        ("server.4=d:2888", "host:quorumPort:electionPort"),
        ("server.4=::1:2888:3888", "brackets"),
        ("server.4=d:1:1", "must differ"),
        ("server.4=d:1:2:leader", "participant or observer"),
        ("server.-4=d:1:2", "not a server id"),
        ("server.4=d e:1:2", "not a host name"),
        ("server.4=A:3888:1", "server.1 and server.4"),
        ("server.4=d:1:2;b:2888", "server.2 and server.4"),
        ("group.1=1:2:3", "majority"),
        ("4", "server.N="),
    ] {
        assert_refused(three().reconfigured(Some(joining), None, None), &[reason]);
    }
    assert_refused(three().reconfigured(None, Some("1,2,3"), None), &["no member can vote"]);
}

#[test]
fn a_persisted_membership_is_the_next_starts() {
    let home = Home::member("1");
    let config =
        home.load(&format!("# ours\r\nclientPort=2181\r\n{THREE_MEMBERS}# last\r\ntickTime = 500")).unwrap();
    let original = fs::read(home.path("zoo.cfg")).unwrap();
    fs::set_permissions(home.path("zoo.cfg"), Permissions::from_mode(0o640)).unwrap();

    for (version, joining, port) in
        [(0x1f, "server.4=d:1:2", 2181), (0x20, "server.1=a:2888:3888;2182", 2182)]
    {
        let next = Membership { version, ..config.members.reconfigured(Some(joining), None, None).unwrap() };
        config.persist_membership(&next).unwrap();
        let restarted = home.reload().unwrap();
        assert_eq!((restarted.members, restarted.client_address.unwrap().port), (next, port));
    }

    let text = fs::read_to_string(home.path("zoo.cfg")).unwrap();
    let pointer = format!("dynamicConfigFile={}", home.path("zoo.cfg.dynamic.20").display());
    assert_eq!(text.split_once('\n').unwrap().1, format!("# ours\r\n{pointer}\r\n# last\r\ntickTime = 500"));
    assert_eq!(fs::read(home.path("zoo.cfg.bak")).unwrap(), original);
    assert_eq!(fs::metadata(home.path("zoo.cfg")).unwrap().permissions().mode() & 0o777, 0o640);
}
