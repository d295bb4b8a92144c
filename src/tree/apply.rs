//! Carries out transactions: the same on a leader, a follower, in recovery and in the history tools.

use super::{AclList, Change, Hint, Meta, Node, NodeId, Record, Tree, Txn};
use crate::protocol::{Malformed, path};

/// A transaction does not fit the tree, so one of the two is not what the leader had.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("a transaction does not fit the tree: {0}")]
pub struct Diverged(String);

impl Diverged {
    pub(super) fn at(path: &str) -> Self {
        Self(format!("{path:?}"))
    }
}

impl From<Malformed> for Diverged {
    fn from(malformed: Malformed) -> Self {
        Self(malformed.to_string())
    }
}

/// One step of a transaction, reported right after it was taken.
#[derive(Clone, Copy)]
pub enum Effect<'a> {
    Created { path: &'a str, node: &'a Node, parent: &'a Node, wants_stat: bool },
    Deleted { path: &'a str, acl: &'a AclList, parent: &'a Node },
    DataChanged { path: &'a str, node: &'a Node },
    AclChanged { path: &'a str, node: &'a Node },
    Checked,
}

impl Tree {
    /// Fails only if the record does not continue the log that built this tree.
    pub fn apply(
        &mut self,
        record: &Record,
        observe: &mut impl FnMut(&Self, Effect),
    ) -> Result<(), Diverged> {
        self.apply_hinted(record, &mut std::iter::empty(), observe)
    }

    /// Takes a hint for each path of [`Txn::add_paths`].
    pub fn apply_hinted(
        &mut self,
        record: &Record,
        hints: &mut impl Iterator<Item = Hint>,
        observe: &mut impl FnMut(&Self, Effect),
    ) -> Result<(), Diverged> {
        let mut hint = || hints.next().unwrap_or_default();
        let session = record.source.session;
        let unknown_session = || Diverged(format!("session {session:#x}"));
        self.zxid = record.zxid;
        match record.txn {
            Txn::Change(change) => self.apply_change(change, hint(), record.time_ms, observe)?,
            Txn::Multi(changes) => {
                for change in changes.iter() {
                    self.apply_change(change?, hint(), record.time_ms, observe)?;
                }
            }
            Txn::Refused(_) | Txn::MultiRefused { .. } | Txn::Sync { .. } => {}
            Txn::OpenSession { timeout_ms, password } => {
                self.restore_session(session, timeout_ms, password, record.owner());
            }
            Txn::ResumeSession { timeout_ms } => {
                let password = self.session(session).ok_or_else(unknown_session)?.password;
                self.restore_session(session, timeout_ms, password, record.owner());
            }
            Txn::CloseSession => {
                for node in self.remove_session(session).ok_or_else(unknown_session)?.ephemerals {
                    self.delete(node, &self.path_of(node), observe)?;
                }
            }
            Txn::Reconfig { config } => {
                let id = self.restore_config(config, record.zxid, record.time_ms)?;
                observe(self, Effect::DataChanged { path: path::CONFIG, node: self.node(id) });
            }
        }
        Ok(())
    }

    /// Fills `/zookeeper/config`, whose `mzxid` is the configuration's version.
    pub fn restore_config(&mut self, config: &str, version: i64, time_ms: i64) -> Result<NodeId, Diverged> {
        let id = self.existing(Hint::default(), path::CONFIG)?;
        self.update(id, |node| {
            node.set_data(Some(config.as_bytes()));
            node.change_meta(|meta| {
                meta.version = -1;
                meta.mzxid = version;
                meta.mtime = time_ms;
            });
        });
        Ok(id)
    }

    fn apply_change(
        &mut self,
        change: Change,
        hint: Hint,
        time_ms: i64,
        observe: &mut impl FnMut(&Self, Effect),
    ) -> Result<(), Diverged> {
        let zxid = self.zxid;
        match change {
            Change::Create { path, data, acl, kind, wants_stat } => {
                let parent = self.vacant_parent(hint, path, kind).ok_or_else(|| Diverged::at(path))?;
                let meta = Meta {
                    czxid: zxid,
                    mzxid: zxid,
                    pzxid: zxid,
                    ctime: time_ms,
                    mtime: time_ms,
                    kind,
                    ..Meta::default()
                };
                let id = self.insert(parent, path, data, acl, meta);
                self.update_meta(parent, |meta| {
                    meta.children_created = meta.children_created.wrapping_add(1);
                    meta.pzxid = zxid;
                });
                self.start_counting_if_stats_node(path);
                self.count_usage(path, 1, self.node(id).data_len() as i64);
                observe(
                    self,
                    Effect::Created { path, node: self.node(id), parent: self.node(parent), wants_stat },
                );
            }
            Change::Delete { path } => self.delete(self.existing(hint, path)?, path, observe)?,
            Change::SetData { path, data } => {
                let id = self.existing(hint, path)?;
                let growth = data.map_or(0, <[u8]>::len) as i64 - self.node(id).data_len() as i64;
                self.update(id, |node| {
                    node.set_data(data);
                    node.change_meta(|meta| {
                        meta.version = meta.version.wrapping_add(1);
                        meta.mzxid = zxid;
                        meta.mtime = time_ms;
                    });
                });
                self.count_usage(path, 0, growth);
                observe(self, Effect::DataChanged { path, node: self.node(id) });
            }
            Change::SetAcl { path, acl } => {
                let id = self.existing(hint, path)?;
                let (old, new) = (self.node(id).links().acl, self.acls.acquire(acl));
                self.update(id, |node| {
                    node.set_acl(new);
                    node.change_meta(|meta| meta.aversion = meta.aversion.wrapping_add(1));
                });
                self.acls.release(old);
                observe(self, Effect::AclChanged { path, node: self.node(id) });
            }
            Change::Check => observe(self, Effect::Checked),
        }
        Ok(())
    }

    fn delete(
        &mut self,
        id: NodeId,
        path: &str,
        observe: &mut impl FnMut(&Self, Effect),
    ) -> Result<(), Diverged> {
        if id == NodeId::ROOT || self.child_count(self.node(id)) > 0 {
            return Err(Diverged::at(path));
        }
        let (node, zxid) = (self.remove(id, path), self.zxid);
        let parent = node.links().parent;
        self.update_meta(parent, |meta| meta.pzxid = zxid);
        self.count_usage(path, -1, -(node.data_len() as i64));
        observe(self, Effect::Deleted { path, acl: self.acl(&node), parent: self.node(parent) });
        self.acls.release(node.links().acl);
        Ok(())
    }

    fn existing(&self, hint: Hint, path: &str) -> Result<NodeId, Diverged> {
        self.find_near(hint, path).ok_or_else(|| Diverged::at(path))
    }

    fn update_meta(&mut self, id: NodeId, change: impl FnOnce(&mut Meta)) {
        self.update(id, |node| node.change_meta(change));
    }
}
