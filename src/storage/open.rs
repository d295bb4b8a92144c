//! A start: lock the folders, check whose they are, and pick the snapshot that the log follows.

use std::sync::Arc;

use super::disk::Disk;
use super::error::{Error, Result, if_present};
use super::folder::{Kind, Name};
use super::identity::Identity;
use super::log::Log;
use super::log::recover::Recovery;
use super::options::{Folders, Options};
use super::purge::Kept;
use super::snapshot::{self, SnapshotMeta};
use super::store::Store;
use crate::tree::Tree;

pub struct Opened {
    pub log: Log,
    /// The newest good snapshot; no entry after it has been applied. `None` if the folders are empty,
    /// until a first snapshot goes to `Log::reset_to`. The note and hard state work even then.
    pub snapshot: Option<(SnapshotMeta, Tree)>,
}

pub fn open(disk: &Arc<dyn Disk>, folders: &Folders, options: Options) -> Result<Opened> {
    let store = Arc::new(Store::lock(disk, folders, options)?);
    let identity = identify(&store)?;
    let recovery = Recovery::begin(&store, identity.store_id)?;
    finish_install(&store, &recovery)?;
    let snapshot = load_newest_good(&store, &recovery)?;
    for folder in [&store.data, &store.log] {
        for number in folder.numbers(Kind::New)? {
            folder.remove(Name(Kind::New, number))?;
        }
    }
    if identity.member != store.options.member {
        Identity { member: store.options.member, ..identity }.write(&store.data, store.temporary_name())?;
    }
    let log = recovery.finish(Kept::new(&store)?, snapshot.as_ref().map_or(0, |(meta, _)| meta.index))?;
    Ok(Opened { log, snapshot })
}

/// Reads or mints the identity, and refuses folders that are not this server's or not a pair.
fn identify(store: &Store) -> Result<Identity> {
    let Store { data, log, options, .. } = store;
    let Some(identity) = Identity::read(data, log)? else {
        let identity = Identity { store_id: store.draw_id(), member: options.member };
        return identity.write(data, store.temporary_name()).map(|()| identity);
    };
    if data.numbers(Kind::Snapshot)?.is_empty() {
        return Ok(identity);
    }
    identity.check_owner(options.member, data)?;
    if log.numbers(Kind::Segment)?.is_empty() {
        let (data_path, log_path) = (data.path.display(), log.path.display());
        return Err(Error::Mismatch(if data.numbers(Kind::Segment)?.is_empty() {
            format!(
                "{data_path} holds snapshots but {log_path} holds no log; correct dataLogDir or mount its \
                 disk, or move the snapshots' folder away to start empty"
            )
        } else {
            format!(
                "the log is in {data_path} and not in {log_path}; move the log.* files, or unset dataLogDir"
            )
        }));
    }
    Ok(identity)
}

/// Names the snapshot that the log was reset to, if a crash came between the two steps.
fn finish_install(store: &Store, recovery: &Recovery) -> Result<()> {
    if let Some((index, temporary)) = recovery.installed()
        && store.data.numbers(Kind::Snapshot)?.last().is_none_or(|newest| *newest < index)
    {
        if_present(store.data.rename(temporary, Name(Kind::Snapshot, index)))?;
        store.data.sync()?;
    }
    Ok(())
}

fn load_newest_good(store: &Store, recovery: &Recovery) -> Result<Option<(SnapshotMeta, Tree)>> {
    let indexes = store.data.numbers(Kind::Snapshot)?;
    let Some(&newest) = indexes.last() else {
        let lost = Error::damaged(&store.data.path, 0, "the snapshot that the log follows is missing");
        return if recovery.is_formed() { Err(lost) } else { Ok(None) };
    };
    let mut damaged = Vec::new();
    for &index in indexes.iter().rev() {
        let (meta, tree) = match snapshot::load(&store.data, index) {
            Ok(loaded) => loaded,
            Err(Error::Damaged(damage)) => {
                damaged.push((index, damage));
                continue;
            }
            Err(error) => return Err(error),
        };
        match recovery.check_follows(&meta, newest) {
            Ok(()) => {}
            // The log cannot stand in for the damaged snapshot, so that is the loss to report.
            Err(Error::Damaged(_)) if !damaged.is_empty() => break,
            Err(error) => return Err(error),
        }
        for (bad, damage) in damaged {
            let kept = store.data.next_name(Kind::Damaged)?;
            store.data.rename(Name(Kind::Snapshot, bad), kept)?;
            log::warn!("{damage}; it is kept as {kept}, and an older snapshot and the log replace it");
        }
        return Ok(Some((meta, tree)));
    }
    Err(Error::Damaged(damaged.swap_remove(0).1))
}
