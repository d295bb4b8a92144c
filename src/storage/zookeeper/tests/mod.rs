//! These tests read files that `writer` makes. `tests/interop` does the same with ZooKeeper's own.

mod damage;
mod guard;
mod import;
mod writer;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use super::{Imported, Options};
use crate::storage::Folders;

/// A `dataDir` and a `dataLogDir` of its own.
struct Dirs {
    folders: Folders,
    home: TempDir,
}

impl Dirs {
    fn new() -> Self {
        let home = tempfile::tempdir().unwrap();
        let folders = Folders { data: home.path().join("data"), log: home.path().join("log") };
        for folder in [&folders.data, &folders.log] {
            fs::create_dir_all(folder.join("version-2")).unwrap();
        }
        Self { folders, home }
    }

    fn path(&self, name: &str) -> PathBuf {
        let folder = if name.starts_with("log.") { &self.folders.log } else { &self.folders.data };
        folder.join("version-2").join(name)
    }

    fn put(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::write(self.path(name), bytes).unwrap();
    }

    fn import_with(&self, options: &Options) -> Result<Imported> {
        super::import(&self.folders.data, &self.folders.log, options)
            .map(|found| found.expect("there is data"))
    }

    fn import(&self) -> Result<Imported> {
        self.import_with(&Options::default())
    }

    fn refusal(&self) -> String {
        format!("{:#}", self.import().err().expect("the import is refused"))
    }
}
