//! The nodes that a run works on, and the values that they must hold. They all lie under one new node.

use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, ensure};

use super::plan::Plan;
use crate::cli::remote::{At, DELETE_BATCH, NodeError, Target, ahead, delete_tree};
use crate::client::{Client, CreateOptions, ErrorCode};
use crate::protocol::path;

const KEYS_PER_FOLDER: usize = 1000;
const REMOVE_ATTEMPTS: usize = 3;

pub struct Workspace {
    root: String,
    folders: Vec<String>,
    pub keys: Vec<String>,
    /// Random, so that no compression flatters a server. A key's value is this, stamped with its number.
    pub blank_value: Vec<u8>,
}

impl Workspace {
    /// Creates only the root, which is sequential so that it can be nobody else's.
    pub fn claim(client: &Client, plan: &Plan) -> Result<Self> {
        let prefix = path::join(&plan.parent, "rookery-bench-");
        let created = client.create(&prefix, "", &CreateOptions::PERSISTENT.sequential()).wait();
        let (root, _) = created.with_context(|| format!("cannot create a node under {}", plan.parent))?;
        let folders: Vec<_> =
            (0..plan.keys.div_ceil(KEYS_PER_FOLDER)).map(|n| format!("{root}/{n}")).collect();
        let keys = (0..plan.keys).map(|key| format!("{}/{key}", folders[key / KEYS_PER_FOLDER])).collect();
        let blank_value = (0..plan.value_bytes).map(|_| fastrand::u8(..)).collect();
        Ok(Self { root, folders, keys, blank_value })
    }

    pub fn fill(&self, clients: &[Client], stop: &AtomicBool) -> Result<()> {
        let create = |path: &str, value: &[u8]| {
            (path.to_owned(), clients[0].create(path, value, &CreateOptions::PERSISTENT).send())
        };
        let scratch = (0..clients.len()).map(|connection| self.scratch_folder(connection));
        let folders = scratch.chain(self.folders.iter().cloned()).map(|path| create(&path, &[]));
        let mut value = self.blank_value.clone();
        let keys = self.keys.iter().enumerate().map(|(key, path)| create(path, stamp(&mut value, key)));
        for (path, pending) in ahead(folders.chain(keys), |_| self.blank_value.len()) {
            ensure!(!stop.load(Ordering::Relaxed), "interrupted");
            pending.wait().with_context(|| format!("cannot create {path}"))?;
        }
        // The others may be on members that have yet to hear of these nodes.
        let syncs: Vec<_> = clients.iter().map(|client| client.sync(&self.root).send()).collect();
        Ok(syncs.into_iter().try_for_each(|pending| pending.wait())?)
    }

    /// Where a connection creates and deletes.
    pub fn scratch_folder(&self, connection: usize) -> String {
        format!("{}/new-{connection}", self.root)
    }

    /// The parent of a key, and how many children it has.
    pub fn folder_of(&self, key: usize) -> (&str, usize) {
        let folder = key / KEYS_PER_FOLDER;
        (&self.folders[folder], KEYS_PER_FOLDER.min(self.keys.len() - folder * KEYS_PER_FOLDER))
    }

    pub fn is_value_of(&self, key: usize, data: &[u8]) -> bool {
        let (number, blank) = (key.to_le_bytes(), &self.blank_value);
        let stamped = number.len().min(blank.len());
        data.split_at_checked(stamped) == Some((&number[..stamped], &blank[stamped..]))
    }

    /// Uses a new session, since the load's may have expired.
    pub fn remove(&self, target: &Target) -> Result<()> {
        let left = || format!("cannot clean up: run `rookery cli deleteall {}`", self.root);
        let client = target.options.connect(&target.hosts).with_context(left)?;
        let attempt = || -> Result<(), NodeError> {
            client.sync(&self.root).wait().at(&self.root)?;
            match delete_tree::<NodeError>(&client, &self.root, DELETE_BATCH, || Ok(())) {
                Err(gone) if gone.path == self.root && gone.error.code() == Some(ErrorCode::NoNode) => Ok(()),
                outcome => outcome,
            }
        };
        (1..REMOVE_ATTEMPTS).fold(attempt(), |outcome, _| outcome.or_else(|_| attempt())).with_context(left)
    }
}

/// Turns a copy of the blank value into a key's, so that a reply for another key cannot pass for it.
pub fn stamp(value: &mut [u8], key: usize) -> &[u8] {
    value.iter_mut().zip(key.to_le_bytes()).for_each(|(byte, number)| *byte = number);
    value
}
