//! `tree` and `du`: the nodes as of any retained moment.

use std::cmp::Reverse;

use anyhow::{Context, Result};
use serde_json::json;

use super::console::counted;
use super::log::{kind_name, with_kind};
use super::source::{Invocation, moment_flags};
use crate::cli::shell::commands::dump::{is_within, relative};
use crate::cli::shell::format::{acl_json, stat_json, with_data};
use crate::cli::{Command, Outcome};
use crate::protocol::path;
use crate::tree::{NodeId, NodeKind, Tree};

pub const TREE: Command = Command {
    name: "data tree",
    arguments: "SOURCE [PATH] [FLAGS]",
    summary: "List the nodes as they are or were, or dump them for `rookery cli load`.",
    example: "rookery data tree conf/zoo.cfg /app --at 1h --dump > app.dump",
    run: tree,
};

pub const DU: Command = Command {
    name: "data du",
    arguments: "SOURCE [PATH] [FLAGS]",
    summary: "Count the nodes and bytes under each child of a node, the largest first.",
    example: "rookery data du conf/zoo.cfg / --depth 2",
    run: du,
};

fn tree(args: &[String]) -> Outcome {
    let mut flags = moment_flags();
    flags.optopt("", "depth", "go only this many levels down", "N");
    flags.optflag("", "dump", "print what `rookery cli load` reads");
    let run = Invocation::parse(&TREE, flags, args)?;
    let (top, depth) = (run.node_path(run.flags.free.get(1))?, run.value("depth")?);
    let (tree, dump, mut ephemerals) = (run.state()?.tree, run.flags.opt_present("dump"), 0);
    run.console.doing("listing the nodes");
    for id in sorted_subtree(&tree, find(&tree, &top)?, depth.unwrap_or(usize::MAX)) {
        let (node, path) = (tree.node(id), tree.path_of(id));
        let (kind, bytes) = (node.meta().kind, node.data_len());
        let described = |path: &str| {
            let mut json = with_data(json!({ "path": path }), node.data());
            json["acl"] = acl_json(tree.acl(node).entries());
            with_kind(json, kind)
        };
        if !dump {
            let kind =
                if kind == NodeKind::Persistent { String::new() } else { format!(", {}", kind_name(kind)) };
            run.console.result(format_args!("{path}  ({}{kind})", counted(bytes, "byte")), || {
                let mut json = described(&path);
                json["stat"] = stat_json(&tree.stat(node));
                json
            })?;
        } else if kind.owner().is_some() {
            ephemerals += 1;
        } else if top != path::ROOT || !is_within(&path, path::SYSTEM) {
            run.console.json_line(&described(relative(&path, &top).unwrap_or(&path)))?;
        }
    }
    if ephemerals > 0 {
        run.console.note(format_args!("Ephemeral nodes left out: {ephemerals}"));
    }
    run.console.note(format_args!("As of zxid {:#x}.", tree.zxid()));
    run.finish()
}

fn du(args: &[String]) -> Outcome {
    let mut flags = moment_flags();
    flags.optopt("", "depth", "show this many levels; 1 if not given", "N");
    let run = Invocation::parse(&DU, flags, args)?;
    let (top, depth) = (run.node_path(run.flags.free.get(1))?, run.value("depth")?);
    let tree = run.state()?.tree;
    run.console.doing("counting the nodes");
    let measure = |top| {
        let sizes = tree.subtree(top).map(|id| tree.node(id).data_len());
        let (nodes, bytes) =
            sizes.fold((0, 0), |(nodes, bytes): (usize, usize), size| (nodes + 1, bytes + size));
        (top, nodes, bytes)
    };
    let mut rows: Vec<_> =
        sorted_subtree(&tree, find(&tree, &top)?, depth.unwrap_or(1)).map(measure).collect();
    rows.sort_by_key(|&(_, nodes, bytes)| Reverse((bytes, nodes)));
    run.console.text(format_args!("{:>10} {:>14}  path", "nodes", "data bytes"))?;
    for (id, nodes, bytes) in rows {
        let path = tree.path_of(id);
        let json = || json!({ "path": path, "nodes": nodes, "bytes": bytes });
        run.console.result(format_args!("{nodes:>10} {bytes:>14}  {path}"), json)?;
    }
    run.console.note(format_args!("As of zxid {:#x}.", tree.zxid()));
    run.finish()
}

fn find(tree: &Tree, path: &str) -> Result<NodeId> {
    let missing = || {
        format!(
            "{path} does not exist as of zxid {:#x}; `rookery data history` shows when it did",
            tree.zxid()
        )
    };
    tree.find(path).with_context(missing)
}

/// Depth first, with siblings in the order of their names.
fn sorted_subtree(tree: &Tree, top: NodeId, depth_max: usize) -> impl Iterator<Item = NodeId> {
    let mut unvisited = vec![(top, 0)];
    std::iter::from_fn(move || {
        let ((id, depth), first) = (unvisited.pop()?, unvisited.len());
        if depth < depth_max {
            unvisited.extend(tree.children(id).map(|child| (child, depth + 1)));
            unvisited[first..].sort_unstable_by_key(|&(child, _)| Reverse(tree.node(child).name_bytes()));
        }
        Some(id)
    })
}
