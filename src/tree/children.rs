//! One parent's children, found by the hash of their name.

use hashbrown::HashTable;

use super::NodeId;

/// Each child's hash is kept beside it, so that growing the table touches no node.
#[derive(Default)]
pub struct Children(HashTable<(u32, NodeId)>);

/// The table takes its slot from the low bits and its tag from the high ones.
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Children {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> + use<'_> {
        self.0.iter().map(|&(_, child)| child)
    }

    pub fn find(&self, hash: u32, has_name: impl Fn(NodeId) -> bool) -> Option<NodeId> {
        self.0
            .find(widen(hash), |&(stored, child)| stored == hash && has_name(child))
            .map(|&(_, child)| child)
    }

    pub fn insert(&mut self, hash: u32, child: NodeId) {
        self.0.insert_unique(widen(hash), (hash, child), |&(hash, _)| widen(hash));
    }

    pub fn remove(&mut self, hash: u32, child: NodeId) {
        if let Ok(entry) = self.0.find_entry(widen(hash), |&(_, stored)| stored == child) {
            entry.remove();
        }
        // Listing costs the table's capacity, so a queue that once was long must not stay wide.
        if self.0.capacity() > 8 * (self.0.len() + 2) {
            self.0.shrink_to(2 * self.0.len(), |&(hash, _)| widen(hash));
        }
    }
}
