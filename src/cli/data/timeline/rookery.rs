//! The timeline of Rookery's own files.
//!
//! It takes in every entry on disk, because the last acknowledged ones are not yet marked as committed there.

use std::fmt::Display;
use std::ops::ControlFlow;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Author, Event, Findings, State, Step, Timeline, Visitor};
use crate::cli::data::console::Console;
use crate::storage::{self, Damage, History, SnapshotMeta};
use crate::tree::{Effect, Entry, Record, Tree, Txn};

pub struct RookeryFiles<'a> {
    pub history: History,
    pub console: &'a Console,
}

/// A tree on its way through the log.
struct Cursor {
    /// Of the last entry that was applied whole.
    index: u64,
    term: u64,
    tree: Tree,
}

impl RookeryFiles<'_> {
    /// Oldest first. One whose start is damaged is left out.
    fn snapshots(&self) -> Vec<SnapshotMeta> {
        self.history.snapshots.iter().filter_map(|file| self.history.snapshot_meta(file.index).ok()).collect()
    }

    fn load(&self, index: u64) -> Result<Cursor> {
        self.console.doing(format_args!("reading snapshot.{index:016x}"));
        let (meta, tree) = self.history.load_snapshot(index).map_err(cause)?;
        Ok(Cursor { index, term: meta.term, tree })
    }

    /// Offers each record after the cursor to `step`, which applies it or stops.
    fn advance(
        &self,
        cursor: &mut Cursor,
        last_index: u64,
        mut step: impl FnMut(&mut Tree, &Record) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let place = SnapshotMeta { index: cursor.index, term: cursor.term, ..SnapshotMeta::default() };
        let Some(stretch) = self.history.stretch_after(&place) else { return Ok(ControlFlow::Continue(())) };
        let wanted = usize::try_from(last_index.saturating_sub(cursor.index)).unwrap_or(usize::MAX);
        for entry in stretch.entries_from(cursor.index + 1).take(wanted) {
            let entry = entry.map_err(cause)?;
            for record in Entry::new(storage::payload(&entry)).records() {
                self.console.count_txn();
                let record =
                    record.with_context(|| format!("cannot read entry {:#x} of the log", entry.index))?;
                if step(&mut cursor.tree, &record)?.is_break() {
                    return Ok(ControlFlow::Break(()));
                }
            }
            (cursor.index, cursor.term) = (entry.index, entry.term);
        }
        Ok(ControlFlow::Continue(()))
    }

    /// The newest snapshot that is not past `until` and can be read.
    fn load_before(&self, until: i64) -> Result<Cursor> {
        let mut failure = None;
        for file in self.history.snapshots.iter().rev() {
            if self.history.snapshot_meta(file.index).is_ok_and(|meta| meta.last_zxid > until) {
                continue;
            }
            match self.load(file.index) {
                Ok(cursor) => return Ok(cursor),
                Err(error) => _ = failure.get_or_insert(error),
            }
        }
        let oldest = self.snapshots().first().map_or(0, |meta| meta.last_zxid);
        Err(failure
            .unwrap_or_else(|| anyhow!("zxid {until:#x} is no longer retained: the oldest is {oldest:#x}")))
    }
}

impl Timeline for RookeryFiles<'_> {
    fn author(&self) -> Author {
        Author::Rookery
    }

    fn events(&self, after: i64, visit: Visitor) -> Result<()> {
        let snapshots = self.snapshots();
        let first = snapshots.partition_point(|meta| meta.last_zxid <= after).saturating_sub(1);
        let mut reached: Option<(u64, i64)> = None;
        for meta in &snapshots[first..] {
            match reached {
                Some((index, _)) if meta.index <= index => continue,
                Some((_, zxid)) if zxid < meta.last_zxid => {
                    self.console.note(format_args!(
                        "The log lacks what came after {zxid:#x}, up to {:#x}.",
                        meta.last_zxid
                    ));
                }
                _ => {}
            }
            let mut cursor = self.load(meta.index)?;
            if self
                .advance(&mut cursor, u64::MAX, |tree, record| apply_and_visit(tree, record, visit))?
                .is_break()
            {
                return Ok(());
            }
            reached = Some((cursor.index, cursor.tree.zxid()));
        }
        self.history.damage.first().map_or(Ok(()), |damage| Err(damage.clone().into()))
    }

    fn state(&self, until: Option<i64>) -> Result<State> {
        ensure!(
            until.is_some() || !self.history.stretches.is_empty(),
            "there are snapshots but no log; correct dataLogDir, or name the log's folder with --log-dir. \
             If it is lost, `--at {:#x}` names the newest snapshot",
            self.zxid_reached()
        );
        let limit = until.unwrap_or(i64::MAX);
        let mut cursor = self.load_before(limit)?;
        let flow = self.advance(&mut cursor, u64::MAX, |tree, record| match record.zxid > limit {
            true => Ok(ControlFlow::Break(())),
            false => apply(tree, record),
        });
        let (last, newest) = (cursor.tree.zxid(), self.history.snapshots.last().map_or(0, |file| file.index));
        let cut_short =
            |cause: &dyn Display| anyhow!("{cause}; `--at {last:#x}` names the last state that can be read");
        let has_ended = match flow {
            Ok(flow) => flow.is_continue(),
            Err(error) if !error.is::<Damage>() => return Err(error),
            Err(damage) if last < limit => return Err(cut_short(&damage)),
            Err(_) => false,
        };
        if has_ended && last < limit {
            if let Some(damage) = self.history.damage.last() {
                return Err(cut_short(damage));
            }
            let log_end = self.history.stretches.last().map(|stretch| stretch.last_index());
            if cursor.index < newest || log_end != Some(cursor.index) {
                return Err(cut_short(&"the log breaks off"));
            }
        }
        Ok(State { tree: cursor.tree, epoch: cursor.term })
    }

    fn verify(&self, findings: &mut Findings) -> Result<State> {
        findings.snapshots = self.history.snapshots.len();
        findings.damage.extend(self.history.damage.iter().map(ToString::to_string));
        if let (Some(member), Some(stretch)) = (self.history.member, self.history.stretches.last())
            && stretch.commit_index < stretch.last_index()
        {
            let count = stretch.last_index() - stretch.commit_index;
            findings
                .warnings
                .push(format!("entries that member {member} has not marked as committed yet: {count}"));
        }
        // Each snapshot must be the one before it plus the log between them.
        let mut replayed: Option<Cursor> = None;
        for file in &self.history.snapshots {
            let expected = replayed.take().and_then(|mut cursor| {
                let advanced = self.advance(&mut cursor, file.index, apply);
                _ = advanced.map_err(|error| findings.damage.push(format!("{error:#}"))).ok()?;
                (cursor.index == file.index).then(|| cursor.tree.digest())
            });
            match self.load(file.index) {
                Ok(cursor) if expected.is_some_and(|digest| digest != cursor.tree.digest()) => {
                    findings
                        .damage
                        .push(format!("snapshot.{:016x} does not match the log before it", file.index));
                }
                Ok(cursor) => (findings.verified_zxid, replayed) = (Some(cursor.tree.zxid()), Some(cursor)),
                Err(error) => findings.damage.push(format!("{error:#}")),
            }
        }
        drop(replayed);
        self.state(None)
    }

    fn zxid_reached(&self) -> i64 {
        self.snapshots().last().map_or(0, |meta| meta.last_zxid)
    }
}

/// Without the advice that is meant for a server that cannot start.
fn cause(error: storage::Error) -> anyhow::Error {
    match error {
        storage::Error::Damaged(damage) => damage.into(),
        storage::Error::Purged => anyhow!("the server purged a file while it was being read; try again"),
        other => other.into(),
    }
}

fn apply(tree: &mut Tree, record: &Record) -> Result<ControlFlow<()>> {
    tree.apply(record, &mut |_, _| {})?;
    Ok(ControlFlow::Continue(()))
}

fn apply_and_visit(tree: &mut Tree, record: &Record, visit: Visitor) -> Result<ControlFlow<()>> {
    let mut flow = Ok(ControlFlow::Continue(()));
    let mut emit = |step: Step| {
        if matches!(flow, Ok(ControlFlow::Continue(()))) {
            flow = visit(&Event {
                zxid: record.zxid,
                time_ms: record.time_ms,
                session: record.source.session,
                step,
            });
        }
    };
    tree.apply(record, &mut |tree, effect| match effect {
        Effect::Created { path, node, .. } => {
            let (data, acl, kind) = (node.data(), tree.acl(node).encoded(), node.meta().kind);
            emit(Step::Create { path, data, acl, kind, parent_cversion: None });
        }
        Effect::Deleted { path, .. } => emit(Step::Delete { path }),
        Effect::DataChanged { path, node } => {
            emit(Step::SetData { path, data: node.data(), version: node.meta().version })
        }
        Effect::AclChanged { path, node } => {
            emit(Step::SetAcl { path, acl: tree.acl(node).encoded(), aversion: node.meta().aversion });
        }
        Effect::Checked => {}
    })?;
    match record.txn {
        Txn::OpenSession { timeout_ms, .. } => emit(Step::OpenSession { timeout_ms }),
        Txn::CloseSession => emit(Step::CloseSession),
        Txn::Refused(code) | Txn::MultiRefused { code, .. } => emit(Step::Failed { code: code as i32 }),
        Txn::Change(_)
        | Txn::Multi(_)
        | Txn::Reconfig { .. }
        | Txn::Sync { .. }
        | Txn::ResumeSession { .. } => {}
    }
    flow
}
