//! `make soak`: three members under churn. Their memory, descriptors and disks must level off, and memory must
//! come back once a large subtree is deleted.

mod churn;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/trial.rs"]
mod trial;

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use support::ensemble::Ensemble;
use support::server::Server;
use support::trees;
use trial::{eventually, variable};

/// Without `snapRetainCount` up to 1 GiB of log is kept, which a short soak would not see level off.
const SETTINGS: &str = "autopurge.snapRetainCount=3\nsnapCount=10000\nsnapSizeLimitInKb=8192\n\
                        znode.container.checkIntervalMs=500\nznode.container.maxPerMinute=1000000";
const MIB: u64 = 1 << 20;

struct Resource {
    name: &'static str,
    read: fn(&Server) -> u64,
    /// Besides a tenth, how far the last third's median may lie above the middle third's.
    slack: u64,
}

const RESOURCES: [Resource; 6] = [
    Resource { name: "memory, MiB", read: |it| it.process().resident_bytes() / MIB, slack: 8 },
    Resource { name: "descriptors", read: |it| it.process().descriptors(), slack: 8 },
    Resource { name: "disk, MiB", read: |it| disk_bytes(it) / MIB, slack: 48 },
    Resource { name: "nodes", read: |it| it.metric("znode_count"), slack: 500 },
    Resource { name: "sessions", read: |it| it.metric("global_sessions"), slack: 20 },
    Resource { name: "watches", read: |it| it.metric("watch_count"), slack: 200 },
];

fn main() -> ExitCode {
    trial::verdict(run())
}

fn run() -> Result<()> {
    let (seconds, rate) = (variable("DURATION", 120), variable("RATE", 2000.0));
    ensure!(seconds >= 3, "DURATION must be at least 3");
    let ensemble = Ensemble::new(3, SETTINGS).started();
    let (hosts, end) = (ensemble.hosts(), Instant::now() + Duration::from_secs(seconds));
    let churn = thread::spawn(move || churn::run(&hosts, rate, end));
    let mut samples = Vec::new();
    while Instant::now() < end {
        samples.push(RESOURCES.map(|resource| ensemble.iter().map(resource.read).max().unwrap_or(0)));
        thread::sleep(Duration::from_secs(seconds) / 300);
    }
    let tally = churn.join().expect("the load panicked")?;
    ensure!(tally.is_a_real_load(), "too little of the load got through: {tally:?}");
    let returned = delete_subtree(&ensemble, variable("NODES", 1_000_000));

    println!("\n{seconds} s: {tally:?}\nThe highest member's median in each third of the run:");
    let mut growing = Vec::<&str>::new();
    for (at, Resource { name, slack, .. }) in RESOURCES.iter().enumerate() {
        let thirds = samples.chunks(samples.len().div_ceil(3));
        let medians: Vec<_> = thirds.map(|third| median(third.iter().map(|sample| sample[at]))).collect();
        println!("{name:>12}: {medians:?}");
        growing.extend((medians[2] > medians[1] + medians[1] / 10 + slack).then_some(*name));
    }
    ensure!(growing.is_empty(), "these did not level off: {growing:?}");
    returned
}

/// With no other load, since an allocator that tidies up only when it is used would pass under one.
fn delete_subtree(ensemble: &Ensemble, nodes: usize) -> Result<()> {
    let memory = || ensemble.iter().map(|it| it.process().resident_bytes() / MIB).collect::<Vec<_>>();
    let (mut wire, before) = (ensemble[0].connect(), memory());
    trees::plant(&mut wire, "/subtree", nodes, 100);
    let full = memory();
    trees::fell(&mut wire, "/subtree", nodes);
    let deleted = Instant::now();
    let outcome = eventually("three quarters of the subtree's memory to come back", || {
        let now = memory();
        ensure!(
            (0..now.len()).all(|at| 4 * now[at] <= 3 * before[at] + full[at].max(before[at] + 64)),
            "it stays"
        );
        Ok(())
    });
    let (after, waited) = (memory(), deleted.elapsed());
    println!(
        "MiB of each member: {before:?}, with {nodes} nodes {full:?}, and {after:?} {waited:.0?} after them"
    );
    outcome
}

fn disk_bytes(server: &Server) -> u64 {
    server.data_files("").iter().filter_map(|file| fs::metadata(file).ok()).map(|file| file.len()).sum()
}

fn median(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<_> = values.collect();
    values.sort_unstable();
    values[values.len() / 2]
}
