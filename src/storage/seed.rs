//! What a server that has no snapshot yet starts from: a tree that was planted, ZooKeeper's files, or nothing.
//!
//! Invariant: the choice is the same after a crash, because a seed outlives the first snapshot made from it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use anyhow::{Context, Result, ensure};

use super::disk::Access;
use super::folder::Folder;
use super::{Disk, Folders, History, Options, RealDisk, SnapshotMeta, Staged, Store, open, zookeeper};
use crate::tree::{Record, Source, Tree, Txn};

const PLANTED: &str = "rookery/seed";
/// An earlier seed, while a later one takes its place.
const REPLACED: &str = "rookery/seed.old";
const BACKUP_MARK: &str = "rookery/backup";
/// Above every epoch of ZooKeeper's, which has 32 bits, and any term that Raft reaches.
pub const PLANTED_EPOCH_MIN: u64 = 1 << 32;

/// More transactions than a member's files can lag behind what clients have seen.
const ZXID_LEAP: i64 = 1 << 36;
/// The start of 2026.
const FIRST_HOUR: i64 = 490_896;

/// The unformed members of an ensemble all take the seed with the highest `(epoch, zxid)`.
pub struct Seed {
    pub epoch: u64,
    pub zxid: i64,
    pub tree: Tree,
}

/// For a server that has no snapshot. It logs where the seed comes from.
pub fn seed(folders: &Folders, options: &zookeeper::Options) -> Result<Seed> {
    refuse_backup(folders)?;
    if let Some(planted) = planted(folders) {
        zookeeper::check_unchanged(folders)?;
        let lost = || format!("{} has no snapshot; run the restore again", planted.data.display());
        let history = History::open(&real_disk(), &planted)?.with_context(lost)?;
        let (meta, tree) = history.load_snapshot(history.snapshots.last().with_context(lost)?.index)?;
        log::info!("starting from restored data: {} nodes at zxid {:#x}", tree.node_count(), tree.zxid());
        return Ok(Seed { epoch: meta.term, zxid: tree.zxid(), tree });
    }
    let replaced = folders.data.join(REPLACED);
    ensure!(!replaced.exists(), "a restore was interrupted and left {}; run it again", replaced.display());
    // Before the reading, so that nothing which ZooKeeper writes from here on can pass for imported.
    zookeeper::record_import(folders)?;
    let imported = zookeeper::import(&folders.data, &folders.log, options);
    let Some(imported) = imported.context("cannot import ZooKeeper's data")? else {
        return Ok(Seed { epoch: 0, zxid: 0, tree: Tree::default() });
    };
    let zookeeper::Imported { tree, epoch, last_zxid: zxid, warnings, .. } = imported;
    warnings.iter().for_each(|warning| log::warn!("{warning}"));
    let (nodes, sessions) = (tree.node_count(), tree.sessions().len());
    log::info!("imported ZooKeeper's data: {nodes} nodes and {sessions} sessions at zxid {zxid:#x}");
    Ok(Seed { epoch, zxid, tree })
}

/// For each start of a server that has a snapshot. It refuses if ZooKeeper has run since the seed was taken.
pub fn check_unchanged(folders: &Folders) -> Result<()> {
    refuse_backup(folders)?;
    zookeeper::check_unchanged(folders)?;
    // Its work is done, and it must not be offered again if this member ever loses its snapshots.
    remove_folder(&folders.data.join(REPLACED))?;
    remove_folder(&folders.data.join(PLANTED))
}

fn refuse_backup(folders: &Folders) -> Result<()> {
    ensure!(
        !folders.data.join(BACKUP_MARK).exists(),
        "{} is a backup, which has no members and would repeat old zxids; give the server another dataDir, \
         and fill that with `rookery data restore`",
        folders.data.display()
    );
    Ok(())
}

/// The folders of the seed that `plant` left, if the server has not yet let go of it.
pub fn planted(folders: &Folders) -> Option<Folders> {
    Some(folders.data.join(PLANTED)).filter(|path| path.exists()).map(|path| one_folder(&path))
}

/// Ends every session, and makes the zxid leap past any that a client can have seen. Gives the new zxid.
pub fn begin_new_history(tree: &mut Tree, zxid_seen: i64) -> Result<i64> {
    let zxid = zxid_seen.checked_add(ZXID_LEAP).context("the zxid has no room left")?;
    for session in tree.sessions().map(|(id, _)| id).collect::<Vec<_>>() {
        let source = Source { session, ..Source::default() };
        tree.apply(&Record { zxid, time_ms: 0, boot: 0, source, txn: Txn::CloseSession }, &mut |_, _| {})?;
    }
    tree.restore_zxid(zxid);
    Ok(zxid)
}

/// Tells one restore from the next where the server's own files do not.
pub fn zxid_by_clock(seconds_since_epoch: i64) -> i64 {
    (seconds_since_epoch / 3600 - FIRST_HOUR) << 32
}

/// Makes `tree` the seed of a stopped server, and gives the folder where its former data now is.
///
/// Among seeds planted together a higher `rank` wins, then a higher zxid. If this is interrupted, the server has
/// its former data or the seed, or refuses to start.
pub fn plant(folders: &Folders, rank: u32, tree: &Tree) -> Result<PathBuf> {
    let place = folders.data.join(PLANTED);
    let (unfinished, former) = (place.with_extension("new"), folders.data.join(REPLACED));
    let store = lock(folders)?;
    remove_folder(&unfinished)?;
    // Each restore makes the zxid leap. So its epoch is a new one, which no ensemble that still runs can cover.
    let leaps = (tree.zxid() as u64 / PLANTED_EPOCH_MIN).max(1);
    save(&unfinished, leaps * PLANTED_EPOCH_MIN + u64::from(rank), tree)?;
    let failed = || format!("cannot put {} in place", place.display());
    if place.exists() {
        remove_folder(&former)?;
        fs::rename(&place, &former).with_context(failed)?;
    }
    fs::rename(unfinished, &place).with_context(failed)?;
    store.sync()?;
    // A member under repair would throw the seed away.
    store.remove_repair_mark()?;
    let aside = store.set_aside()?;
    // Only now: the former data must never start beside files that ZooKeeper wrote after it.
    zookeeper::record_import(folders)?;
    if former.exists() {
        fs::rename(former, aside.join("seed")).with_context(failed)?;
    }
    zookeeper::retire_exports(folders, &aside).with_context(failed)?;
    Ok(aside)
}

/// Fails if a server is running, and keeps one from starting until the result is dropped.
pub fn lock(folders: &Folders) -> Result<Store> {
    Ok(Store::lock(&real_disk(), folders, Options::new(0))?)
}

pub fn save_backup(folder: &Path, term: u64, tree: &Tree) -> Result<()> {
    let mark = folder.join(BACKUP_MARK);
    // The mark goes first, so that no server starts empty on a backup that was interrupted.
    Folder::under(&real_disk(), folder).create()?;
    real_disk().open(&mark, Access::Create).with_context(|| format!("cannot write {}", mark.display()))?;
    save(folder, term, tree)
}

/// Writes a tree as a data folder of its own, which `History` reads like a server's.
fn save(folder: &Path, term: u64, tree: &Tree) -> Result<()> {
    let mut log = open(&real_disk(), &one_folder(folder), Options::new(fastrand::u64(..)))?.log;
    let meta = SnapshotMeta { index: 1, term, last_zxid: tree.zxid(), ..SnapshotMeta::default() };
    log.reset_to(Staged::write(log.store(), meta, tree.freeze())?)?;
    Ok(log.close()?)
}

fn one_folder(path: &Path) -> Folders {
    Folders { data: path.to_owned(), log: path.to_owned() }
}

fn real_disk() -> Arc<dyn Disk> {
    Arc::new(RealDisk)
}

fn remove_folder(path: &Path) -> Result<()> {
    match fs::remove_dir_all(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", path.display())),
    }
}
