//! Rookery's own reports, which the status page shows. Ids and zxids are hex text, which JavaScript keeps whole.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use serde_json::{Value, json};

use super::{Answer, Call};
use crate::protocol::{Permissions, path};
use crate::server::admin::facts::{Inspector, host_name};
use crate::server::admin::http::Status;
use crate::server::admin::load::Share;
use crate::server::admin::version;
use crate::server::shared::Mode;
use crate::tree::NodeId;

const ROWS: usize = 10;
/// These bound how long a report holds the tree.
const CHILDREN_LISTED_MAX: usize = 1000;
const NAME_BYTES_LISTED_MAX: usize = 1 << 20;
const CHILDREN_SEARCHED_MAX: usize = 4096;
const NODES_SEARCHED_MAX: usize = 100;
const DATA_BYTES_SHOWN_MAX: usize = 64 << 10;

pub fn load(call: &mut Call) -> Answer {
    let recent = call.inspector.load.lock().recent();
    let row = |Share { reads, writes, bytes, typical }| {
        let tenths = |rate: f64| (rate * 10.0).round() / 10.0;
        json!({
            "path": typical.path.as_deref(),
            "session": format!("{:#x}", typical.session),
            "address": typical.peer.to_string(),
            "operation": format!("{:?}", typical.opcode),
            "reads_per_second": tenths(reads),
            "writes_per_second": tenths(writes),
            "bytes_per_second": bytes as u64,
        })
    };
    Ok(json!({
        "window_ms": recent.span().as_millis() as u64,
        "paths": recent.hottest_paths(ROWS).into_iter().map(row).collect::<Value>(),
        "sessions": recent.busiest_sessions(ROWS).into_iter().map(row).collect::<Value>(),
    }))
}

pub fn status(&mut Call { inspector, .. }: &mut Call) -> Answer {
    let (shared, server, points) = (&inspector.shared, inspector.server(), inspector.points.lock().clone());
    let loads = points.back().into_iter().flat_map(|point| &point.stages);
    let stages = shared.metrics.stages.iter().zip(loads).map(|((name, meter), load)| {
        let turn_ms = meter.busy_for(Instant::now()).as_millis() as u64;
        json!({ "name": name, "busy": load.busy, "queue_us": load.queue_us, "batch": load.batch, "turn_ms": turn_ms })
    });
    let history = points.iter().map(|it| {
        let [median, p99] = [0, 1].map(|at| it.latency_us.map(|quantiles| quantiles[at]));
        json!([it.wall_ms, it.reads_per_second.round(), it.writes_per_second.round(), median, p99])
    });
    let shortages = inspector.shortages().into_iter().map(|(_, warning)| warning);
    let sessions = shared.tree.read().sessions().len();
    Ok(json!({
        "version": version(),
        "host": host_name(),
        "mode": inspector.mode().map(Mode::name),
        "warnings": inspector.readiness().err().into_iter().chain(shortages).collect::<Value>(),
        "uptime_ms": inspector.monotonic_ms(Instant::now()),
        "zxid": format!("{:#x}", server.zxid),
        "nodes": server.node_count - 1,
        "watches": shared.metrics.watch_count.get(),
        "sessions": sessions,
        "connections": server.connections,
        "outstanding": server.outstanding,
        "members": members(inspector),
        "stages": stages.collect::<Value>(),
        "history_columns": ["time_ms", "reads_per_second", "writes_per_second", "median_us", "p99_us"],
        "history": history.collect::<Value>(),
    }))
}

/// Only the leader knows how far the others are.
fn members(inspector: &Inspector) -> Value {
    let standing = inspector.shared.standing.lock().clone();
    let (my_id, applied) = (inspector.settings().server_id, inspector.shared.applied_index.load(SeqCst));
    let members = inspector.members().into_values().map(|member| {
        let (peer, is_me) = (standing.peers.iter().find(|peer| peer.id == member.id), member.id == my_id);
        let reached = if is_me { Some(applied) } else { peer.and_then(|peer| peer.matched_index) };
        json!({
            "id": member.id,
            "address": member.quorum_address().to_string(),
            "role": member.role.to_string(),
            "is_leader": standing.leadership.leader == Some(member.id),
            "is_me": is_me,
            "is_linked": is_me || peer.is_some_and(|peer| peer.is_linked),
            "lag_entries": reached.map(|index| standing.commit_index.saturating_sub(index)),
        })
    });
    members.collect()
}

/// Those with the most nodes, among those that the caller may list.
pub fn subtrees(call: &mut Call) -> Answer {
    let shared = &call.inspector.shared;
    call.caller.require_reader(call.inspector, call.request)?;
    let (mut found, mut rows) = (BinaryHeap::from([(0, Reverse(path::ROOT.to_owned()))]), Vec::new());
    for searched in 1..=NODES_SEARCHED_MAX {
        let Some((_, Reverse(path))) = found.pop().filter(|_| rows.len() < ROWS) else { break };
        let tree = shared.tree.read();
        let may_list =
            |&id: &NodeId| call.caller.may(&shared.config, Permissions::READ, tree.acl(tree.node(id)));
        let Some(id) = tree.find(&path).filter(may_list) else { continue };
        let (children, below) = (tree.child_count(tree.node(id)), tree.descendant_count(tree.node(id)));
        let is_searched = below > children && searched < NODES_SEARCHED_MAX;
        if is_searched {
            let sized = tree
                .children(id)
                .take(CHILDREN_SEARCHED_MAX)
                .map(|it| (tree.descendant_count(tree.node(it)), it));
            let mut largest: BinaryHeap<_> = sized.filter(|&(size, _)| size > 0).collect();
            found.extend(
                std::iter::from_fn(|| largest.pop())
                    .filter(|(_, it)| may_list(it))
                    .take(ROWS)
                    .map(|(size, it)| (size, Reverse(tree.path_of(it)))),
            );
        }
        // A node with one child that has all the rest would only repeat that child's row.
        if path != path::ROOT && !(is_searched && children == 1) {
            rows.push(json!({ "path": path, "children": children, "descendants": below }));
        }
    }
    Ok(json!({ "subtrees": rows }))
}

/// What `get` and `ls` would give the caller.
pub fn node(call: &mut Call) -> Answer {
    let (shared, path) = (&call.inspector.shared, call.request.parameter("path").unwrap_or(path::ROOT));
    call.caller.require_reader(call.inspector, call.request)?;
    let tree = shared.tree.read();
    let id = tree.find(path).ok_or_else(|| Status::NOT_FOUND.because("there is no such node"))?;
    let node = tree.node(id);
    if !call.caller.may(&shared.config, Permissions::READ, tree.acl(node)) {
        return Err(Status::FORBIDDEN.because("its ACL does not let you read it"));
    }
    let data = node.data().map(|data| data[..data.len().min(DATA_BYTES_SHOWN_MAX)].to_vec());
    let names = tree.children(id).take(CHILDREN_LISTED_MAX).map(|it| tree.node(it).name());
    let fitting = names.scan(NAME_BYTES_LISTED_MAX, |room, name| {
        *room = room.checked_sub(name.len())?;
        Some(name.to_owned())
    });
    let mut children: Vec<_> = fitting.collect();
    let (stat, descendants) = (tree.stat(node), tree.descendant_count(node));
    drop(tree);
    children.sort_unstable();
    Ok(json!({
        "path": path,
        "data": data.as_deref().map(String::from_utf8_lossy),
        "data_length": stat.data_length,
        "version": stat.version,
        "mzxid": format!("{:#x}", stat.mzxid),
        "mtime": stat.mtime,
        "ephemeral_owner": (stat.ephemeral_owner != 0).then(|| format!("{:#x}", stat.ephemeral_owner)),
        "num_children": stat.num_children,
        "descendants": descendants,
        "children": children,
    }))
}
