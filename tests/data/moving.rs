//! Export, import, and the guard between them.

use std::fs;
use std::time::Duration;

use rookery::client::CreateOptions;

use crate::support::{Server, create, exists};

#[test]
fn an_export_starts_another_server_with_the_same_tree() {
    let old = Server::started();
    let client = old.client();
    create(&client, "/é", "data");
    let kinds =
        [CreateOptions::EPHEMERAL, CreateOptions::CONTAINER, CreateOptions::ttl(Duration::from_secs(9999))];
    for (options, name) in kinds.iter().zip(["/é/a", "/é/b", "/é/c"]) {
        client.create(name, "", options).wait().unwrap();
    }
    let mut new = Server::new();
    let export = format!("export zoo.cfg {}", new.path("data").display());
    let (_, advice) = old.shell(&format!("rookery data {export}"));
    assert!(advice.contains("extendedTypesEnabled") && advice.contains("will expire"), "{advice}");
    assert!(old.data_fails(&export).contains("not empty"));

    assert_eq!(new.data("check zoo.cfg")[0]["files"], "ZooKeeper");
    new.start();
    assert_eq!(new.data("check zoo.cfg")[0]["files"], "Rookery");
    assert_eq!(new.data("tree zoo.cfg /é"), old.data("tree zoo.cfg /é"));
    let next = new.client().create("/é/n", "", &CreateOptions::PERSISTENT.sequential()).wait().unwrap();
    assert_eq!(next.0, "/é/n0000000003");
}

#[test]
fn after_an_export_in_place_rookery_starts_only_until_zookeeper_has_written() {
    let mut server = Server::started();
    create(&server.client(), "/a", "");
    assert!(server.data_fails("export zoo.cfg data").contains("in use"));
    server.kill();
    server.data("export zoo.cfg data");
    server.start();
    assert!(server.stderr().contains("was exported"));
    create(&server.client(), "/b", "");
    server.kill();
    server.data("export zoo.cfg data");
    assert!(server.path("data/version-2.aside.1").exists());

    // Another server's export stands in for the snapshot that ZooKeeper would write.
    let other = Server::started();
    let client = other.client();
    (0..20).for_each(|number| _ = create(&client, &format!("/newer{number}"), ""));
    let file = other.path(other.data("export zoo.cfg out")[0]["file"].as_str().unwrap());
    fs::copy(&file, server.path("data/version-2").join(file.file_name().unwrap())).unwrap();
    assert!(server.refusal().contains("two histories"));
    assert!(server.data_fails("check zoo.cfg").contains("two histories"));

    server.shell("mv data/rookery data/rookery.old && mv log/rookery log/rookery.old");
    server.start();
    assert!(exists(&server.client(), "/newer19"));
}

#[test]
fn files_that_cannot_be_imported_stop_the_start() {
    let mut server = Server::new();
    server.shell("mkdir data/version-2 && echo nonsense > data/version-2/snapshot.5");
    assert!(server.refusal().contains("snapshot.5"));
    assert!(server.refusal().contains("snapshot.5"), "a failed import leaves nothing to start from");
}

#[test]
fn arguments_that_would_miss_their_aim_are_refused() {
    let server = Server::started();
    for (arguments, cause) in [
        ("export zoo.cfg data/version-2/", "the folder above"),
        ("export zoo.cfg ''", "OUT is empty"),
        ("backup zoo.cfg ''", "OUT is empty"),
        ("restore zoo.cfg ''", "SOURCE is empty"),
        ("tree zoo.cfg --log-dir log", "goes with a SOURCE that is a folder"),
        ("restore zoo.cfg --at 1 --log-dir log", "goes with a SOURCE that is a folder"),
    ] {
        assert!(server.data_fails(arguments).contains(cause), "{arguments}");
    }
}
