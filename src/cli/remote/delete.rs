//! Deletes a subtree while walking it, children first, in pipelined multis.

use std::collections::VecDeque;
use std::mem;

use super::{At, NodeError, Walk};
use crate::client::{Client, Error, Op, OpResult, Pending};

/// zkCli's default number of deletions in one multi.
pub const DELETE_BATCH: usize = 1000;
/// Keeps a multi well under the usual limit on a request, however long the paths.
const BATCH_BYTES_MAX: usize = 256 << 10;
const OP_OVERHEAD_BYTES: usize = 32;
const NODES_IN_FLIGHT_MAX: usize = 8192;

/// Stops at the first failure. A refused deletion is an [`Error::Multi`] with the path of that node.
/// `visited` hears of each node, and can stop the work.
pub fn delete_tree<E: From<NodeError>>(
    client: &Client,
    top: &str,
    batch_nodes: usize,
    mut visited: impl FnMut() -> Result<(), E>,
) -> Result<(), E> {
    let mut batches = Batches { client, batch_nodes, next: Vec::new(), next_bytes: 0, sent: VecDeque::new() };
    // The last node visited, and its ancestors.
    let mut open = Vec::new();
    for node in Walk::new(client, top) {
        let node = node?;
        visited()?;
        open.drain(node.depth..).rev().try_for_each(|path| batches.add(path))?;
        open.push(node.path);
    }
    open.into_iter().rev().try_for_each(|path| batches.add(path))?;
    batches.send();
    Ok(batches.settle(0)?)
}

struct Batches<'a> {
    client: &'a Client,
    batch_nodes: usize,
    next: Vec<String>,
    next_bytes: usize,
    sent: VecDeque<(Vec<String>, Pending<Vec<OpResult>>)>,
}

impl Batches<'_> {
    fn add(&mut self, path: String) -> Result<(), NodeError> {
        self.next_bytes += path.len() + OP_OVERHEAD_BYTES;
        self.next.push(path);
        if self.next.len() < self.batch_nodes && self.next_bytes < BATCH_BYTES_MAX {
            return Ok(());
        }
        self.send();
        self.settle(NODES_IN_FLIGHT_MAX / self.batch_nodes.clamp(16, NODES_IN_FLIGHT_MAX))
    }

    fn send(&mut self) {
        if !self.next.is_empty() {
            let pending = self.client.multi(self.next.iter().map(|path| Op::delete(path, None))).send();
            self.sent.push_back((mem::take(&mut self.next), pending));
            self.next_bytes = 0;
        }
    }

    fn settle(&mut self, batches_left: usize) -> Result<(), NodeError> {
        while self.sent.len() > batches_left
            && let Some((paths, pending)) = self.sent.pop_front()
        {
            let result = pending.wait();
            let culprit = if let Err(Error::Multi { index, .. }) = result { index } else { 0 };
            result.at(paths.get(culprit).unwrap_or(&paths[0]))?;
        }
        Ok(())
    }
}
