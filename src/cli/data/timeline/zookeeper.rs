//! The timeline of ZooKeeper's `version-2/`.

use std::collections::{BTreeSet, HashMap};
use std::ops::ControlFlow;

use anyhow::Result;

use super::{Author, Event, Findings, State, Step, Timeline, Visitor};
use crate::cli::data::console::Console;
use crate::storage::zookeeper::{Folder, Imported, Txn, follows};

pub struct ZooKeeperFiles<'a> {
    pub folder: Folder,
    pub console: &'a Console,
}

impl Timeline for ZooKeeperFiles<'_> {
    fn author(&self) -> Author {
        Author::ZooKeeper
    }

    fn events(&self, after: i64, visit: Visitor) -> Result<()> {
        let (mut last, mut flow, mut owners) = (None, ControlFlow::Continue(()), Owners::default());
        for log in self.folder.logs_after(after) {
            self.folder.read_log(log, |txn| {
                let &Txn { zxid, time_ms, session, .. } = txn;
                match last {
                    // Only a request that could not be parsed repeats a zxid; anything else is a copy.
                    Some(last) if zxid <= last && !matches!(txn.steps[..], [Step::Failed { .. }]) => {
                        return Ok(flow);
                    }
                    Some(last) if zxid > last && !follows(last, zxid) => {
                        self.console
                            .note(format_args!("The log lacks what came between {last:#x} and {zxid:#x}."));
                    }
                    _ => {}
                }
                last = last.max(Some(zxid));
                let unlisted = owners.unlisted_deletes(txn);
                for step in unlisted.iter().map(|path| Step::Delete { path }).chain(txn.steps.iter().copied())
                {
                    flow = visit(&Event { zxid, time_ms, session, step })?;
                    if flow.is_break() {
                        break;
                    }
                }
                Ok(flow)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn state(&self, until: Option<i64>) -> Result<State> {
        let Imported { tree, epoch, warnings, .. } = self.folder.load(until)?;
        warnings.iter().for_each(|warning| self.console.note(format_args!("Warning: {warning}")));
        Ok(State { tree, epoch })
    }

    fn verify(&self, findings: &mut Findings) -> Result<State> {
        let Self { folder, .. } = self;
        findings.snapshots = folder.snapshots.len();
        for snapshot in &folder.snapshots {
            match folder.verify_snapshot(snapshot) {
                Ok(true) => {}
                Ok(false) => findings.warnings.push(format!("{} is unfinished", snapshot.path.display())),
                Err(error) => findings.damage.push(format!("{error:#}")),
            }
        }
        let unreadable = folder
            .logs
            .iter()
            .filter_map(|log| folder.read_log(log, |_| Ok(ControlFlow::Continue(()))).err());
        findings.damage.extend(unreadable.map(|error| format!("{error:#}")));
        let Imported { tree, epoch, verified_zxid, warnings, .. } = folder.load(None)?;
        findings.warnings.extend(warnings);
        findings.verified_zxid = verified_zxid;
        Ok(State { tree, epoch })
    }

    fn zxid_reached(&self) -> i64 {
        self.folder.files().map(|file| file.zxid).max().unwrap_or(0)
    }
}

/// The ephemerals that the log has shown. Before 3.6, the end of a session does not list them.
#[derive(Default)]
struct Owners {
    by_path: HashMap<String, i64>,
    by_session: HashMap<i64, BTreeSet<String>>,
}

impl Owners {
    fn unlisted_deletes(&mut self, txn: &Txn) -> BTreeSet<String> {
        for step in &txn.steps {
            match *step {
                Step::Create { path, kind, .. } if kind.owner().is_some() => {
                    self.by_path.insert(path.into(), txn.session);
                    self.by_session.entry(txn.session).or_default().insert(path.into());
                }
                Step::Delete { path } => {
                    let paths = self.by_path.remove(path).and_then(|owner| self.by_session.get_mut(&owner));
                    paths.map(|paths| paths.remove(path));
                }
                Step::CloseSession => {
                    let paths = self.by_session.remove(&txn.session).unwrap_or_default();
                    paths.iter().for_each(|path| _ = self.by_path.remove(path));
                    return paths;
                }
                _ => {}
            }
        }
        BTreeSet::new()
    }
}
