//! Chooses one connection's requests, sends them, and checks each reply.
//!
//! Knows nothing about: when to send, or what is counted.

use std::fmt::Write as _;
use std::ops::Range;
use std::sync::Arc;

use super::plan::Operation;
use super::workspace::{Workspace, stamp};
use crate::client::{self, Client, CreateOptions, Op, OpResult, Stat};

const SETS_PER_MULTI: usize = 10;

/// Hears whether a reply was the right one.
pub trait Listener: Send + 'static {
    fn workspace(&self) -> &Workspace;
    fn replied(self, operation: Operation, is_right: client::Result<bool>);
}

pub struct Workload {
    client: Client,
    workspace: Arc<Workspace>,
    mix: Vec<(Operation, u16)>,
    total_weight: u32,
    random: fastrand::Rng,
    value: Vec<u8>,
    scratch_folder: String,
    scratch_path: String,
    /// The numbers of the nodes that this connection has created and not deleted.
    created: Range<u64>,
}

impl Workload {
    pub fn new(client: Client, number: usize, workspace: Arc<Workspace>, mix: &[(Operation, u16)]) -> Self {
        Self {
            client,
            mix: mix.to_vec(),
            total_weight: mix.iter().map(|&(_, weight)| u32::from(weight)).sum(),
            random: fastrand::Rng::with_seed(number as u64),
            value: workspace.blank_value.clone(),
            scratch_folder: workspace.scratch_folder(number),
            scratch_path: String::new(),
            created: 0..0,
            workspace,
        }
    }

    pub fn send_next(&mut self, to: impl Listener) {
        let (operation, key) = (self.choose(), self.random.usize(..self.workspace.keys.len()));
        let Self { client, workspace, value, scratch_path, .. } = self;
        let (path, bytes) = (&workspace.keys[key], value.len());
        let fits = move |stat: &Stat| usize::try_from(stat.data_length) == Ok(bytes);
        match operation {
            Operation::Get => client.get(path).then(move |reply| {
                let is_right =
                    reply.map(|(data, stat)| fits(&stat) && to.workspace().is_value_of(key, &data));
                to.replied(operation, is_right);
            }),
            Operation::Exists => client.exists(path).then(move |reply| {
                to.replied(operation, reply.map(|stat| stat.as_ref().is_some_and(fits)));
            }),
            Operation::List => {
                let (folder, count) = workspace.folder_of(key);
                client
                    .children(folder)
                    .then(move |reply| to.replied(operation, reply.map(|names| names.len() == count)));
            }
            Operation::Set => client.set(path, stamp(value, key), None).then(move |reply| {
                to.replied(operation, reply.map(|stat| fits(&stat) && stat.mzxid > stat.czxid));
            }),
            Operation::Multi => {
                client.multi([Op::set(path, stamp(value, key), None); SETS_PER_MULTI]).then(move |reply| {
                    let is_set = |result: &&OpResult| matches!(result, OpResult::Set(stat) if fits(stat));
                    to.replied(
                        operation,
                        reply.map(|all| all.iter().filter(is_set).count() == SETS_PER_MULTI),
                    );
                })
            }
            Operation::Create => {
                client.create(scratch_path, &*value, &CreateOptions::PERSISTENT).then(move |reply| {
                    to.replied(operation, reply.map(|(_, stat)| fits(&stat) && stat.version == 0));
                })
            }
            Operation::Delete => {
                client
                    .delete(scratch_path, None)
                    .then(move |reply| to.replied(operation, reply.map(|()| true)));
            }
        }
    }

    /// Draws from the mix. For a create or a delete, it also sets `scratch_path`.
    fn choose(&mut self) -> Operation {
        let mut draw = self.random.u32(..self.total_weight);
        let mut chosen = Operation::Get;
        for &(operation, weight) in &self.mix {
            chosen = operation;
            let Some(rest) = draw.checked_sub(weight.into()) else { break };
            draw = rest;
        }
        let (operation, number) = match chosen {
            Operation::Delete if let Some(oldest) = self.created.next() => (Operation::Delete, oldest),
            Operation::Create | Operation::Delete => {
                self.created.end += 1;
                (Operation::Create, self.created.end - 1)
            }
            other => return other,
        };
        self.scratch_path.clear();
        let _ = write!(self.scratch_path, "{}/{number}", self.scratch_folder);
        operation
    }
}
