//! Settings that bound what clients can ask of the server.

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::Config;
use super::table::{Setting, Topic, setting};
use super::value::{INT_MAX, Value};

#[derive(Clone, Debug, Default)]
pub struct RequestThrottle {
    pub max_requests: Option<usize>,
    pub stall_time: Duration,
    pub drop_stale: bool,
    pub stale_connection_check: bool,
    pub stale_latency_check: bool,
    pub throttled_op_wait_time: Option<Duration>,
    pub shutdown_timeout: Duration,
}

/// The token bucket for handshakes. With weights on, `tokens` and `fill_count` are in global sessions.
#[derive(Clone, Debug, Default)]
pub struct ConnectionThrottle {
    pub tokens: Option<u32>,
    pub fill_time: Duration,
    pub fill_count: u32,
    pub freeze_time: Option<Duration>,
    pub drop_increase: f64,
    pub drop_decrease: f64,
    pub decrease_ratio: f64,
    pub weight_enabled: bool,
    pub global_session_weight: u32,
    pub renew_session_weight: u32,
    pub local_session_weight: u32,
}

#[derive(Clone, Debug, Default)]
pub struct LargeRequests {
    pub threshold_bytes: Option<usize>,
    pub max_bytes: usize,
}

pub(super) const TOPIC: Topic = Topic { title: "Overload", settings: SETTINGS, finish };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("jute.maxbuffer", "1048575", max_frame_bytes = number(1..=INT_MAX),
        "Largest request, in bytes. A longer one closes its connection.").jvm_only(),
    setting!("maxClientCnxns", "60", max_connections_per_ip = limit(INT_MAX),
        "Connections from one IP address; 0 for no limit."),
    setting!("maxCnxns", "0", max_connections = limit(INT_MAX),
        "Connections in all; 0 for no limit."),
    setting!("globalOutstandingLimit", "10000", global_outstanding_limit = number(1..=INT_MAX),
        "Unanswered requests above which the server stops reading from busy clients. If closed connections leave twice as many writes, it refuses handshakes until those are applied."),
    setting!("largeRequestThreshold", "-1", large_requests.threshold_bytes = limit(INT_MAX),
        "Bytes above which a request counts as large; -1 for none."),
    setting!("largeRequestMaxBytes", "104857600", large_requests.max_bytes = number(1..=INT_MAX),
        "Bytes of large requests in flight at once."),
    setting!("request_throttle_max_requests", "0", request_throttle.max_requests = limit(INT_MAX),
        "Requests in the pipeline at once; 0 for no limit."),
    setting!("request_throttle_stall_time", "100", request_throttle.stall_time = millis(0),
        "Longest wait, in ms, before a full pipeline is checked again."),
    setting!("request_throttle_drop_stale", "true", request_throttle.drop_stale = flag(),
        "Drop stale requests while `request_throttle_max_requests` is set."),
    setting!("request_stale_connection_check", "true", request_throttle.stale_connection_check = flag(),
        "A request is stale once its connection has closed."),
    setting!("request_stale_latency_check", "false", request_throttle.stale_latency_check = flag(),
        "A request is stale once it is older than its session's timeout."),
    setting!("throttled_op_wait_time", "0", request_throttle.throttled_op_wait_time = millis_limit(INT_MAX),
        "Time in ms in the queue after which a request is answered with ThrottledOp; 0 for never."),
    setting!("request_throttler.shutdownTimeout", "10000", request_throttle.shutdown_timeout = millis(0),
        "Time in ms that queued requests have to drain at a stop. The process still exits within 5 s."),
    setting!("connection_throttle_tokens", "0", connection_throttle.tokens = limit(INT_MAX),
        "Size of the token bucket that handshakes draw on; 0 turns the connection throttle off."),
    setting!("connection_throttle_fill_time", "1", connection_throttle.fill_time = millis(1),
        "Time in ms between refills of the bucket."),
    setting!("connection_throttle_fill_count", "1", connection_throttle.fill_count = number(1..=INT_MAX),
        "Tokens added by each refill."),
    Setting::new("connection_throttle_freeze_time", "-1",
        "Time in ms between changes to the chance of dropping a handshake; -1 drops none at random.", store_freeze_time),
    setting!("connection_throttle_drop_increase", "0.02", connection_throttle.drop_increase = fraction(),
        "Added to that chance while the bucket is empty."),
    setting!("connection_throttle_drop_decrease", "0.002", connection_throttle.drop_decrease = fraction(),
        "Taken from that chance while the bucket has tokens."),
    setting!("connection_throttle_decrease_ratio", "0", connection_throttle.decrease_ratio = fraction(),
        "How full the bucket must be for that chance to fall."),
    setting!("connection_throttle_weight_enabled", "false", connection_throttle.weight_enabled = flag(),
        "Charge each handshake the weight of its kind of session."),
    setting!("connection_throttle_global_session_weight", "3",
        connection_throttle.global_session_weight = number(1..=INT_MAX),
        "Tokens for a new session; at least the local weight."),
    setting!("connection_throttle_renew_session_weight", "2",
        connection_throttle.renew_session_weight = number(1..=INT_MAX),
        "Tokens for a resumed session; at least the local weight."),
    setting!("connection_throttle_local_session_weight", "1",
        connection_throttle.local_session_weight = number(1..=INT_MAX),
        "Tokens for a new local session."),
];

impl Config {
    /// The settings that can change while the server runs, with their values.
    pub fn changeable(&self) -> impl Iterator<Item = (&'static str, &str)> {
        changeable_rows().filter_map(|row| Some((row.name, self.effective.get(row.name)?.as_str())))
    }

    pub fn changed(&self, changes: &[(String, String)]) -> Result<Self> {
        let mut changed = self.clone();
        for (key, text) in changes {
            let row = changeable_rows().find(|row| row.name == super::file::bare_key(key));
            let row = row.with_context(|| format!("{key} is not a limit that can change at run time"))?;
            ensure!(!text.trim().is_empty(), "{key} needs a value");
            changed.store(row, row.name, text.trim(), "the request")?;
        }
        finish(&mut changed).map(|()| changed)
    }
}

/// All members must agree on `jute.maxbuffer`.
fn changeable_rows() -> impl Iterator<Item = &'static Setting> {
    SETTINGS.iter().filter(|row| row.name != "jute.maxbuffer")
}

fn store_freeze_time(config: &mut Config, value: Value) -> Result<()> {
    let millis = value.number::<i64>(-1..=INT_MAX)?;
    config.connection_throttle.freeze_time = u64::try_from(millis).ok().map(Duration::from_millis);
    Ok(())
}

fn finish(config: &mut Config) -> Result<()> {
    let throttle = &mut config.connection_throttle;
    let global = throttle.global_session_weight.max(throttle.local_session_weight);
    let renew = throttle.renew_session_weight.max(throttle.local_session_weight);
    (throttle.global_session_weight, throttle.renew_session_weight) = (global, renew);
    config.report("connection_throttle_global_session_weight", global);
    config.report("connection_throttle_renew_session_weight", renew);
    Ok(())
}
