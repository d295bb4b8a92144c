//! Brings the nodes that a batch will need into the processor's cache.
//!
//! A lookup in a large tree is a chain of cache misses. Taking many lookups one link at a time lets their
//! misses overlap.

use std::hint::black_box;

use super::{NodeId, Tree};
use crate::protocol::path;

/// A smaller tree stays in the cache by itself.
const NODES_MIN: usize = 4096;
const LOOKUPS_AT_ONCE: usize = 32;
/// A node's name and a typical value.
const CONTENT_BYTES: usize = 128;

impl Tree {
    /// Changes nothing, and takes any bytes for a path.
    pub fn warm<'p>(&self, paths: impl IntoIterator<Item = &'p [u8]>) {
        if self.node_count() < NODES_MIN {
            return;
        }
        let mut walks = paths.into_iter().map(|path| (NodeId::ROOT, path::names_in(path)));
        let (mut group, mut probes) =
            (Vec::with_capacity(LOOKUPS_AT_ONCE), Vec::with_capacity(LOOKUPS_AT_ONCE));
        loop {
            group.extend(walks.by_ref().take(LOOKUPS_AT_ONCE));
            if group.len() < 2 {
                return;
            }
            while !group.is_empty() {
                group.retain_mut(|(at, names)| {
                    let Some(name) = names.next() else { return false };
                    let Some(table) = self.child_table(self.node(*at)) else { return false };
                    probes.push((table, self.name_hash(name)));
                    true
                });
                let mut probes = probes.drain(..);
                // The hash alone is good enough for a guess, and needs no look at the node.
                group.retain_mut(|(at, _)| {
                    let guess = probes.next().and_then(|(table, hash)| table.find(hash, |_| true));
                    let Some(child) = guess else { return false };
                    *at = child;
                    true
                });
                // One pass for the arena's slots, and one for the nodes that they point to.
                for (at, _) in &group {
                    black_box(self.nodes.get(*at).is_some());
                }
                for (at, _) in &group {
                    black_box(self.node(*at).touch(CONTENT_BYTES));
                }
            }
        }
    }
}
