//! The little that all threads of a server share. Each field names its one writer.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::audit::Audit;
use super::config::{Config, ConnectionThrottle, LargeRequests, Membership, RequestThrottle};
use super::connections::{Gate, LocalSessions, ToLoop};
use super::ensemble::{MemberId, PeerMessage, Standing, ToLinks};
use super::metrics::Metrics;
use super::pipeline::{CloseReason, ConnectionId, Requests};
use super::stage::{Mail, Post};
use crate::tree::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Standalone => "standalone",
            Self::Leader => "leader",
            Self::Follower => "follower",
            Self::Observer => "observer",
            Self::ReadOnly => "read-only",
        }
    }
}

/// What clients can get from this server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    /// Starting, catching up, or too long without a leader.
    None,
    /// Between leaders. Connections stay, reads are answered, and writes wait.
    Electing,
    Serving(Mode),
}

impl Service {
    pub fn is_read_only(self) -> bool {
        self == Self::Serving(Mode::ReadOnly)
    }

    pub fn mode(self) -> Option<Mode> {
        if let Self::Serving(mode) = self { Some(mode) } else { None }
    }
}

/// The settings that can change while the server runs.
#[derive(Clone)]
pub struct Limits {
    pub max_connections_per_ip: Option<usize>,
    pub max_connections: Option<usize>,
    pub global_outstanding_limit: usize,
    pub request_throttle: RequestThrottle,
    pub connection_throttle: ConnectionThrottle,
    pub large_requests: LargeRequests,
}

impl Limits {
    pub fn of(config: &Config) -> Self {
        Self {
            max_connections_per_ip: config.max_connections_per_ip,
            max_connections: config.max_connections,
            global_outstanding_limit: config.global_outstanding_limit,
            request_throttle: config.request_throttle.clone(),
            connection_throttle: config.connection_throttle.clone(),
            large_requests: config.large_requests.clone(),
        }
    }

    /// Whether reads go through Throttle too.
    pub fn throttles(&self) -> bool {
        self.request_throttle.max_requests.is_some() || self.request_throttle.throttled_op_wait_time.is_some()
    }
}

pub struct Shared {
    pub config: Config,
    /// Names this run of this server. Random, and never 0.
    pub boot: u64,
    pub started: Instant,
    pub metrics: Metrics,
    pub limits: RwLock<Limits>,
    /// Set before any thread starts, if `audit.enable` is.
    pub audit: OnceLock<Audit>,
    post: Post,

    /// Written by Final alone.
    pub tree: RwLock<Tree>,
    /// Final: the tree's zxid, for those who need no more of it.
    pub zxid: AtomicI64,
    /// Final: the Raft index of the last entry applied.
    pub applied_index: AtomicU64,
    /// Final: the sequence number of this member's last batch of writes applied.
    pub applied_sequence: AtomicU64,
    /// Final.
    pub service: Mutex<Service>,
    /// Sync adds and Final takes away.
    pub unapplied_bytes: AtomicUsize,
    /// Sync: the members according to the log.
    pub membership: Mutex<Arc<Membership>>,
    /// Sync.
    pub standing: Mutex<Standing>,
    /// Sync: when the flush that it is in began.
    pub flushing_since: Mutex<Option<Instant>>,
    /// Throttle sets it, and Final clears it when it sends word of room.
    pub throttle_stalled: AtomicBool,
    /// The poll loops.
    pub gate: Gate,
    /// The poll loops.
    pub local_sessions: Mutex<LocalSessions>,
}

impl Shared {
    pub fn new(config: Config, boot: u64, started: Instant, post: Post) -> Self {
        let limits = Limits::of(&config);
        Self {
            metrics: Metrics::new(config.poll_loops),
            config,
            boot,
            started,
            limits: limits.into(),
            audit: OnceLock::new(),
            post,
            tree: Default::default(),
            zxid: Default::default(),
            applied_index: Default::default(),
            applied_sequence: Default::default(),
            service: Service::None.into(),
            unapplied_bytes: Default::default(),
            membership: Default::default(),
            standing: Default::default(),
            flushing_since: Default::default(),
            throttle_stalled: Default::default(),
            gate: Gate::new(started),
            local_sessions: Default::default(),
        }
    }

    pub fn limits(&self) -> Limits {
        self.limits.read().clone()
    }

    pub fn service(&self) -> Service {
        *self.service.lock()
    }

    pub fn send(&self, mail: impl Into<Mail>) {
        (self.post)(mail.into());
    }

    /// Sends a batch unless it is empty.
    pub fn send_requests<M: Into<Mail>>(&self, requests: Requests, wrap: impl FnOnce(Requests) -> M) {
        if !requests.is_empty() {
            self.send(wrap(requests));
        }
    }

    /// The message is lost if the link is down; the sender hears when it is up again.
    pub fn send_peer(&self, to: MemberId, message: PeerMessage) {
        self.send(ToLinks::Send(to, message));
    }

    pub fn send_loops(&self, message: impl Fn() -> ToLoop) {
        for index in 0..self.config.poll_loops {
            self.send(Mail::Loop(index, message()));
        }
    }

    /// This request will not reach the log.
    pub fn audit_refusal(&self, connection: ConnectionId, number: u32) {
        if let Some(audit) = self.audit.get() {
            audit.refuse(connection, number);
        }
    }

    pub fn close_connection(&self, connection: ConnectionId, reason: CloseReason) {
        self.send(Mail::Loop(connection.poll_loop(), ToLoop::Close(connection, reason)));
    }
}

#[cfg(test)]
impl Shared {
    /// A standalone server's unless `settings` say otherwise, and the mail that is sent through it.
    pub fn for_test(settings: &[(&str, &str)]) -> (Self, crossbeam_channel::Receiver<Mail>) {
        let required = [("dataDir", "."), ("clientPort", "0")];
        let config = Config::from_pairs(required.iter().chain(settings).copied()).unwrap();
        let (sender, mail) = crossbeam_channel::unbounded();
        (Self::new(config, 1, Instant::now(), Box::new(move |mail| drop(sender.send(mail)))), mail)
    }
}
