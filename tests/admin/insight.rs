//! Finding out why it is slow: load by path and session, metrics, and the warnings in the log.

use std::thread;
use std::time::Duration;

use crate::shared::eventually;
use crate::shared::process::Port;
use crate::shared::request::{children, create, get, multi, set};
use crate::shared::server::{Kind, Server, standalone};
use crate::shared::wire::Hello;
use crate::support::{Admin, with_admin};

#[test]
fn a_rogue_among_a_hundred_quiet_clients_is_named() {
    let (server, admin) = with_admin("");
    let (mut rogue, mut quiet) = (server.connect(), (0..100).map(|_| server.connect()).collect::<Vec<_>>());
    rogue.all_ok((0..100).map(|at| create(&format!("/quiet{at}"), "")).chain([create("/hot", "")]));
    let session = format!("{:#x}", rogue.hello.session);
    eventually("the rogue at the top", || {
        quiet.iter_mut().zip(0..).for_each(|(wire, at)| drop(wire.ok(get(&format!("/quiet{at}"), false))));
        rogue.all_ok((0..2000).map(|_| get("/hot", false)));
        let load = admin.report("load");
        ["paths", "sessions"]
            .iter()
            .all(|by| load[by][0]["path"] == "/hot" && load[by][0]["session"] == session)
    });
}

#[test]
fn metrics_have_a_port_of_their_own_and_bounded_labels() {
    let port = Admin(Port::reserve());
    let provider =
        "metricsProvider.className=org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
    let server = standalone(&format!(
        "{provider}\nmetricsProvider.httpHost=127.0.0.1\nmetricsProvider.httpPort={}",
        port.0.number()
    ));
    let mut wire = server.connect();
    wire.all_ok([create("/a\"b\\c", ""), multi([set("/a\"b\\c", "")])]);
    eventually("the escaped label", || {
        port.get("/metrics").text().contains(r#"write_per_namespace_count{key="a\"b\\c"} 2"#)
    });
    wire.all_ok((0..200).map(|at| create(&format!("/n{at}"), "")));
    eventually("the overflow", || port.get("/metrics").text().contains(r#"key="..""#));
    assert_eq!(port.get("/metrics").text().matches("write_per_namespace_count").count(), 101);
    assert_eq!(port.get("/commands/node").status, 404);
    assert_eq!(server.metric("cnt_updatelatency"), 203);
}

#[test]
fn the_log_names_a_pause_a_slow_stage_and_a_large_reply() {
    let server = standalone("slowRequestWarningMs=1\nstallWarningMs=100");
    let mut wire = server.connect();
    wire.all_ok((0..1100).map(|at| create(&format!("/{at:01000}"), "")));
    eventually("a named stage", || {
        wire.all_ok((0..8).map(|_| children("/")));
        server.log().contains("stage accounts for")
    });
    server.await_log("over the 1048575 that a Java client takes");
    server.freeze();
    thread::sleep(Duration::from_millis(800));
    server.thaw();
    server.await_log("the whole process stood still");
}

#[test]
fn namespaces_that_differ_have_names_that_differ_in_mntr() {
    let server = standalone("");
    server.connect().all_ok([create("/é", ""), create("/è", ""), set("/è", "")]);
    let count = |key| server.metric(&format!("cnt_{key}_write_per_namespace"));
    eventually("both counts", || [count("_c3_a9"), count("_c3_a8")] == [1, 2]);
}

#[test]
fn the_tree_browser_goes_only_so_far_into_long_chains_and_long_names() {
    let (server, admin) = with_admin("");
    server.connect().all_ok((1..=300).map(|depth| create(&"/a".repeat(depth), "")));
    assert_eq!(admin.report("subtrees")["subtrees"][0]["descendants"], 201);
    server.connect().all_ok(["x", "y", "z"].map(|it| create(&format!("/a/{}", it.repeat(600_000)), "")));
    let node = admin.report("node?path=/a");
    assert!(node["num_children"] == 4 && node["children"].to_string().len() < 1 << 20);
}

#[test]
fn the_log_and_the_page_warn_before_descriptors_run_out() {
    let admin = Admin(Port::reserve());
    let mut server = Server::new(Kind::Rookery).with(&admin.settings());
    server.launcher = ["sh", "-c", r#"ulimit -n 200 && exec "$@""#, "sh"].map(String::from).into();
    server.start();
    let warnings = || admin.report("status")["warnings"].to_string();
    assert!(!warnings().contains("descriptors"));
    let mut clients: Vec<_> = (server.process().descriptors()..135).map(|_| server.connect()).collect();
    assert!(warnings().contains("of 200 file descriptors are in use"));
    server.await_log("of 200 file descriptors are in use");
    clients.extend(std::iter::from_fn(|| server.greet(Hello::default())));
    assert_eq!(admin.get("/live").status, 200);
}
