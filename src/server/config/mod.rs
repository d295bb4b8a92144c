//! The server's settings, from zoo.cfg, `-D` arguments and the JVM flag variables.
//!
//! One table, split by topic, declares every setting. It feeds parsing, validation, suggestions and
//! the reference in `docs/configuration.md`.
//! Knows nothing about: sockets, the tree, the log. It resolves no host name.

mod address;
pub mod admin;
mod clients;
mod ensemble;
mod file;
mod ignored;
mod load;
mod members;
mod overload;
mod persist;
pub mod security;
mod storage;
mod table;
#[cfg(test)]
mod tests;
mod value;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use address::{Address, WILDCARD};
pub use members::{Member, Membership, Role};
pub use overload::{ConnectionThrottle, LargeRequests, RequestThrottle};

/// Every setting, validated. The table's rows say what each means; `None` is "off" or "no limit".
///
/// `Default` is only the blank that the table fills in: use [`Config::load`] or [`Config::from_pairs`].
/// It is not `Debug`, because it holds secrets.
#[derive(Clone, Default)]
pub struct Config {
    /// The plain client listener. Port 0 asks the system for a free one.
    pub client_address: Option<Address>,
    pub listen_backlog: Option<i32>,
    pub tick: Duration,
    pub min_session_timeout: Duration,
    pub max_session_timeout: Duration,
    pub handshake_timeout: Duration,
    pub poll_loops: usize,
    pub client_tcp_keep_alive: bool,
    pub extended_types_enabled: bool,
    pub emulate_353_ttl_nodes: bool,
    pub enforce_quota: bool,
    pub container_check_interval: Duration,
    pub container_max_per_minute: u32,
    pub container_max_never_used: Option<Duration>,

    pub max_frame_bytes: usize,
    pub max_connections_per_ip: Option<usize>,
    pub max_connections: Option<usize>,
    pub global_outstanding_limit: usize,
    pub request_throttle: RequestThrottle,
    pub connection_throttle: ConnectionThrottle,
    pub large_requests: LargeRequests,

    pub data_dir: PathBuf,
    pub data_log_dir: PathBuf,
    pub data_dir_autocreate: bool,
    pub db_autocreate: bool,
    pub snap_count: u64,
    pub snap_size_limit_bytes: Option<u64>,
    pub force_sync: bool,
    pub fsync_warning_threshold: Duration,
    /// `None` leaves the count to Rookery's own retention.
    pub autopurge_snap_retain_count: Option<usize>,
    /// `None` leaves purging to Rookery's own retention; zero turns it off.
    pub autopurge_interval: Option<Duration>,
    pub snapshot_trust_empty: bool,

    /// From `dataDir/myid`. In an ensemble it is set, and is one of `members`.
    pub my_id: Option<u64>,
    /// Empty without `server.N` lines. See also [`Config::is_ensemble`].
    pub members: Membership,
    pub init_limit: Duration,
    pub sync_limit: Duration,
    pub reconfig_enabled: bool,
    pub standalone_enabled: bool,
    pub dynamic_config_file: Option<PathBuf>,
    /// This server's role: that of its own `server.N` line, if it has one.
    pub peer_type: Role,
    pub local_sessions_enabled: bool,
    pub local_sessions_upgrading_enabled: bool,
    pub read_only_mode_enabled: bool,
    pub linearizable_reads: bool,
    pub quorum_listen_on_all_ips: bool,
    pub leader_serves: bool,
    pub peer_connect_timeout: Duration,

    pub security: security::Security,
    pub admin: admin::Admin,

    /// The zoo.cfg that was read.
    pub file: Option<PathBuf>,
    /// Its text, with secrets redacted.
    pub file_text: String,
    /// The text of each setting in force, given or default, with secrets redacted.
    pub effective: BTreeMap<String, String>,
    /// What the operator should hear at start.
    pub warnings: Vec<String>,

    draft: Draft,
}

/// Settings that mean something only together with others. Each topic's `finish` resolves its own.
#[derive(Clone, Default)]
struct Draft {
    client_port: Option<u16>,
    client_host: Option<String>,
    min_session_timeout: Option<Duration>,
    max_session_timeout: Option<Duration>,
    poll_loops: Option<usize>,
    init_limit_ticks: u32,
    sync_limit_ticks: u32,
}

impl Config {
    /// Whether this server runs as a member, by ZooKeeper's rule: a lone `server.N` line still means
    /// standalone, unless `standaloneEnabled` is false.
    pub fn is_ensemble(&self) -> bool {
        self.members.members.len() > usize::from(self.standalone_enabled)
    }

    /// How often activity is reported and sessions are expired: small beside the shortest session.
    pub fn upkeep_interval(&self) -> Duration {
        (self.min_session_timeout / 20).clamp(Duration::from_millis(5), Duration::from_millis(200))
    }

    /// This server's own `server.N` line.
    pub fn me(&self) -> Option<&Member> {
        self.members.members.get(&self.my_id?)
    }

    /// Records the value of a setting whose default depends on others.
    fn report(&mut self, name: &str, value: impl ToString) {
        self.effective.insert(name.to_owned(), value.to_string());
    }
}
