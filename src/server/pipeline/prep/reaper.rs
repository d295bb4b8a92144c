//! Finds the containers and TTL nodes that are due for deletion.

use std::time::{Duration, Instant};

use super::pending::{NodeState, Overlay};
use crate::server::config::Config;
use crate::tree::{NodeId, NodeKind, Tree};

/// A scan goes in slices, so that it never holds the tree or the writes up for long.
const NODES_PER_SLICE: usize = 20_000;
/// Deletions may catch up with this much of their pace at once.
const BURST: Duration = Duration::from_secs(1);

pub struct Reaper {
    next_scan: Instant,
    /// The last node looked at, while a scan is under way.
    cursor: Option<NodeId>,
    next_deletion: Instant,
}

impl Reaper {
    pub fn new(config: &Config, now: Instant) -> Self {
        Self { next_scan: now + config.container_check_interval, cursor: None, next_deletion: now }
    }

    /// The paths to delete now.
    pub fn scan(
        &mut self,
        config: &Config,
        tree: &Tree,
        overlay: &Overlay,
        now: Instant,
        wall_ms: i64,
    ) -> Vec<String> {
        if self.cursor.is_none() && now >= self.next_scan {
            (self.cursor, self.next_scan) = (Some(NodeId::ROOT), now + config.container_check_interval);
        }
        let Some(start) = self.cursor else { return Vec::new() };
        let mut due = Vec::new();
        self.next_deletion = self.next_deletion.max(now.checked_sub(BURST).unwrap_or(now));
        for (looked_at, id) in tree.reapable_after(start).enumerate() {
            if looked_at == NODES_PER_SLICE || self.next_deletion > now {
                return due;
            }
            self.cursor = Some(id);
            // The tree rules most nodes out without the cost of a path; the overlay has the last word.
            if is_due(&NodeState::of(tree, id), config, wall_ms)
                && let path = tree.path_of(id)
                && overlay.get(tree, &path).is_some_and(|node| is_due(&node, config, wall_ms))
            {
                self.next_deletion += Duration::from_secs(60) / config.container_max_per_minute.max(1);
                due.push(path);
            }
        }
        self.cursor = None;
        due
    }
}

fn is_due(node: &NodeState, config: &Config, wall_ms: i64) -> bool {
    let age_ms = wall_ms.saturating_sub(node.mtime);
    let unused_too_long = |limit: Duration| age_ms > limit.as_millis() as i64;
    node.child_count == 0
        && match node.kind {
            NodeKind::Container => {
                node.children_created > 0 || config.container_max_never_used.is_some_and(unused_too_long)
            }
            NodeKind::Ttl { ttl_ms } => age_ms > ttl_ms,
            NodeKind::Persistent | NodeKind::Ephemeral { .. } => false,
        }
}
