//! Settings for the client port, sessions and the kinds of node.

use std::thread;

use anyhow::{Result, bail, ensure};

use super::address::WILDCARD;
use super::table::{Setting, Topic, setting};
use super::value::INT_MAX;
use super::{Address, Config};

const LOCAL_HOST: &str = "127.0.0.1";
const LOCAL_PORT: u16 = 2181;

pub(super) const TOPIC: Topic = Topic { title: "Clients, sessions and nodes", settings: SETTINGS, finish };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("clientPort", "", draft.client_port = Some(port()),
        "Port for clients; 2181 without a file. A member's own `server.N` line can give it. 0 picks a free port."),
    setting!("clientPortAddress", "", draft.client_host = Some(host()),
        "Host name or address to listen on. If unset, all addresses; without a file, 127.0.0.1."),
    setting!("clientPortListenBacklog", "-1", listen_backlog = limit(INT_MAX),
        "Connections that may wait to be accepted; -1 leaves the choice to the server."),
    setting!("clientTcpKeepAlive", "false", client_tcp_keep_alive = flag(),
        "Turn on TCP keep-alive for client sockets."),
    setting!("nio.numSelectorThreads", "", draft.poll_loops = Some(number(1..=256)),
        "Poll loops that serve clients. If unset, one for every four cores, from 1 to 8."),
    setting!("nio.sessionlessCnxnTimeout", "10000", handshake_timeout = millis(1),
        "Time in ms that a new connection has to finish its handshake."),
    setting!("tickTime", "3000", tick = millis(1),
        "The unit, in ms, of `initLimit`, `syncLimit` and the default session timeouts."),
    setting!("minSessionTimeout", "-1", draft.min_session_timeout = millis_limit(INT_MAX),
        "Shortest session timeout granted, in ms; -1 for 2 ticks."),
    setting!("maxSessionTimeout", "-1", draft.max_session_timeout = millis_limit(INT_MAX),
        "Longest session timeout granted, in ms; -1 for 20 ticks."),
    setting!("extendedTypesEnabled", "false", extended_types_enabled = flag(),
        "Allow TTL nodes. Server ids must then be at most 254."),
    setting!("emulate353TTLNodes", "false", emulate_353_ttl_nodes = flag(),
        "Read TTL nodes as ZooKeeper 3.5.3 stored them."),
    setting!("enforceQuota", "false", enforce_quota = flag(),
        "Refuse writes past a hard quota. Also log those past a soft one."),
    setting!("znode.container.checkIntervalMs", "60000", container_check_interval = millis(1),
        "Time in ms between searches for empty containers and expired TTL nodes.").jvm_only(),
    setting!("znode.container.maxPerMinute", "10000", container_max_per_minute = number(1..=INT_MAX),
        "Most containers and TTL nodes deleted in a minute.").jvm_only(),
    setting!("znode.container.maxNeverUsedIntervalMs", "0", container_max_never_used = millis_limit(i64::MAX),
        "Age in ms at which a container that never had a child is deleted; 0 keeps it.").jvm_only(),
];

fn finish(config: &mut Config) -> Result<()> {
    let cores = thread::available_parallelism().map_or(1, usize::from);
    config.poll_loops = config.draft.poll_loops.unwrap_or((cores / 4).clamp(1, 8));
    config.report("nio.numSelectorThreads", config.poll_loops);

    config.client_address = client_address(config)?;
    if let Some(Address { host, port }) = config.client_address.clone() {
        config.report("clientPortAddress", host);
        config.report("clientPort", port);
    } else if !config.effective.contains_key("secureClientPort") {
        config
            .warnings
            .push("clientPort is not set, so no client can connect: add clientPort=2181".to_owned());
    }
    finish_session_timeouts(config)
}

fn finish_session_timeouts(config: &mut Config) -> Result<()> {
    config.min_session_timeout = config.draft.min_session_timeout.unwrap_or(config.tick * 2);
    config.max_session_timeout = config.draft.max_session_timeout.unwrap_or(config.tick * 20);
    let (min, max) = (config.min_session_timeout.as_millis(), config.max_session_timeout.as_millis());
    ensure!(min <= max, "minSessionTimeout ({min} ms) is above maxSessionTimeout ({max} ms): change either");
    ensure!(i32::try_from(max).is_ok(), "20 ticks do not fit a session timeout: lower tickTime");
    config.report("minSessionTimeout", min);
    config.report("maxSessionTimeout", max);
    Ok(())
}

fn client_address(config: &Config) -> Result<Option<Address>> {
    let host = config.draft.client_host.as_deref();
    let has_file = config.file.is_some();
    let own_line = config.me().and_then(|me| Some((me.id, me.client.as_ref()?)));
    Ok(match (config.draft.client_port, own_line) {
        (port, Some((id, listed))) => {
            let given = Address::new(host.unwrap_or(&listed.host), port.unwrap_or(listed.port));
            let hosts_agree =
                given.is_wildcard() || listed.is_wildcard() || given.host.eq_ignore_ascii_case(&listed.host);
            ensure!(
                given.port == listed.port && hosts_agree,
                "clientPort and clientPortAddress give {given} but server.{id} gives {listed}: keep only one"
            );
            // Of a wildcard and a named host, listen on the narrower.
            Some(if given.is_wildcard() { listed.clone() } else { given })
        }
        (port, None) if !has_file => {
            Some(Address::new(host.unwrap_or(LOCAL_HOST), port.unwrap_or(LOCAL_PORT)))
        }
        (Some(port), None) => Some(Address::new(host.unwrap_or(WILDCARD), port)),
        (None, None) if host.is_some() => {
            bail!("clientPortAddress is set without a port: add clientPort=2181")
        }
        (None, None) => None,
    })
}
