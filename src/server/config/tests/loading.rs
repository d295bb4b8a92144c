use std::path::Path;
use std::time::Duration;

use super::super::{Address, Config, Role, table};
use super::{Home, THREE_MEMBERS, assert_refused};

#[test]
fn without_a_file_the_server_is_local() {
    let config = Config::from_sources(&[], None, &[]).unwrap();
    assert_eq!(config.client_address, Some(Address::new("127.0.0.1", 2181)));
    assert_eq!([&config.data_dir, &config.data_log_dir], [Path::new("./local/data"); 2]);
    assert!(config.force_sync && config.warnings.is_empty() && !config.is_ensemble());
    assert_eq!((config.autopurge_interval, config.autopurge_snap_retain_count), (None, None));
}

#[test]
fn defaults_follow_from_the_values_given() {
    let config = Home::new()
        .load("clientPort=2181\ntickTime=2000\nmaxClientCnxns=0\njute.maxbuffer=0x200000")
        .unwrap();
    assert_eq!(config.client_address, Some(Address::new("0.0.0.0", 2181)));
    assert_eq!([config.min_session_timeout, config.max_session_timeout], [4, 40].map(Duration::from_secs));
    assert_eq!([config.init_limit, config.sync_limit], [20, 10].map(Duration::from_secs));
    assert_eq!((config.max_connections_per_ip, config.max_frame_bytes), (None, 2 << 20));
    assert_eq!(config.effective["maxSessionTimeout"], "40000");
}

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let clean = "dataDir=/data/zoë\nclientPort=2181\nenforceQuota=true\n4lw.commands.whitelist=ruok,mntr\n";
    let utf16: Vec<_> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let saved = [
        format!("\u{feff}{clean}").into_bytes(),
        clean.replace('\n', "\r\n").into_bytes(),
        clean.replace('\n', "\r").into_bytes(),
        clean.replace('=', " :\t").replace('\n', " \u{a0}\n\n  ").into_bytes(),
        clean.replace("true", "TRUE").replace(',', ", \\\r\n    ").into_bytes(),
        clean.replace("enforceQuota", "zookeeper.enforceQuota").into_bytes(),
        [b"# Ren\xe9 keeps it in C:\\users\\\nclientPort=1\n", clean.as_bytes()].concat(),
        utf16,
    ];
    for bytes in saved {
        let home = Home::new();
        home.write("zoo.cfg", &bytes);
        let config = home.reload().unwrap();
        assert_eq!(config.data_dir, Path::new("/data/zoë"), "{}", bytes.escape_ascii());
        assert_eq!(config.client_address.unwrap().port, 2181);
        assert_eq!(config.admin.whitelist, ["ruok", "mntr"]);
        assert!(config.enforce_quota && config.warnings.is_empty());
    }
}

#[test]
fn later_sources_win_except_over_flags_that_zookeeper_alone_obeyed() {
    let home = Home::new();
    let file =
        home.write("zoo.cfg", "dataDir=/d\nclientPort=1\nsnapCount=30\nmaxCnxns=30\njute.maxbuffer=30");
    let flags = [
        (
            "SERVER_JVMFLAGS",
            "-Xmx1g -Dzookeeper.cnxTimeout=10 -DtickTime=10 -Dserver.port=80 -Dzookeeper.server.realm=R -Dfile.encoding=UTF-8",
        ),
        (
            "JVMFLAGS",
            "-Dzookeeper.cnxTimeout=20 -Dzookeeper.snapCount=20 -Djute.maxbuffer=20 -Dzookeeper.log.dir=/l",
        ),
    ];
    let flags = flags.map(|(name, words)| (name, words.to_owned()));
    let config =
        Config::from_sources(&flags, Some(&file), &[("zookeeper.maxCnxns".into(), "40".into())]).unwrap();
    let values = ["tickTime", "cnxTimeout", "jute.maxbuffer", "snapCount", "maxCnxns"]
        .map(|key| &config.effective[key]);
    assert_eq!(values, ["10", "20", "20", "30", "40"]);
    assert_eq!(config.warnings, [""; 0]);
}

#[test]
fn a_refusal_names_the_place_and_the_fix() {
    let cases: &[(&str, &[&str])] = &[
        ("tickTime=2s", &["zoo.cfg: line 2: tickTime=2s", "milliseconds", "from 1 to"]),
        ("clientPort=70000", &["clientPort=70000", "0 to 65535"]),
        ("clientPort=2181 # clients", &["line 2", "comment on a line of its own"]),
        ("enforceQuota=maybe", &["true or false"]),
        ("clientPortAddress=127.0.0.1", &["zoo.cfg", "add clientPort"]),
        ("minSessionTimeout=9000\nmaxSessionTimeout=8000", &["9000", "8000"]),
        ("dataDir=", &["dataDir is not set"]),
        ("dataDir=\nDataDir=/d", &["dataDir is not set", "DataDir is ignored; did you mean dataDir?"]),
        ("dataLogDir=C:\\users", &["line 2", "backslash"]),
        ("dataLogDir=\"/logs\"", &["line 2", "quotes"]),
        ("dataLogDir=/logs # fast disk", &["line 2", "comment on a line of its own"]),
        ("weight.1=2", &["weight.1", "majority"]),
        ("server.1=a:1:2|b:1:2", &["one address"]),
        ("server.1=a:1:2\nserver.01=b:1:2", &["id 1"]),
        ("server.1=a:1:2\ndynamicConfigFile=/f", &["move the server.N lines"]),
        (THREE_MEMBERS, &["myid is missing"]),
    ];
    for (lines, words) in cases {
        assert_refused(Home::new().load(lines), words);
    }
    let home = Home::new();
    assert_refused(home.reload(), &["cannot read", "zoo.cfg"]);
    home.write("zoo.cfg", b"dataDir=/zo\xeb");
    assert_refused(home.reload(), &["line 1", "UTF-8"]);
}

#[test]
fn an_unknown_key_suggests_the_nearest_and_a_needless_one_is_silent() {
    let config =
        Home::new().load("clientPort=1\nmaxclientcnxn=5\npreAllocSize=1\nlearner.asyncSending=true").unwrap();
    let [warning] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
    assert!(
        warning.ends_with("line 3: unknown setting maxclientcnxn is ignored; did you mean maxClientCnxns?")
    );
    assert_eq!(config.max_connections_per_ip, Some(60));
}

#[test]
fn quotes_and_an_empty_dynamic_file_get_a_warning() {
    let home = Home::new();
    let dynamic = home.write("dynamic", "");
    let lines =
        format!("clientPort=1\n4lw.commands.whitelist=\"*\"\ndynamicConfigFile={}", dynamic.display());
    let config = home.load(&lines).unwrap();
    let [quotes, empty] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
    assert!(quotes.contains("line 3") && quotes.contains("the quotes are part of the value"));
    assert!(empty.contains("lists no member"));
}

#[test]
fn myid_and_the_dynamic_file_may_come_from_windows() {
    let utf16 =
        |text: &str| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    let home = Home::new();
    let dynamic = home.write("dynamic", utf16("server.1=a:1:2;3\r\nserver.2=b:1:2;3\r\n"));
    let lines = format!("dynamicConfigFile={}", dynamic.display());
    home.write("myid.txt", "2");
    assert_refused(home.load(&lines), &["myid is missing", "rename myid.txt"]);
    home.write("myid", utf16("2 \r\n"));
    assert_eq!(home.load(&lines).unwrap().me().unwrap().id, 2);
    home.write("dynamic", "server.2=b:1:2;3 # rack 4");
    assert_refused(home.load(&lines), &["dynamic: line 1", "comment on a line of its own"]);
}

#[test]
fn words_that_zookeeper_ignored_turn_no_safeguard_off() {
    let config = Home::new().load("clientPort=1\nforceSync=false\nskipACL=true").unwrap();
    assert!(config.force_sync && !config.security.skip_acl);
    assert_eq!(config.warnings.len(), 2);
    let config = Home::new().load("forceSync=no\nskipACL=yes").unwrap();
    assert!(!config.force_sync && config.security.skip_acl);
}

#[test]
fn reports_hold_no_secret() {
    let lines = "DigestAuthenticationProvider.superDigest=super:\\\n  hunter2AAAAAAAAAAAAAAAAAAAA=\n\
                 # DigestAuthenticationProvider.superDigest=super:hunter2\nssl.keystore.pasword=hunter2\nclientPort=7";
    let config = Home::new().load(lines).unwrap();
    let reports = format!("{} {:?} {:?}", config.file_text, config.effective, config.warnings);
    assert!(!reports.contains("hunter2") && config.file_text.contains("clientPort=7"), "{reports}");
}

#[test]
fn a_member_finds_its_own_line() {
    let home = Home::member("\u{feff} 0\r\n");
    let members = format!("{THREE_MEMBERS}server.0=[::1]:2888:3888:Observer;2190\n");
    let config = home.load(&members).unwrap();
    assert_eq!((config.my_id, config.peer_type, config.is_ensemble()), (Some(0), Role::Observer, true));
    assert_eq!(config.client_address, Some(Address::new("0.0.0.0", 2190)));
    let narrowed = home.load(&format!("{members}clientPortAddress=localhost")).unwrap();
    assert_eq!(narrowed.client_address, Some(Address::new("localhost", 2190)));
    assert_refused(home.load(&format!("{members}clientPort=2181")), &["2181", "server.0", "2190"]);
    assert_refused(home.load(THREE_MEMBERS), &["myid says 0", "no server.0"]);
    assert_refused(Home::member("one").load(THREE_MEMBERS), &["myid", "not a server id"]);
    assert_refused(Home::member("255").load("extendedTypesEnabled=true"), &["254"]);
}

#[test]
fn a_lone_member_is_standalone_unless_told_otherwise() {
    let home = Home::member("1");
    assert!(!home.load("server.1=a:1:2").unwrap().is_ensemble());
    assert!(home.load("server.1=a:1:2\nstandaloneEnabled=false").unwrap().is_ensemble());
}

#[test]
fn no_value_of_any_setting_panics() {
    let home = Home::new();
    let odd = [
        "-1",
        "0",
        "2147483647",
        "9223372036854775807",
        "-9223372036854775808",
        "0x",
        "NaN",
        "[",
        "é:;",
        "]:1:2",
    ];
    let mut refused = 0;
    for row in table::settings() {
        for text in odd {
            let pairs = [("dataDir", home.0.path().to_str().unwrap()), (&row.name.replace('*', "1"), text)];
            refused += usize::from(Config::from_pairs(pairs).is_err());
        }
    }
    assert!(refused > 0);
}
