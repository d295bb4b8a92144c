//! Chooses one connection's requests, and knows the right answer to each.
//!
//! Knows nothing about: how or when a request is sent, or what is counted.

use std::fmt::Write as _;
use std::ops::Range;
use std::sync::Arc;

use super::plan::Operation;
use super::workspace::{Workspace, stamp};
use crate::client::Stat;

pub const SETS_PER_MULTI: usize = 10;

#[derive(Clone, Copy)]
pub struct Choice {
    pub operation: Operation,
    key: usize,
}

/// What is checked of a reply.
pub enum Answer<'a> {
    Data(&'a [u8], Stat),
    Stat(Stat),
    /// Of children, or of a multi's sets.
    Count(usize),
    Nothing,
}

impl Choice {
    pub fn is_answered_by(self, answer: Answer, workspace: &Workspace) -> bool {
        let fits = |stat: Stat| usize::try_from(stat.data_length) == Ok(workspace.blank_value.len());
        match (self.operation, answer) {
            (Operation::Get, Answer::Data(data, stat)) => fits(stat) && workspace.is_value_of(self.key, data),
            (Operation::Exists, Answer::Stat(stat)) => fits(stat),
            (Operation::List, Answer::Count(count)) => count == workspace.keys_beside(self.key),
            (Operation::Set, Answer::Stat(stat)) => fits(stat) && stat.mzxid > stat.czxid,
            (Operation::Multi, Answer::Count(count)) => count == SETS_PER_MULTI,
            (Operation::Create | Operation::Ephemeral, Answer::Stat(stat)) => fits(stat) && stat.version == 0,
            (Operation::Delete, Answer::Nothing) => true,
            _ => false,
        }
    }
}

pub struct Workload {
    workspace: Arc<Workspace>,
    mix: Vec<(Operation, u16)>,
    total_weight: u32,
    random: fastrand::Rng,
    path: String,
    /// Empty until the first write, since readers may be many and values large.
    value: Vec<u8>,
    scratch_folder: String,
    /// The numbers of the nodes that this connection has created and not deleted.
    created: Range<u64>,
    /// What a delete turns into when there is nothing to delete.
    creation: Operation,
}

impl Workload {
    pub fn new(number: usize, workspace: Arc<Workspace>, mix: &[(Operation, u16)]) -> Self {
        let has_ephemerals = mix.iter().any(|&(operation, _)| operation == Operation::Ephemeral);
        Self {
            mix: mix.to_vec(),
            total_weight: mix.iter().map(|&(_, weight)| u32::from(weight)).sum(),
            random: fastrand::Rng::with_seed(number as u64),
            path: String::new(),
            value: Vec::new(),
            scratch_folder: workspace.scratch_folder(number),
            created: 0..0,
            creation: if has_ephemerals { Operation::Ephemeral } else { Operation::Create },
            workspace,
        }
    }

    /// The path of the latest choice.
    pub fn path(&self) -> &str {
        &self.path
    }

    /// The value of the latest choice, if that is a write.
    pub fn value(&self) -> &[u8] {
        &self.value
    }

    pub fn choose(&mut self) -> Choice {
        let (mut operation, key) = (self.draw(), self.random.usize(..self.workspace.keys));
        if operation == Operation::Delete && self.created.is_empty() {
            operation = self.creation;
        }
        self.path.clear();
        match operation {
            Operation::List => self.path.push_str(self.workspace.folder_of(key)),
            Operation::Delete => {
                let _ = write!(self.path, "{}/{}", self.scratch_folder, self.created.start);
                self.created.start += 1;
            }
            Operation::Create | Operation::Ephemeral => {
                let _ = write!(self.path, "{}/{}", self.scratch_folder, self.created.end);
                self.created.end += 1;
            }
            _ => self.workspace.write_path(key, &mut self.path),
        }
        if !matches!(operation, Operation::Get | Operation::Exists | Operation::List | Operation::Delete) {
            if self.value.is_empty() {
                self.value.clone_from(&self.workspace.blank_value);
            }
            stamp(&mut self.value, key);
        }
        Choice { operation, key }
    }

    fn draw(&mut self) -> Operation {
        let mut draw = self.random.u32(..self.total_weight);
        for &(operation, weight) in &self.mix {
            let Some(rest) = draw.checked_sub(weight.into()) else { return operation };
            draw = rest;
        }
        unreachable!("the draw is below the sum of the weights")
    }
}
