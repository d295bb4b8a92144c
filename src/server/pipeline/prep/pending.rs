//! The tree as it will be once every prepared change is applied: an overlay on the real one.

use std::collections::HashMap;

use crate::protocol::path;
use crate::tree::{AclList, NodeId, NodeKind, Session, Tree};

/// The overlay is swept when it has grown by this much, or has doubled.
const SWEEP_GROWTH_MIN: usize = 2048;

/// What the checks need to know about a node.
#[derive(Clone)]
pub struct NodeState {
    pub version: i32,
    pub aversion: i32,
    pub children_created: i64,
    pub child_count: usize,
    pub data_len: usize,
    pub mtime: i64,
    pub kind: NodeKind,
    pub acl: AclList,
}

impl NodeState {
    pub fn of(tree: &Tree, id: NodeId) -> Self {
        let node = tree.node(id);
        let meta = node.meta();
        Self {
            version: meta.version,
            aversion: meta.aversion,
            children_created: meta.children_created,
            child_count: tree.child_count(node),
            data_len: node.data_len(),
            mtime: meta.mtime,
            kind: meta.kind,
            acl: tree.acl(node).clone(),
        }
    }
}

struct Entry {
    zxid: i64,
    /// `None` for a deleted node.
    state: Option<NodeState>,
}

/// An entry stays true after it is applied, because every later change to its node replaces it. Retiring
/// entries only frees memory.
#[derive(Default)]
pub struct Overlay {
    entries: HashMap<Box<str>, Entry, ahash::RandomState>,
    /// Sessions whose close is prepared, with its zxid. Their ephemerals are gone without an entry each.
    closed: HashMap<i64, i64, ahash::RandomState>,
    len_after_sweep: usize,
    /// What a multi has replaced so far, while one is being checked.
    undo: Option<Vec<(Box<str>, Option<Entry>)>>,
}

impl Overlay {
    pub fn get(&self, tree: &Tree, path: &str) -> Option<NodeState> {
        match self.entries.get(path) {
            Some(entry) => entry.state.clone(),
            None => tree
                .find(path)
                .map(|id| NodeState::of(tree, id))
                .filter(|node| node.kind.owner().is_none_or(|owner| !self.closed.contains_key(&owner))),
        }
    }

    pub fn set(&mut self, path: &str, zxid: i64, state: Option<NodeState>) {
        let replaced = self.entries.insert(path.into(), Entry { zxid, state });
        if let Some(undo) = &mut self.undo {
            undo.push((path.into(), replaced));
        }
    }

    /// Takes away a leaf that exists.
    pub fn delete(&mut self, tree: &Tree, path: &str, zxid: i64) {
        self.drop_children(tree, path::split(path).map_or(path::ROOT, |(parent, _)| parent), 1, zxid);
        self.set(path, zxid, None);
    }

    /// Takes away the session's ephemerals: those in the tree, and any at `new_paths`.
    pub fn close_session(
        &mut self,
        tree: &Tree,
        session: i64,
        new_paths: impl Iterator<Item = Box<str>>,
        zxid: i64,
    ) {
        // Those without an entry are only counted, by parent.
        let mut untouched = HashMap::<NodeId, usize, ahash::RandomState>::default();
        let mut touched: Vec<_> = new_paths.collect();
        for id in tree.session(session).into_iter().flat_map(Session::ephemerals) {
            let path = tree.path_of(id);
            if self.entries.contains_key(path.as_str()) {
                touched.push(path.into());
            } else {
                *untouched.entry(tree.parent(id)).or_default() += 1;
            }
        }
        self.closed.insert(session, zxid);
        for (parent, count) in untouched {
            self.drop_children(tree, &tree.path_of(parent), count, zxid);
        }
        for path in touched {
            if self.get(tree, &path).is_some_and(|node| node.kind.owner() == Some(session)) {
                self.delete(tree, &path, zxid);
            }
        }
    }

    fn drop_children(&mut self, tree: &Tree, parent_path: &str, count: usize, zxid: i64) {
        let parent =
            self.get(tree, parent_path).map(|it| NodeState { child_count: it.child_count - count, ..it });
        self.set(parent_path, zxid, parent);
    }

    pub fn begin_multi(&mut self) {
        self.undo = Some(Vec::new());
    }

    pub fn end_multi(&mut self, succeeded: bool) {
        let undo = self.undo.take().unwrap_or_default();
        if succeeded {
            return;
        }
        for (path, replaced) in undo.into_iter().rev() {
            match replaced {
                Some(entry) => self.entries.insert(path, entry),
                None => self.entries.remove(&path),
            };
        }
    }

    pub fn retire_if_grown(&mut self, tree: &Tree) {
        if self.entries.len() >= self.len_after_sweep + self.len_after_sweep.max(SWEEP_GROWTH_MIN) {
            self.retire(tree);
        }
    }

    pub fn retire(&mut self, tree: &Tree) {
        self.entries.retain(|_, entry| entry.zxid > tree.zxid());
        self.closed.retain(|_, zxid| *zxid > tree.zxid());
        self.len_after_sweep = self.entries.len();
        self.entries.shrink_to(4 * self.len_after_sweep.max(SWEEP_GROWTH_MIN));
    }
}
