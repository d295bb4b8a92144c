//! Replays ZooKeeper's log over its fuzzy snapshot, on just those nodes that the log touches.
//!
//! Each node in the snapshot may already show any number of the transactions that follow. So nothing is
//! validated, and each step writes its outcome over what is there. Whatever it undoes, a later step does again.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::node::{Digest, StoredStat, owner_of};
use super::snapshot::StoredNode;
use super::txn::{Step, Txn};
use crate::protocol::{EncodedAcl, path};
use crate::tree::AclList;

pub struct TouchedNode {
    data: Option<Box<[u8]>>,
    acl: Option<AclList>,
    stat: StoredStat,
}

impl TouchedNode {
    pub fn as_stored<'a>(&'a self, path: &'a str) -> StoredNode<'a> {
        let acl = self.acl.as_ref().map(AclList::encoded);
        StoredNode { path, data: self.data.as_deref(), acl, stat: self.stat }
    }
}

#[derive(Default)]
pub struct Replay {
    /// Every path that the log may touch, with its node while there is one.
    pub nodes: HashMap<Box<str>, Option<Box<TouchedNode>>, ahash::RandomState>,
    pub sessions: BTreeMap<i64, i32>,
    /// Of the whole tree, untouched nodes included.
    pub digest: Digest,
    /// The paths that each owner has had at some time.
    owned: BTreeMap<i64, BTreeSet<Box<str>>>,
    acls: HashMap<Box<[u8]>, AclList, ahash::RandomState>,
}

impl Replay {
    /// Makes room for a node and its parent. True if either is new, and so has yet to be loaded.
    pub fn expect(&mut self, path: &str) -> bool {
        let before = self.nodes.len();
        for path in [path, parent_of(path)] {
            if !self.nodes.contains_key(path) {
                self.nodes.insert(path.into(), None);
            }
        }
        self.nodes.len() > before
    }

    /// Counts a node of the snapshot in the digest, and keeps it if it is expected.
    pub fn load(&mut self, node: &StoredNode) {
        self.digest.add(Digest::of(node.path, node.data, &node.stat));
        if self.nodes.contains_key(node.path) {
            self.keep(node);
        }
    }

    pub fn apply(&mut self, txn: &Txn) {
        let &Txn { session, zxid, time_ms, .. } = txn;
        for &step in &txn.steps {
            match step {
                Step::Create { path, data, acl, kind, parent_cversion } => {
                    let (czxid, mzxid, pzxid, ctime, mtime) = (zxid, zxid, zxid, time_ms, time_ms);
                    let owner = owner_of(kind);
                    let stat =
                        StoredStat { czxid, mzxid, pzxid, ctime, mtime, owner, ..StoredStat::default() };
                    self.create(&StoredNode { path, data, acl: Some(acl), stat }, parent_cversion);
                }
                Step::Delete { path } => self.delete(path, zxid),
                Step::SetData { path, data, version } => self.update(path, |node| {
                    node.data = data.map(Box::from);
                    (node.stat.version, node.stat.mzxid, node.stat.mtime) = (version, zxid, time_ms);
                }),
                Step::SetAcl { path, acl, aversion } => {
                    let acl = self.interned(acl);
                    self.update(path, |node| (node.acl, node.stat.aversion) = (Some(acl), aversion));
                }
                Step::OpenSession { timeout_ms } => _ = self.sessions.insert(session, timeout_ms),
                Step::CloseSession => _ = self.close_session(session, zxid),
                Step::Failed { .. } => {}
            }
        }
    }

    /// Deletes the ephemerals whose session is gone, as ZooKeeper does when it starts, and counts them.
    pub fn delete_orphans(&mut self, zxid: i64, is_session_id: impl Fn(i64) -> bool) -> usize {
        let gone =
            self.owned.keys().filter(|&&owner| is_session_id(owner) && !self.sessions.contains_key(&owner));
        let gone: Vec<_> = gone.copied().collect();
        gone.into_iter().map(|session| self.close_session(session, zxid)).sum()
    }

    fn create(&mut self, node: &StoredNode, parent_cversion: Option<i32>) {
        let parent = parent_of(node.path);
        if self.stat(parent).is_none() {
            return;
        }
        let existed = self.remove(node.path);
        self.load(node);
        self.update(parent, |parent| {
            let cversion = parent_cversion.unwrap_or(parent.stat.cversion.wrapping_add((!existed).into()));
            if cversion > parent.stat.cversion {
                (parent.stat.cversion, parent.stat.pzxid) = (cversion, node.stat.czxid);
            }
        });
    }

    fn delete(&mut self, path: &str, zxid: i64) {
        self.remove(path);
        self.update(parent_of(path), |parent| parent.stat.pzxid = parent.stat.pzxid.max(zxid));
    }

    fn close_session(&mut self, session: i64, zxid: i64) -> usize {
        self.sessions.remove(&session);
        let mut paths = self.owned.remove(&session).unwrap_or_default();
        paths.retain(|path| self.stat(path).is_some_and(|stat| stat.owner == session));
        paths.iter().for_each(|path| self.delete(path, zxid));
        paths.len()
    }

    fn stat(&self, path: &str) -> Option<&StoredStat> {
        Some(&self.nodes.get(path)?.as_ref()?.stat)
    }

    fn keep(&mut self, node: &StoredNode) {
        if node.stat.owner != 0 {
            self.owned.entry(node.stat.owner).or_default().insert(node.path.into());
        }
        let acl = node.acl.map(|acl| self.interned(acl));
        let kept = TouchedNode { data: node.data.map(Box::from), acl, stat: node.stat };
        *self.nodes.get_mut(node.path).expect("the path is expected") = Some(Box::new(kept));
    }

    fn remove(&mut self, path: &str) -> bool {
        let removed = self.nodes.get_mut(path).and_then(Option::take);
        removed
            .inspect(|node| self.digest.subtract(Digest::of(path, node.data.as_deref(), &node.stat)))
            .is_some()
    }

    fn update(&mut self, path: &str, change: impl FnOnce(&mut TouchedNode)) {
        if let Some(Some(node)) = self.nodes.get_mut(path) {
            self.digest.subtract(Digest::of(path, node.data.as_deref(), &node.stat));
            change(node);
            self.digest.add(Digest::of(path, node.data.as_deref(), &node.stat));
        }
    }

    fn interned(&mut self, acl: EncodedAcl) -> AclList {
        if !self.acls.contains_key(acl.0) {
            self.acls.insert(acl.0.into(), AclList::new(acl));
        }
        self.acls[acl.0].clone()
    }
}

pub fn parent_of(path: &str) -> &str {
    path::split(path).map_or(path::ROOT, |(parent, _)| parent)
}
