//! The slow work that Sync hands off. Snapshots have a thread to themselves, so that chores never wait for one.

use std::sync::Arc;
use std::time::Instant;

use log::{info, warn};
use raft::GetEntriesContext;

use super::{Fetched, ToSync};
use crate::server::config::Membership;
use crate::server::shared::Shared;
use crate::server::stage::{Now, Stage};
use crate::server::warn::warn_limited;
use crate::storage::{Fetch, PurgeJob, SnapshotMeta, SpareJob, Staged, Store};
use crate::tree::{Frozen, Tree};

pub enum ToSnapshots {
    Write(Arc<Store>, Box<SnapshotMeta>, Frozen),
    Purge(PurgeJob),
    /// Freeing a large tree would stall Final.
    Discard(Box<Tree>),
}

pub struct Snapshots(pub Arc<Shared>);

impl Stage for Snapshots {
    const NAME: &str = "snapshot";
    type Input = ToSnapshots;

    fn handle(&mut self, input: ToSnapshots, _: Now) -> anyhow::Result<()> {
        match input {
            ToSnapshots::Write(store, meta, tree) => {
                let (zxid, began) = (meta.last_zxid, Instant::now());
                let written = Staged::write(&store, *meta, tree).and_then(Staged::keep);
                self.0.metrics.snapshottime.record(began.elapsed());
                match &written {
                    Ok(file) => info!(
                        "wrote a snapshot at zxid {zxid:#x}: {} bytes in {:.0?}",
                        file.bytes,
                        began.elapsed()
                    ),
                    // The log still has everything.
                    Err(error) => {
                        self.0.metrics.snapshot_error_count.add(1);
                        warn_limited!("cannot write a snapshot, and will try again later: {error}");
                    }
                }
                self.0.send(ToSync::SnapshotWritten(written.ok()));
            }
            ToSnapshots::Purge(job) => {
                if let Err(error) = job.run() {
                    warn_limited!("cannot purge old files: {error}");
                }
            }
            ToSnapshots::Discard(tree) => drop(tree),
        }
        Ok(())
    }
}

pub enum ToChores {
    PrepareSegment(SpareJob),
    Fetch { fetch: Box<Fetch>, first_index: u64, context: GetEntriesContext },
    SaveMembership(Arc<Membership>),
}

pub struct Chores(pub Arc<Shared>);

impl Stage for Chores {
    const NAME: &str = "chores";
    type Input = ToChores;

    fn handle(&mut self, input: ToChores, _: Now) -> anyhow::Result<()> {
        match input {
            ToChores::PrepareSegment(job) => {
                if let Err(error) = job.run() {
                    warn_limited!("cannot prepare the next log segment: {error}");
                }
            }
            ToChores::Fetch { fetch, first_index, context } => {
                self.0.send(ToSync::Fetched(Box::new(Fetched {
                    first_index,
                    context,
                    entries: fetch.run(),
                })));
            }
            // The log has the last word on the members, so a read-only file does no harm.
            ToChores::SaveMembership(members) => {
                if let Err(error) = self.0.config.persist_membership(&members) {
                    warn!("cannot save the new members beside zoo.cfg: {error:#}");
                }
            }
        }
        Ok(())
    }
}
