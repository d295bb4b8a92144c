//! The load tool. These tests check what it counts and leaves behind, never how fast a server is.

use std::thread;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::shared::wait_for;
use crate::support::{Running, Site};

/// Runs until it is interrupted, on one key.
struct Endless {
    site: Site,
    bench: Running,
    key: String,
}

impl Endless {
    fn start(flags: &str) -> Self {
        let site = Site::new();
        let words = format!("--json -keys 1 -connections 1 -warmup 0 -duration 600 {flags}");
        let bench = Running::start(&mut site.command("bench", &words));
        site.client.add_auth("digest", "bench:bench").wait().unwrap();
        let root = wait_for("the load's root", || {
            site.client.children("/").wait().unwrap().into_iter().find(|name| name != "zookeeper")
        });
        let endless = Self { site, bench, key: format!("/{root}/0/0") };
        endless.await_sets(1);
        endless
    }

    fn await_sets(&self, count: i32) -> i32 {
        let version = || Some(self.site.client.exists(&self.key).wait().unwrap()?.version);
        wait_for("the writes", || version().filter(|&version| version >= count))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.bench.0), signal).unwrap();
    }

    fn interrupt(self) -> Value {
        self.signal(Signal::INT);
        let report = self.bench.finish().fails(130, "").json().remove(0);
        assert_clean(&self.site);
        report
    }
}

fn assert_clean(site: &Site) {
    assert_eq!(site.client.children("/").wait().unwrap(), ["zookeeper"]);
}

#[test]
fn every_operation_is_counted_and_nothing_is_left() {
    ["", "-direct", "-digest", "-direct -digest"].into_iter().for_each(every_operation);
}

fn every_operation(flags: &str) {
    let endless =
        Endless::start(&format!("-mix get,exists,list,set,multi,create,delete,ephemeral -size 3 {flags}"));
    endless.await_sets(2000);
    let report = endless.interrupt();
    let operations = report["operations"].as_object().unwrap();
    let sum: u64 = operations.values().map(|row| row["requests"].as_u64().unwrap()).sum();
    assert_eq!(
        (operations.len(), &report["total"]["requests"], &report["errors"]),
        (8, &json!(sum), &json!([]))
    );
}

#[test]
fn a_run_ends_by_itself_with_a_table() {
    let site = Site::new();
    let ran = Running::start(&mut site.command("bench", "-warmup 0.05 -duration 0.2 -keys 1500 -mix list"))
        .finish()
        .ok();
    assert!(ran.text().contains("p99.9 ms") && ran.text().ends_with("errors: 0\n"), "{}", ran.text());
    assert_clean(&site);
}

#[test]
fn latency_at_a_fixed_rate_runs_from_when_a_request_was_due() {
    ["", "-direct"].into_iter().for_each(latency_at_a_fixed_rate);
}

fn latency_at_a_fixed_rate(flags: &str) {
    let endless = Endless::start(&format!("-mix set -rate 1000 {flags}"));
    // Hundreds of requests fall due while the tool stands still, and each is then answered quickly.
    endless.signal(Signal::STOP);
    thread::sleep(Duration::from_millis(600));
    let before = endless.await_sets(1);
    endless.signal(Signal::CONT);
    endless.await_sets(before + 600);
    assert!(endless.interrupt()["total"]["latency_ms"]["p99"].as_f64().unwrap() > 300.0);
}

#[test]
fn wrong_replies_are_reported() {
    ["", "-direct"].into_iter().for_each(wrong_replies);
}

fn wrong_replies(flags: &str) {
    let endless = Endless::start(&format!("-mix get=100,set -depth 8 {flags}"));
    // Of the right length, so that only the bytes tell. Nearly always a get comes before the next set.
    for _ in 0..20 {
        let version = endless.site.client.set(&endless.key, &[b'x'; 100], None).wait().unwrap().version;
        endless.await_sets(version + 1);
    }
    let errors = endless.interrupt()["errors"].to_string();
    assert!(errors.contains(r#""operation":"get","reason":"wrong reply""#), "{errors}");
}

#[test]
fn failed_requests_are_reported_and_fail_the_run() {
    let site = Site::new();
    // One value fits in a request, but not the ten of a multi.
    let flags = "-warmup 0 -duration 0.5 -rate 20 -keys 1 -size 200000 -mix multi";
    let ran = Running::start(&mut site.command("bench", flags)).finish().fails(1, "");
    assert!(ran.text().contains("multi: a request of"), "{}", ran.text());
    assert_clean(&site);
}

#[test]
fn operations_of_several_steps_end_and_leave_nothing() {
    let site = Site::new();
    for name in ["lock", "session", "watch", "recursive"] {
        let flags = format!("--json -warmup 0 -duration 0.2 -keys 10 -connections 5 -mix {name}");
        let report = Running::start(&mut site.command("bench", &flags)).finish().ok().json().remove(0);
        assert!(report["operations"][name]["requests"].as_u64().unwrap() > 0, "{report}");
        assert_clean(&site);
    }
}

#[test]
fn a_kept_tree_has_its_shape_and_grows() {
    let site = Site::new();
    let run = |flags: &str| {
        let words = format!("-warmup 0 -duration 0.05 -mix get,list,create -width 4 -levels 3 {flags}");
        Running::start(&mut site.command("bench", &words)).finish()
    };
    for (keys, nodes) in [(6, 6 + 2 * 3), (9, 9 + 3 * 3), (5, 9 + 3 * 3)] {
        run(&format!("-keep kept -keys {keys}")).ok();
        assert_eq!(site.client.count_descendants("/kept").wait().unwrap(), nodes);
    }
    assert_eq!(site.client.children("/kept/2/level/level").wait().unwrap(), ["8"]);
    run("-keep kept -size 1").fails(1, "was not made by");
    run("-keep zookeeper").fails(1, "/zookeeper");
}

#[test]
fn bad_flags_are_refused() {
    let site = Site::new();
    for (flags, complaint) in [
        ("-mix put", "none of get"),
        ("-mix get=0", "above 0"),
        ("-duration NaN", "-duration takes a number"),
        ("-connections 0", "-connections takes a number from 1"),
        ("-depth 1 -rate 1", "not both"),
        ("-mix lock,get", "no other operation"),
        ("-mix session -depth 2", "only at -depth 1"),
        ("-mix watch -connections 1", "2 connections"),
        ("-keep a/b", "no slash"),
    ] {
        Running::start(&mut site.command("bench", flags)).finish().fails(2, complaint);
    }
}
