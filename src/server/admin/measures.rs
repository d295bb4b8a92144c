//! Every metric under its name, gathered once for `mntr`, the `monitor` command and Prometheus.

use std::time::Instant;

use super::facts::{self, Inspector};
use super::full_version;
use crate::server::metrics::{Summary, Tally};
use crate::server::shared::Mode;
use crate::server::stage::Now;

pub const QUANTILES: [f64; 5] = [0.5, 0.9, 0.95, 0.99, 0.999];
const US_PER_MS: f64 = 1e3;
const NS_PER_MS: f64 = 1e6;

/// ZooKeeper's names for a stage's queue time, work time and batch size.
const STAGE_NAMES: [(&str, [Option<&str>; 3]); 4] = [
    ("throttle", [Some("request_throttle_queue_time_ms"), None, None]),
    (
        "prep",
        [Some("prep_processor_queue_time_ms"), Some("prep_process_time"), Some("prep_processor_queue_size")],
    ),
    (
        "sync",
        [Some("sync_processor_queue_time_ms"), Some("sync_process_time"), Some("sync_processor_batch_size")],
    ),
    ("final", [None, Some("commit_process_time"), None]),
];
const WATCH_NAMES: [&str; 4] = [
    "node_created_watch_count",
    "node_deleted_watch_count",
    "node_changed_watch_count",
    "node_children_watch_count",
];

#[derive(Clone)]
pub enum Reading {
    Text(String),
    Gauge(f64),
    Counter(u64),
    /// A counter with a fraction.
    Total(f64),
    Spread(Spread),
}

/// A series of values, in the unit that is shown.
#[derive(Clone)]
pub struct Spread {
    pub count: u64,
    pub sum: f64,
    pub min: f64,
    pub max: f64,
    /// At [`QUANTILES`], if they are kept. They are not numbers while there are no recent values.
    pub quantiles: Option<[f64; 5]>,
}

impl Reading {
    fn of_tally(Tally { count, sum, min, max, .. }: Tally) -> Self {
        Self::Spread(Spread { count, sum: sum as f64, min: min as f64, max: max as f64, quantiles: None })
    }

    fn of_summary(summary: &Summary, per_unit: f64) -> Self {
        let (Tally { count, sum, min, max, .. }, shown) = (summary.tally, |value| value as f64 / per_unit);
        let quantiles = Some(summary.quantiles(QUANTILES).map_or([f64::NAN; 5], |all| all.map(shown)));
        Self::Spread(Spread { count, sum: shown(sum), min: shown(min), max: shown(max), quantiles })
    }
}

pub struct Measure {
    pub name: &'static str,
    /// Tells apart the measures of one name.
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

    fn sizes(&mut self, names: [&'static str; 3], sizes: [i64; 3]) {
        names.into_iter().zip(sizes).for_each(|(name, size)| self.add(name, Reading::Gauge(size as f64)));
    }
}

impl Inspector {
    /// The version and the state come first, as some agents expect.
    pub fn measures(&self) -> Vec<Measure> {
        let mut list = List::default();
        list.add("version", Reading::Text(full_version()));
        list.add("server_state", Reading::Text(self.mode().map_or("not-serving", Mode::name).into()));
        if self.shared.config.is_ensemble() {
            self.measure_ensemble(&mut list);
        }
        self.measure_server(&mut list);
        self.measure_host(&mut list);
        self.measure_counts(&mut list);
        self.measure_times(&mut list);
        list.0
    }

    /// Adds those that every Prometheus client library exports.
    pub fn measures_with_process(&self) -> Vec<Measure> {
        let mut list = List(self.measures());
        if self.shared.config.admin.exports_process_info {
            let (open, max) = facts::descriptors();
            open.inspect(|&open| list.gauge("process_open_fds", open));
            max.inspect(|&max| list.gauge("process_max_fds", max));
            list.gauge(
                "process_start_time_seconds",
                facts::wall_ms(self.shared.started, Now::read_clock()) / 1000,
            );
            if let Some((cpu_seconds, resident_bytes)) = facts::process_usage() {
                list.add("process_cpu_seconds_total", Reading::Total(cpu_seconds));
                list.gauge("process_resident_memory_bytes", resident_bytes);
            }
        }
        list.0
    }

    fn measure_server(&self, list: &mut List) {
        let (shared, server) = (&self.shared, self.server());
        let latency = server.traffic.latency_us;
        list.add("avg_latency", Reading::Gauge(latency.mean() / US_PER_MS));
        list.gauge("min_latency", latency.min / 1000);
        list.gauge("max_latency", latency.max / 1000);
        list.gauge("packets_received", server.traffic.received);
        list.gauge("packets_sent", server.traffic.sent);
        list.gauge("num_alive_connections", server.connections);
        list.gauge("outstanding_requests", server.outstanding);
        list.gauge("outstanding_tls_handshake", shared.gate.tls_handshake_count());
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
        let names = ["last_client_response_size", "min_client_response_size", "max_client_response_size"];
        list.sizes(names, server.response_sizes);
    }

    fn measure_host(&self, list: &mut List) {
        let (open, max) = facts::descriptors();
        open.inspect(|&open| list.gauge("open_file_descriptor_count", open));
        max.inspect(|&max| list.gauge("max_file_descriptor_count", max));
        self.disks().for_each(|disk| {
            list.keyed("disk_free_bytes", disk.setting, Reading::Gauge(disk.free_bytes as f64))
        });
    }

    fn measure_ensemble(&self, list: &mut List) {
        let ((part, phase), shared) = (self.peer_state(), &self.shared);
        list.add("peer_state", Reading::Text(format!("{part} - {phase}")));
        list.gauge("quorum_size", shared.membership.lock().voters().count());
        let standing = shared.standing.lock().clone();
        if !standing.leadership.is_mine() {
            return;
        }
        let linked = || standing.peers.iter().filter(|peer| peer.is_linked);
        let synced =
            |is_voter| linked().filter(|peer| peer.is_replicating && peer.is_voter == is_voter).count();
        list.gauge("learners", linked().count());
        list.gauge("followers", linked().count());
        list.gauge("synced_followers", synced(true));
        list.gauge("synced_observers", synced(false));
        list.gauge("pending_syncs", linked().filter(|peer| !peer.is_replicating).count());
        list.gauge(
            "leader_uptime",
            shared.metrics.serving_since.lock().map_or(0, |since| since.elapsed().as_millis()),
        );
        list.sizes(
            ["last_proposal_size", "min_proposal_size", "max_proposal_size"],
            self.server().proposal_sizes,
        );
        for peer in &standing.peers {
            let lag = standing.commit_index.saturating_sub(peer.matched_index.unwrap_or(0));
            list.keyed("member_lag_entries", peer.id.to_string(), Reading::Gauge(lag as f64));
        }
    }

    fn measure_counts(&self, list: &mut List) {
        let metrics = &self.shared.metrics;
        metrics.counters().into_iter().for_each(|(name, count)| list.add(name, Reading::Counter(count)));
        let (served, disconnects) = (*metrics.served.lock(), metrics.disconnects.lock().clone());
        let received = metrics.loops.iter().map(|it| it.lock().bytes_received).sum();
        list.add("bytes_received_count", Reading::Counter(received));
        list.add("response_bytes", Reading::Counter(served.frame_bytes.sum));
        for (reason, count) in disconnects {
            list.keyed("disconnects", snake_case(&format!("{reason:?}")), Reading::Counter(count));
        }
        WATCH_NAMES
            .into_iter()
            .zip(served.watchers)
            .for_each(|(name, it)| list.add(name, Reading::of_tally(it)));
        for (namespace, tallies) in self.load.lock().namespaces() {
            let used = ["read_per_namespace", "write_per_namespace"].into_iter().zip(tallies);
            used.filter(|(_, it)| it.count > 0)
                .for_each(|(name, it)| list.keyed(name, namespace, Reading::of_tally(it)));
        }
    }

    fn measure_times(&self, list: &mut List) {
        let metrics = &self.shared.metrics;
        // Copies, so that no stage waits while the quantiles are worked out.
        let latencies = metrics.latencies.lock().clone();
        list.add("readlatency", Reading::of_summary(&latencies.read_us, US_PER_MS));
        list.add("updatelatency", Reading::of_summary(&latencies.write_us, US_PER_MS));
        for (name, timer) in metrics.timers() {
            let summary = timer.0.lock().clone();
            list.add(name, Reading::of_summary(&summary, US_PER_MS));
        }
        for (stage, meter) in &metrics.stages {
            let turns = meter.turns.lock().clone();
            let aliases = STAGE_NAMES.iter().find(|(name, _)| name == stage).map_or([None; 3], |it| it.1);
            let readings = [
                ("stage_queue_time_ms", Reading::of_summary(&turns.queue_ns, NS_PER_MS)),
                ("stage_work_time_ms", Reading::of_summary(&turns.work_ns, NS_PER_MS)),
                ("stage_batch_size", Reading::of_summary(&turns.batch, 1.0)),
            ];
            for ((name, reading), alias) in readings.into_iter().zip(aliases) {
                alias.inspect(|alias| list.add(alias, reading.clone()));
                list.keyed(name, stage, reading);
            }
        }
    }
}

fn snake_case(name: &str) -> String {
    let spaced =
        name.chars().flat_map(|it| it.is_uppercase().then_some('_').into_iter().chain(it.to_lowercase()));
    spaced.skip(1).collect()
}
