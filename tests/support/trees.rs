//! Large subtrees, made and deleted by multis. Nine tenths of the nodes are in folders of 500, and the rest in one.

use std::ops::Range;

use super::request::{self, Record};
use super::wire::Wire;

const BATCH_NODES: usize = 500;
const BATCHES_IN_FLIGHT: usize = 4;

pub fn plant(wire: &mut Wire, root: &str, count: usize, data_bytes: usize) {
    let data = vec![b'x'; data_bytes];
    wire.all_ok(folders(root, count).iter().map(|folder| request::create(folder, "")));
    for_each_node(wire, root, count, |path| request::create(path, &data));
}

pub fn fell(wire: &mut Wire, root: &str, count: usize) {
    for_each_node(wire, root, count, request::delete);
    wire.all_ok(folders(root, count).iter().rev().map(|folder| request::delete(folder)));
}

fn batches(count: usize) -> Range<usize> {
    0..count.div_ceil(BATCH_NODES)
}

fn folder(root: &str, batch: usize) -> String {
    format!("{root}/{}", if batch.is_multiple_of(10) { 0 } else { batch })
}

fn folders(root: &str, count: usize) -> Vec<String> {
    let own = batches(count).filter(|&batch| batch == 0 || !batch.is_multiple_of(10));
    [root.to_owned()].into_iter().chain(own.map(|batch| folder(root, batch))).collect()
}

fn for_each_node(wire: &mut Wire, root: &str, count: usize, request: impl Fn(&str) -> Record) {
    for batch in batches(count) {
        let (folder, nodes) = (folder(root, batch), batch * BATCH_NODES..(batch + 1) * BATCH_NODES);
        wire.send([request::multi(nodes.map(|node| request(&format!("{folder}/node-{node}"))))]);
        if batch.is_multiple_of(BATCHES_IN_FLIGHT) {
            wire.settle();
        }
    }
    wire.settle();
}
