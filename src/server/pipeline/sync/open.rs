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
    let mut opened = match storage::open(disk, &config.folders(), options.clone()) {
        Err(storage::Error::Damaged(damage)) if config.is_ensemble() && has_other_voters => {
            let aside = storage::set_aside(disk, &config.folders())?;
            warn!(
                "{damage}; the files are kept in {}, and the other members will supply the data",
                aside.display()
            );
            storage::open(disk, &config.folders(), options)?
        }
        opened => opened?,
    };
    let Opened { log, snapshot } = &mut opened;
    if log.store().has_repair_mark()? {
        // With a snapshot, the move never began and the damage has been put right since.
        if snapshot.is_none() {
            log.set_note(&Note { is_repairing: true, ..Note::default() }.encode());
            // Unlike a flush, this waits for the disk whatever `forceSync` says.
            log.close()?;
        }
        log.store().remove_repair_mark()?;
    }
    Ok(opened)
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

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;
    use crate::server::ensemble::State;
    use crate::storage::{RealDisk, SimulatedDisk};

    fn member_of_two(home: &TempDir) -> Arc<Shared> {
        fs::write(home.path().join("myid"), "1").unwrap();
        let data = home.path().to_str().unwrap();
        Arc::new(Shared::for_test(&[("dataDir", data), ("server.1", "a:1:2"), ("server.2", "b:1:2")]).0)
    }

    fn offers_seed(shared: &Arc<Shared>, disk: &Arc<dyn Disk>, options: Options) -> Result<bool> {
        let seed = || Ok(Seed { epoch: 0, zxid: 0, tree: Tree::default() });
        let sync = Sync::open(shared.clone(), disk, options, seed, || Ok(()), Now::read_clock())?;
        let Some(Member::Unformed(unformed)) = sync.member else { panic!("it has no data") };
        Ok(unformed.state() != State::Unformed(None))
    }

    #[test]
    fn a_damaged_member_offers_no_seed_wherever_its_start_is_cut_short() {
        let home = TempDir::new().unwrap();
        let (shared, damaged) = (member_of_two(&home), SimulatedDisk::new(1));
        let mut log =
            storage::open(&damaged.shared(), &shared.config.folders(), Options::tiny(1)).unwrap().log;
        let meta = SnapshotMeta { index: 1, term: 1, ..SnapshotMeta::default() };
        log.reset_to(Staged::write(log.store(), meta, Tree::default().freeze()).unwrap()).unwrap();
        drop(log);
        let snapshot = damaged.files().into_iter().find(|file| file.to_string_lossy().contains("/snapshot."));
        damaged.tamper(&snapshot.unwrap(), |bytes| bytes.truncate(bytes.len() - 1));

        let endings = [SimulatedDisk::restart, SimulatedDisk::lose_power];
        for (end, force_sync) in endings.into_iter().flat_map(|end| [(end, true), (end, false)]) {
            for operations in 0.. {
                let disk = damaged.copy(operations);
                let start = |seed| {
                    offers_seed(&shared, &disk.shared(), Options { force_sync, ..Options::tiny(seed) })
                };
                disk.stop_after(operations);
                let has_finished = start(2).is_ok();
                end(&disk);
                assert!(!start(3).unwrap(), "it forgot the repair after {operations} operations");
                if has_finished {
                    break;
                }
            }
        }
    }

    #[test]
    fn a_restore_ends_a_repair_that_was_cut_short() {
        let (home, disk) = (TempDir::new().unwrap(), Arc::new(RealDisk) as Arc<dyn Disk>);
        let shared = member_of_two(&home);
        storage::set_aside(&disk, &shared.config.folders()).unwrap();
        storage::plant(&shared.config.folders(), 0, &Tree::default()).unwrap();
        assert!(offers_seed(&shared, &disk, Options::tiny(1)).unwrap());
    }
}
