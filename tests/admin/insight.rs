//! Finding out why it is slow: load by path and session, metrics, and the warnings in the log.

use std::thread;
use std::time::Duration;

use crate::shared::eventually;
use crate::shared::process::Port;
use crate::shared::request::{children, create, get, multi, set};
use crate::shared::server::standalone;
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
