//! The two locked folders, shared by the log and its background jobs.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::disk::{Access, Disk, Lock};
use super::error::Result;
use super::folder::{Folder, Kind, Name};
use super::options::{Folders, Options};

/// The folders stay locked until the last holder, be it a job, lets go.
pub struct Store {
    pub(super) data: Folder,
    pub(super) log: Folder,
    pub options: Options,
    ids_drawn: AtomicU64,
    _locks: [Lock; 2],
}

impl Store {
    pub(super) fn lock(disk: &Arc<dyn Disk>, folders: &Folders, options: Options) -> Result<Self> {
        let (data, log) = (Folder::under(disk, &folders.data), Folder::under(disk, &folders.log));
        data.create()?;
        log.create()?;
        // Two names, because the folders may be one.
        let locks = [data.lock("data.lock")?, log.lock("log.lock")?];
        let store = Self { data, log, options, ids_drawn: AtomicU64::new(0), _locks: locks };
        // A killed process may have left names that are visible but not yet durable.
        store.sync()?;
        for number in store.data.numbers(Kind::Moving)? {
            store.move_aside(number)?;
        }
        Ok(store)
    }

    /// A number that is never 0 and that a client cannot guess.
    pub(super) fn draw_id(&self) -> u64 {
        let stream = fastrand::Rng::with_seed(self.ids_drawn.fetch_add(1, Ordering::Relaxed)).u64(..);
        fastrand::Rng::with_seed(self.options.seed ^ stream).u64(1..)
    }

    pub(super) fn temporary_name(&self) -> Name {
        Name(Kind::New, self.draw_id())
    }

    pub(super) fn sync(&self) -> Result<()> {
        self.data.sync()?;
        self.log.sync()
    }

    /// Empties both folders into a new subfolder of each, and gives the one under `dataDir`.
    ///
    /// If this is interrupted, the next to lock the folders finishes it.
    pub(super) fn set_aside(&self) -> Result<PathBuf> {
        let aside = self.data.next_name(Kind::Aside)?.max(self.log.next_name(Kind::Aside)?);
        self.data.open(Name(Kind::Moving, aside.1), Access::Create)?;
        self.data.sync()?;
        self.move_aside(aside.1)?;
        Ok(self.data.path_of(aside))
    }

    /// Whether [`set_aside`] has left its mark.
    pub fn has_repair_mark(&self) -> Result<bool> {
        Ok(self.data.names()?.contains(&Name::REPAIRING))
    }

    pub fn remove_repair_mark(&self) -> Result<()> {
        self.data.remove(Name::REPAIRING)?;
        self.data.sync()
    }

    fn move_aside(&self, number: u64) -> Result<()> {
        for folder in [&self.data, &self.log] {
            let aside = folder.subfolder(Name(Kind::Aside, number));
            aside.create()?;
            for name in folder.names()? {
                if !matches!(name.0, Kind::Aside | Kind::Moving | Kind::Repairing | Kind::Free) {
                    folder.move_to(name, &aside, name)?;
                }
            }
            aside.sync()?;
            folder.sync()?;
        }
        self.data.remove(Name(Kind::Moving, number))?;
        self.data.sync()
    }
}

/// [`Store::set_aside`], for damaged folders. A mark goes first, so that they never pass for new ones.
pub fn set_aside(disk: &Arc<dyn Disk>, folders: &Folders) -> Result<PathBuf> {
    let store = Store::lock(disk, folders, Options::new(0))?;
    store.data.open(Name::REPAIRING, Access::Create)?;
    store.data.sync()?;
    store.set_aside()
}
