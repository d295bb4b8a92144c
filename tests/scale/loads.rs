//! The loads: how each grows, and how it goes.

use std::thread;

use crate::support::request::op;
use crate::support::server::Server;
use crate::support::wire::{Hello, Wire};
use crate::support::{eventually, trees};

pub struct Load {
    pub name: &'static str,
    pub count: usize,
    /// For each item.
    pub bytes_max: f64,
    pub grow: fn(&Server, usize) -> Vec<Wire>,
    pub remove: fn(&Server, usize, Vec<Wire>),
}

pub const LOADS: [Load; 4] = [
    Load { name: "nodes", count: 10_000_000, bytes_max: 400.0, grow: add_nodes, remove: remove_nodes },
    Load { name: "connections", count: 15_000, bytes_max: 4096.0, grow: connect_many, remove: hang_up },
    Load {
        name: "watches, each on its own path",
        count: 5_000_000,
        bytes_max: 100.0,
        grow: |server, count| add_watches(server, count, 100, false),
        remove: hang_up,
    },
    Load {
        name: "watches, 1,000 on each path",
        count: 5_000_000,
        bytes_max: 100.0,
        grow: |server, count| add_watches(server, count, 1000, true),
        remove: hang_up,
    },
];

const NODE_DATA_BYTES: usize = 32;

/// Its session needs no pings.
pub fn connect(server: &Server) -> Wire {
    server.greet(Hello::lasting(3_600_000)).expect("the server takes the handshake")
}

/// The server writes snapshots of its own accord as the tree grows.
fn add_nodes(server: &Server, count: usize) -> Vec<Wire> {
    let mut wire = connect(server);
    trees::plant(&mut wire, "/nodes", count, NODE_DATA_BYTES);
    assert!(wire.count_below("/nodes") >= count);
    vec![wire]
}

fn remove_nodes(server: &Server, count: usize, mut wires: Vec<Wire>) {
    trees::fell(&mut wires[0], "/nodes", count);
    let log = server.log();
    let snapshots: Vec<_> = log.lines().filter(|line| line.contains("wrote a snapshot")).collect();
    snapshots.iter().for_each(|line| println!("{line}"));
    assert!(count < 1_000_000 || !snapshots.is_empty(), "no snapshot was written");
}

fn connect_many(server: &Server, count: usize) -> Vec<Wire> {
    const THREADS: usize = 10;
    let connect_share = || {
        let used = |mut wire: Wire| (wire.text("/probe"), wire).1;
        (0..count / THREADS).map(|_| used(connect(server))).collect::<Vec<_>>()
    };
    thread::scope(|scope| {
        [(); THREADS]
            .map(|()| scope.spawn(connect_share))
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .collect()
    })
}

/// Watches for the creation of paths of 30 bytes, set as a client restores them.
fn add_watches(server: &Server, count: usize, connections: usize, share_paths: bool) -> Vec<Wire> {
    const SET_WATCHES: i32 = 101;
    let mut wires = connect_many(server, connections);
    for (number, wire) in wires.iter_mut().enumerate() {
        let owner = if share_paths { 0 } else { number };
        let paths: Vec<_> =
            (0..count / connections).map(|at| format!("/services/{owner:04}/instance-{at:06}")).collect();
        for paths in paths.chunks(2000) {
            wire.ok(op(SET_WATCHES).long(0).int(0).list(paths).int(0));
        }
    }
    eventually("all watches to be counted", || server.metric("watch_count") == count as u64);
    wires
}

/// All at once.
fn hang_up(server: &Server, _: usize, wires: Vec<Wire>) {
    drop(wires);
    // The two probes, and the connection that asks.
    eventually("the connections to close", || server.metric("num_alive_connections") <= 3);
    eventually("the watches to go", || server.metric("watch_count") == 0);
}
