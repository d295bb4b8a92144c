//! Every metric under its name, gathered once for `mntr`, the `monitor` command and Prometheus.

use std::time::Instant;

use serde_json::Value;

use super::facts::{self, Inspector};
use super::full_version;
use crate::server::shared::Mode;

pub enum Reading {
    Text(String),
    Gauge(f64),
    Counter(u64),
}

pub struct Measure {
    pub name: &'static str,
    /// Tells apart the measures of one name, which are next to each other.
    pub key: Option<String>,
    pub reading: Reading,
}

#[derive(Default)]
struct List(Vec<Measure>);

impl List {
    fn add(&mut self, name: &'static str, reading: Reading) {
        self.0.push(Measure { name, key: None, reading });
    }

    fn keyed(&mut self, name: &'static str, key: impl Into<String>, reading: Reading) {
        self.0.push(Measure { name, key: Some(key.into()), reading });
    }

    fn gauge(&mut self, name: &'static str, value: impl TryInto<u64>) {
        self.add(name, Reading::Gauge(value.try_into().unwrap_or_default() as f64));
    }
}

impl Inspector {
    pub fn measures(&self) -> Vec<Measure> {
        let (mut list, metrics) = (List::default(), &self.shared.metrics);
        list.add("version", Reading::Text(full_version()));
        list.add("server_state", Reading::Text(self.mode().map_or("not-serving", Mode::name).into()));
        if self.shared.config.is_ensemble() {
            self.measure_ensemble(&mut list);
        }
        self.measure_server(&mut list);
        metrics.counters().into_iter().for_each(|(name, count)| list.add(name, Reading::Counter(count)));
        for (reason, count) in metrics.disconnects.lock().clone() {
            list.keyed("disconnects", snake_case(&format!("{reason:?}")), Reading::Counter(count));
        }
        list.0
    }

    fn measure_server(&self, list: &mut List) {
        let (shared, server) = (&self.shared, self.server());
        let latency = server.traffic.latency_us;
        list.add("avg_latency", Reading::Gauge(latency.mean() / 1000.0));
        list.gauge("min_latency", latency.min / 1000);
        list.gauge("max_latency", latency.max / 1000);
        list.gauge("packets_received", server.traffic.received);
        list.gauge("packets_sent", server.traffic.sent);
        list.gauge("num_alive_connections", server.connections);
        list.gauge("outstanding_requests", server.outstanding);
        list.gauge("uptime", shared.started.elapsed().as_millis());
        list.gauge("znode_count", server.node_count);
        list.gauge("watch_count", shared.metrics.watch_count.get());
        let tree = shared.tree.read();
        list.gauge("ephemerals_count", tree.ephemeral_count());
        list.gauge("approximate_data_size", tree.path_and_data_bytes());
        list.gauge("global_sessions", tree.sessions().len());
        drop(tree);
        list.gauge("local_sessions", shared.local_sessions.lock().count(Instant::now()));
        list.add("connection_drop_probability", Reading::Gauge(shared.gate.drop_chance()));
        let (open, max) = facts::descriptors();
        open.inspect(|&open| list.gauge("open_file_descriptor_count", open));
        max.inspect(|&max| list.gauge("max_file_descriptor_count", max));
    }

    fn measure_ensemble(&self, list: &mut List) {
        let (part, phase) = self.peer_state();
        list.add("peer_state", Reading::Text(format!("{part} - {phase}")));
        list.gauge("quorum_size", self.shared.membership.lock().voters().count());
        let standing = self.shared.standing.lock().clone();
        if standing.leadership.is_mine() {
            let linked = || standing.peers.iter().filter(|peer| peer.is_linked);
            let synced =
                |is_voter| linked().filter(|peer| peer.is_replicating && peer.is_voter == is_voter).count();
            list.gauge("learners", linked().count());
            list.gauge("synced_followers", synced(true));
            list.gauge("synced_observers", synced(false));
            list.gauge("pending_syncs", linked().filter(|peer| !peer.is_replicating).count());
            for peer in &standing.peers {
                let lag = standing.commit_index.saturating_sub(peer.matched_index.unwrap_or(0));
                list.keyed("member_lag_entries", peer.id.to_string(), Reading::Gauge(lag as f64));
            }
        }
    }
}

/// The names and values of ZooKeeper's built-in provider, where a key is part of the name.
pub fn flatten(measures: &[Measure]) -> Vec<(String, Value)> {
    let mut flat = Vec::new();
    for Measure { name, key, reading } in measures {
        let plain = |key: &String| key.replace(|it: char| !it.is_alphanumeric() && !"-.".contains(it), "_");
        let name = key.as_ref().map_or_else(|| (*name).to_owned(), |key| format!("{}_{name}", plain(key)));
        match reading {
            Reading::Text(text) => flat.push((name, text.as_str().into())),
            Reading::Gauge(value) => flat.push((name, number(*value))),
            Reading::Counter(count) => flat.push((name, (*count).into())),
        }
    }
    flat
}

/// Whole numbers stay whole, and others get ZooKeeper's four decimals.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as i64).into() } else { ((value * 1e4).round() / 1e4).into() }
}

fn snake_case(name: &str) -> String {
    let spaced =
        name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain(it.to_lowercase()));
    spaced.skip(1).collect()
}
