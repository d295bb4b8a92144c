//! Tests of the settings, through real files.

mod loading;
mod membership;
mod reference;
mod security;

use std::fs;
use std::path::PathBuf;

use anyhow::Result;
use tempfile::TempDir;

use super::Config;

const THREE_MEMBERS: &str = "server.1=a:2888:3888\nserver.2=b:2888:3888\nserver.3=c:2888:3888\n";

/// A folder for a zoo.cfg, which is also its `dataDir`.
struct Home(TempDir);

impl Home {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn member(id: &str) -> Self {
        let home = Self::new();
        home.write("myid", id);
        home
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        fs::write(self.path(name), bytes).unwrap();
        self.path(name)
    }

    /// Writes zoo.cfg with `dataDir` on its first line, and loads it.
    fn load(&self, lines: &str) -> Result<Config> {
        self.write("zoo.cfg", format!("dataDir={}\n{lines}", self.0.path().display()));
        self.reload()
    }

    fn reload(&self) -> Result<Config> {
        Config::from_sources(&[], Some(&self.path("zoo.cfg")), &[])
    }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &[&str]) {
    let message = format!("{:#}", result.err().expect("it should be refused"));
    assert!(words.iter().all(|word| message.contains(word)), "{message:?} should mention {words:?}");
}
