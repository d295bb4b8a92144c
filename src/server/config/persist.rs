//! Writing a new membership where ZooKeeper keeps it: in a dynamic file that zoo.cfg points at.

use std::fs::{self, File, Permissions};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use super::file::PropertiesFile;
use super::{Config, Membership};

const POINTER: &str = "dynamicConfigFile";

impl Config {
    /// Writes `zoo.cfg.dynamic.VERSION`, then points zoo.cfg at it. A crash leaves the old membership or
    /// the new. Without a zoo.cfg there is nothing to write.
    pub fn persist_membership(&self, membership: &Membership) -> Result<()> {
        let Some(path) = &self.file else { return Ok(()) };
        // A linked zoo.cfg is changed where it really is, and the link stays.
        let path = fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))?;
        let mode = fs::metadata(&path)?.permissions();
        let old = PropertiesFile::read(&path)?;

        let dynamic = path.with_added_extension(format!("dynamic.{:x}", membership.version));
        let lines: String = membership.members.values().map(|member| format!("{member}\n")).collect();
        replace(&dynamic, &lines, &mode)?;

        if !old.entries().any(|(_, key, _)| key == POINTER) {
            let text: String = old.blocks.iter().map(|block| block.text.as_str()).collect();
            replace(&path.with_added_extension("bak"), &text, &mode)?;
        }
        let own_client = self.my_id.and_then(|id| membership.members.get(&id)?.client.as_ref());
        let is_superseded = |key: &str| match key {
            "clientPort" => own_client.is_some(),
            // Beside a bare port on the member's line, it still narrows where the server listens.
            "clientPortAddress" => own_client.is_some_and(|address| !address.is_wildcard()),
            _ => key == "peerType",
        };
        replace(&path, &pointed_at(&old, dynamic, is_superseded), &mode)
    }
}

/// The text with the pointer in place of the old pointer or the member lines, and all else as it was.
fn pointed_at(old: &PropertiesFile, dynamic: PathBuf, is_superseded: impl Fn(&str) -> bool) -> String {
    let newline = if old.blocks.iter().any(|block| block.text.ends_with("\r\n")) { "\r\n" } else { "\n" };
    let escaped = dynamic.to_string_lossy().replace('\\', r"\\").replace('\n', r"\n").replace('\r', r"\r");
    let mut pointer = Some(format!("{POINTER}={escaped}{newline}"));
    let mut text = String::new();
    for block in &old.blocks {
        match &block.entry {
            Some((key, _)) if key == POINTER || key.starts_with("server.") => text.extend(pointer.take()),
            Some((key, _)) if is_superseded(key) => {}
            _ => text.push_str(&block.text),
        }
    }
    if pointer.is_some() && !text.ends_with(['\n', '\r']) {
        text.push_str(newline);
    }
    text.extend(pointer);
    text
}

/// Replaces a file atomically and durably.
fn replace(path: &Path, text: &str, mode: &Permissions) -> Result<()> {
    let write = || -> Result<()> {
        let folder = path.parent().context("it has no folder")?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(text.as_bytes())?;
        file.as_file().set_permissions(mode.clone())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(File::open(folder)?.sync_all()?)
    };
    write().with_context(|| format!("cannot write {}", path.display()))
}
