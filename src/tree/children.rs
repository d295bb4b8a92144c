//! One parent's children, found by the hash of their name.

use hashbrown::HashTable;

use super::NodeId;

/// Each child's hash is kept beside it, so that growing the table touches no node.
#[derive(Default)]
pub struct Children {
    table: HashTable<(u32, NodeId)>,
    /// All nodes below the parent, so that counting them never walks the tree.
    pub descendants: usize,
}

/// Stretches a stored hash for a `HashTable`, which takes its slot from the low bits and its tag from the high.
pub fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Children {
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + use<'_> {
        self.table.iter().map(|&(_, child)| child)
    }

    pub fn find(&self, hash: u32, has_name: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.table
            .find(widen(hash), |&(stored, child)| stored == hash && has_name(child))
            .map(|&(_, child)| child)
    }

    pub fn insert(&mut self, hash: u32, child: NodeId) {
        self.table.insert_unique(widen(hash), (hash, child), |&(hash, _)| widen(hash));
    }

    pub fn remove(&mut self, hash: u32, child: NodeId) {
        if let Ok(entry) = self.table.find_entry(widen(hash), |&(_, stored)| stored == child) {
            entry.remove();
        }
        // Listing costs the table's capacity, so a queue that once was long must not stay wide.
        if self.table.capacity() > 8 * (self.table.len() + 2) {
            self.table.shrink_to(2 * self.table.len(), |&(hash, _)| widen(hash));
        }
    }
}
