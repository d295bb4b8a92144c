//! Visits a subtree in order, a parent before its children and siblings by name, with many requests in
//! flight and no recursion.
//!
//! It holds at most a window of child lists for each level above the current node. It is no snapshot: a
//! node that goes during the walk is skipped.

use std::rc::Rc;

use super::{At, NodeError};
use crate::client::{Client, ErrorCode, Pending, Stat, Watcher};
use crate::protocol::path;

/// How many of the next nodes are asked for at once.
const WINDOW: usize = 512;

pub struct Node {
    pub path: String,
    /// 0 for the top of the subtree.
    pub depth: usize,
    pub is_last_sibling: bool,
    pub stat: Stat,
    pub children: Rc<[String]>,
}

impl Node {
    pub fn data_bytes(&self) -> usize {
        self.stat.data_length.try_into().unwrap_or(0)
    }
}

/// A node that cannot be listed is an error, and the walk goes on beside it.
pub struct Walk<'a> {
    client: &'a Client,
    watcher: Option<&'a Watcher>,
    depth_max: usize,
    /// What is left, with the next at the end.
    stack: Vec<Step>,
}

enum Step {
    Top(String),
    Listed(Result<Node, NodeError>),
    Asked(Node, Pending<(Vec<String>, Stat)>),
    Unasked { parent: String, depth: usize, names: Rc<[String]>, next: usize },
}

impl<'a> Walk<'a> {
    pub fn new(client: &'a Client, top: &str) -> Self {
        Self { client, watcher: None, depth_max: usize::MAX, stack: vec![Step::Top(top.into())] }
    }

    /// Also sets a watch on each node's children.
    pub fn watching(self, watcher: Option<&'a Watcher>) -> Self {
        Self { watcher, ..self }
    }

    pub fn down_to(self, depth_max: usize) -> Self {
        Self { depth_max, ..self }
    }

    fn ask(&self, path: String, depth: usize, is_last_sibling: bool) -> Step {
        let call = self.client.children_with_stat(&path);
        let pending = match self.watcher {
            Some(watcher) => call.watch(watcher).send(),
            None => call.send(),
        };
        Step::Asked(
            Node { path, depth, is_last_sibling, stat: Stat::default(), children: Rc::default() },
            pending,
        )
    }

    /// Takes a window of nodes off the stack, and asks for those that are not yet listed.
    fn next_window(&mut self) -> Vec<Step> {
        let mut window = Vec::new();
        while window.len() < WINDOW
            && let Some(step) = self.stack.pop()
        {
            window.push(match step {
                Step::Top(path) => self.ask(path, 0, true),
                Step::Unasked { parent, depth, names, next } => {
                    let is_last = next + 1 == names.len();
                    let asked = self.ask(path::join(&parent, &names[next]), depth, is_last);
                    if !is_last {
                        self.stack.push(Step::Unasked { parent, depth, names, next: next + 1 });
                    }
                    asked
                }
                asked => asked,
            });
        }
        window
    }

    fn push_listed(&mut self, mut node: Node, pending: Pending<(Vec<String>, Stat)>) {
        match pending.wait().at(&node.path) {
            Ok((mut names, stat)) => {
                node.stat = stat;
                if !names.is_empty() && node.depth < self.depth_max {
                    names.sort_unstable();
                    node.children = names.into();
                    let (parent, names) = (node.path.clone(), node.children.clone());
                    self.stack.push(Step::Unasked { parent, depth: node.depth + 1, names, next: 0 });
                }
                self.stack.push(Step::Listed(Ok(node)));
            }
            Err(failed) if failed.error.code() == Some(ErrorCode::NoNode) && node.depth > 0 => {}
            Err(failed) => self.stack.push(Step::Listed(Err(failed))),
        }
    }
}

impl Iterator for Walk<'_> {
    type Item = Result<Node, NodeError>;

    fn next(&mut self) -> Option<Self::Item> {
        loop {
            match self.stack.pop()? {
                Step::Listed(node) => return Some(node),
                unlisted => self.stack.push(unlisted),
            }
            for step in self.next_window().into_iter().rev() {
                match step {
                    Step::Asked(node, pending) => self.push_listed(node, pending),
                    listed => self.stack.push(listed),
                }
            }
        }
    }
}
