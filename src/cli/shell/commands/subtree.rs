//! Commands that walk a subtree.

use serde_json::json;

use super::read;
use crate::cli::remote::{At, DELETE_BATCH, Node, NodeError, Walk, ahead, delete_tree};
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::session::Shell;
use crate::cli::shell::{format, glob};
use crate::client::{Error, ErrorCode};
use crate::protocol::path;

const WHOLE_NUMBER: &str = "a whole number";

/// Visits what can be read. A node that cannot is reported, and fails the command at its end.
fn visit<T>(
    shell: &Shell,
    nodes: impl Iterator<Item = Result<T, NodeError>>,
    mut each: impl FnMut(T) -> Result,
) -> Result {
    let mut outcome = Ok(());
    for node in nodes {
        shell.step()?;
        match node {
            Ok(node) => each(node)?,
            Err(failed) if failed.error.code() == Some(ErrorCode::NoAuth) => {
                shell.report(&failed.into());
                outcome = Err(Fault::new(""));
            }
            Err(failed) => return Err(failed.into()),
        }
    }
    outcome
}

fn print_path(shell: &Shell, path: &str) -> Result {
    Ok(shell.out.result(path, || json!({ "path": path }))?)
}

/// `ls -R`, in zkCli's order: all of a node's children, and then what is below each.
pub fn list(shell: &mut Shell, top: &str, watch: bool) -> Result {
    let client = shell.client()?;
    read(shell, client.get(top), watch).at(top)?;
    print_path(shell, top)?;
    let watcher = watch.then(|| shell.watcher());
    for node in Walk::new(&client, top).watching(watcher.as_ref()) {
        let node = node?;
        shell.step()?;
        node.children.iter().try_for_each(|name| print_path(shell, &path::join(&node.path, name)))?;
    }
    Ok(())
}

pub fn tree(shell: &mut Shell, args: &Args) -> Result {
    let (top, depth_max, client) = (args.path()?, args.number("d", WHOLE_NUMBER)?, shell.client()?);
    // For each level below the top, the line that runs past the nodes under it.
    let mut rails: Vec<&str> = Vec::new();
    visit(shell, Walk::new(&client, top).down_to(depth_max.unwrap_or(usize::MAX)), |node| {
        let text = match path::split(&node.path) {
            Some((_, name)) if node.depth > 0 => {
                let (branch, rail) =
                    if node.is_last_sibling { ("└── ", "    ") } else { ("├── ", "│   ") };
                rails.truncate(node.depth - 1);
                let text = rails.concat() + branch + name;
                rails.push(rail);
                text
            }
            _ => node.path.clone(),
        };
        Ok(shell.out.result(text, || json!({ "path": node.path, "stat": format::stat_json(&node.stat) }))?)
    })
}

struct Usage {
    path: String,
    bytes: i64,
    nodes: u64,
}

pub fn du(shell: &mut Shell, args: &Args) -> Result {
    let (top, client) = (args.path()?, shell.client()?);
    let depth_max = args.number("d", WHOLE_NUMBER)?.unwrap_or(1);
    // The totals so far of the nodes to be printed whose subtrees are being walked, from the top down.
    let mut open: Vec<Usage> = Vec::new();
    let close_down_to = |open: &mut Vec<Usage>, depth| -> Result {
        while open.len() > depth
            && let Some(Usage { path, bytes, nodes }) = open.pop()
        {
            let json = || json!({ "path": path, "bytes": bytes, "nodes": nodes });
            shell.out.result(format!("{bytes}\t{nodes}\t{path}"), json)?;
            if let Some(parent) = open.last_mut() {
                (parent.bytes, parent.nodes) = (parent.bytes + bytes, parent.nodes + nodes);
            }
        }
        Ok(())
    };
    let outcome = visit(shell, Walk::new(&client, top), |Node { path, depth, stat, .. }| {
        close_down_to(&mut open, depth)?;
        let bytes = stat.data_length.into();
        match open.last_mut() {
            Some(above) if depth > depth_max => {
                (above.bytes, above.nodes) = (above.bytes + bytes, above.nodes + 1)
            }
            _ => open.push(Usage { path, bytes, nodes: 1 }),
        }
        Ok(())
    });
    // A walk that ran to its end has totals, even if some nodes were closed to it.
    if outcome.as_ref().err().is_none_or(|fault| fault.text.is_empty()) {
        close_down_to(&mut open, 0)?;
    }
    outcome
}

pub fn find(shell: &mut Shell, args: &Args) -> Result {
    let (top, client) = (args.path()?, shell.client()?);
    let (pattern, text, only_ephemeral) = (args.value("name"), args.value("data"), args.has("e"));
    let passes = |node: &Node| {
        let name = path::split(&node.path).unwrap_or_default().1;
        pattern.as_ref().is_none_or(|pattern| glob::matches(pattern, name))
            && (!only_ephemeral || node.stat.ephemeral_owner != 0)
    };
    let asked = Walk::new(&client, top).map(|node| {
        let node = node?;
        Ok(passes(&node).then(|| (text.is_some().then(|| client.get(&node.path).send()), node)))
    });
    let bytes = |asked: &Result<_, NodeError>| match asked {
        Ok(Some((Some(_), node))) => Node::data_bytes(node),
        _ => 0,
    };
    let found = ahead(asked, bytes).map(|asked| match (asked?, &text) {
        (Some((Some(data), node)), Some(text)) => match data.wait() {
            Err(Error::Refused(ErrorCode::NoNode)) => Ok(None),
            data => Ok(String::from_utf8_lossy(&data.at(&node.path)?.0).contains(text).then_some(node.path)),
        },
        (passed, _) => Ok(passed.map(|(_, node)| node.path)),
    });
    visit(shell, found, |path| path.map_or(Ok(()), |path| print_path(shell, &path)))
}

/// Tells a refused deletion, of which zkCli makes light, from every other failure.
enum Halt {
    Node(NodeError),
    Shell(Fault),
}

impl From<NodeError> for Halt {
    fn from(failed: NodeError) -> Self {
        Self::Node(failed)
    }
}

pub fn delete_all(shell: &mut Shell, args: &Args) -> Result {
    let batch_nodes = args.number::<i32>("b", "an int value")?;
    let batch_nodes = batch_nodes.map_or(DELETE_BATCH, |nodes| nodes.try_into().unwrap_or(1));
    let (top, client) = (args.path()?, shell.client()?);
    delete_tree(&client, top, batch_nodes, || shell.step().map_err(Halt::Shell)).map_err(|halt| match halt {
        Halt::Node(failed @ NodeError { error: Error::Multi { .. }, .. }) => Fault {
            cause: Fault::from(failed).cause,
            ..Fault::mild("Failed to delete some node(s) in the subtree!")
        },
        Halt::Node(failed) => failed.into(),
        Halt::Shell(fault) => fault,
    })
}
