//! How Sync begins: with its own snapshot and log, or unformed.

use std::sync::Arc;

use anyhow::Result;
use log::{info, warn};

use super::replica::Replica;
use super::unformed::Unformed;
use super::{Member, Sync};
use crate::server::config::{Config, Membership};
use crate::server::ensemble::{Charter, Note, Peers, Rank, STANDALONE, conf_state_of, raft_id};
use crate::server::shared::Shared;
use crate::server::stage::Now;
use crate::storage::{self, Disk, Log, Opened, Options, Seed, SnapshotMeta, Staged};
use crate::tree::Tree;

impl Sync {
    /// `seed` is asked only if there is no snapshot, and `check_formed` only if there is or was one.
    pub fn open(
        shared: Arc<Shared>,
        disk: &Arc<dyn Disk>,
        options: Options,
        seed: impl FnOnce() -> Result<Seed>,
        check_formed: impl FnOnce() -> Result<()>,
        now: Now,
    ) -> Result<Self> {
        let rng = fastrand::Rng::with_seed(options.seed.rotate_left(32) ^ shared.boot);
        let Opened { mut log, snapshot } = open_or_set_aside(&shared.config, disk, options)?;
        let member = match snapshot {
            Some((mut meta, tree)) => {
                check_formed()?;
                info!(
                    "loaded a snapshot of {} nodes at zxid {:#x}; {} log entries follow it",
                    tree.node_count(),
                    tree.zxid(),
                    log.last_index() - meta.index
                );
                if shared.config.is_ensemble() && meta.conf_state.voters == [raft_id(STANDALONE)] {
                    become_first_member(&shared.config, &mut log, &mut meta, &tree)?;
                }
                Member::Replica(Replica::new(shared.clone(), log, meta, tree, rng, now)?)
            }
            None if Note::decode(log.note())?.is_repairing => {
                check_formed()?;
                Member::Unformed(Unformed::new(shared.clone(), log, Rank::default(), None, rng, now))
            }
            None => {
                let Seed { epoch, zxid, tree } = seed()?;
                Member::Unformed(Unformed::new(
                    shared.clone(),
                    log,
                    Rank { epoch, zxid },
                    Some(tree),
                    rng,
                    now,
                ))
            }
        };
        let mut sync = Self { shared, peers: Peers::default(), member: Some(member), has_news: false };
        sync.announce();
        Ok(sync)
    }
}

/// Damage stops a server that is alone. A member fetches the data from the others.
fn open_or_set_aside(config: &Config, disk: &Arc<dyn Disk>, options: Options) -> Result<Opened> {
    let has_other_voters = config.members.voters().any(|voter| Some(voter) != config.my_id);
    match storage::open(disk, &config.folders(), options.clone()) {
        Err(storage::Error::Damaged(damage)) if config.is_ensemble() && has_other_voters => {
            let aside = storage::set_aside(disk, &config.folders())?;
            warn!(
                "{damage}; the files are kept in {}, and the other members will supply the data",
                aside.display()
            );
            let mut opened = storage::open(disk, &config.folders(), options)?;
            opened.log.set_note(&Note { is_repairing: true, ..Note::default() }.encode());
            opened.log.flush()?;
            Ok(opened)
        }
        opened => Ok(opened?),
    }
}

/// A standalone server's data becomes that of an ensemble of one, which then grows to the listed members.
fn become_first_member(config: &Config, log: &mut Log, meta: &mut SnapshotMeta, tree: &Tree) -> Result<()> {
    let me = config.me().filter(|me| config.members.voters().any(|voter| voter == me.id));
    let me = me.ok_or_else(|| {
        anyhow::anyhow!("a standalone server's data cannot go to an observer: make it a participant")
    })?;
    let members = Membership { members: [(me.id, me.clone())].into(), version: 0 };
    meta.conf_state = conf_state_of(&members);
    meta.membership = Charter { members, ..Charter::parse(&meta.membership)? }.to_text();
    log.add_snapshot(Staged::write(log.store(), meta.clone(), tree.freeze())?.keep()?);
    info!("this standalone server's data now starts an ensemble");
    Ok(())
}
