//! Settings for watching and managing a server.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::table::{Setting, Topic, setting};
use super::{Address, Config};

const DEFAULT_PORT: u16 = 8080;

#[derive(Clone, Debug, Default)]
pub struct Admin {
    /// Four-letter words, or `*` for all.
    pub whitelist: Vec<String>,
    pub is_enabled: bool,
    host: String,
    /// `None` is the default port, which another program may have.
    pub port: Option<u16>,
    /// Starts with a slash and does not end with one, or is empty.
    pub command_url: String,
    pub allowed_hosts: Vec<String>,
    pub idle_timeout: Duration,
    pub snapshot_enabled: bool,
    pub restore_enabled: bool,
    pub rate_limit_interval: Duration,
    has_prometheus: bool,
    prometheus_host: String,
    prometheus_port: u16,
    pub exports_process_info: bool,
    pub slow_request: Duration,
    pub stall_warning: Duration,
    /// Not a setting: when the `restore` command last restarted this server.
    pub restored_at: Option<Instant>,
}

impl Admin {
    pub fn address(&self) -> Address {
        Address::new(&self.host, self.port.unwrap_or(DEFAULT_PORT))
    }

    pub fn prometheus_address(&self) -> Option<Address> {
        self.has_prometheus.then(|| Address::new(&self.prometheus_host, self.prometheus_port))
    }
}

pub(super) const TOPIC: Topic = Topic { title: "Monitoring", settings: SETTINGS, finish };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("4lw.commands.whitelist", "srvr", admin.whitelist = list(),
        "Four-letter words that are answered, separated by commas, or `*`. `srvr` always is."),
    setting!("admin.enableServer", "true", admin.is_enabled = flag(),
        "Whether the admin server runs: its commands, the probes and the status page."),
    setting!("admin.serverAddress", "127.0.0.1", admin.host = host(),
        "Where the admin server listens. `0.0.0.0` opens it to other machines."),
    setting!("admin.serverPort", "", admin.port = Some(port()),
        "Its port. The default is 8080, and if that is taken the server warns and carries on."),
    setting!("admin.commandURL", "/commands", admin.command_url = string(),
        "The path under which the commands are."),
    setting!("admin.allowedHosts", "", admin.allowed_hosts = list(),
        "Host names by which a browser may reach the admin server, separated by commas, or `*`. Addresses, \
         `localhost`, this machine's name and the members' hosts always work."),
    setting!("admin.idleTimeout", "30000", admin.idle_timeout = millis(1),
        "How long an HTTP client may keep the server waiting, in ms."),
    setting!("admin.snapshot.enabled", "true", admin.snapshot_enabled = flag(),
        "Whether the `snapshot` command works."),
    setting!("admin.restore.enabled", "true", admin.restore_enabled = flag(),
        "Whether the `restore` command works."),
    setting!("admin.rateLimiterIntervalInMS", "300000", admin.rate_limit_interval = millis(0),
        "The least time between two `restore` commands. For `snapshot` it is a thousandth of this."),
    Setting::new("metricsProvider.className", "",
        "`org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider` opens the Prometheus port.",
        |config, value| {
            let class = value.text.rsplit('.').next().unwrap_or_default();
            config.admin.has_prometheus = class == "PrometheusMetricsProvider";
            if !["PrometheusMetricsProvider", "DefaultMetricsProvider", "NullMetricsProvider"].contains(&class) {
                config.warnings.push(format!(
                    "{}: Rookery cannot load {class}; it offers mntr and PrometheusMetricsProvider", value.key));
            }
            Ok(())
        }),
    setting!("metricsProvider.httpHost", "0.0.0.0", admin.prometheus_host = host(),
        "Where `/metrics` is served."),
    setting!("metricsProvider.httpPort", "7000", admin.prometheus_port = port(),
        "Its port."),
    setting!("metricsProvider.exportJvmInfo", "true", admin.exports_process_info = flag(),
        "Whether the `process_*` metrics are included. There are no `jvm_*` metrics."),
    Setting::new("metricsProvider.ssl.*", "",
        "Stops the start: the Prometheus port has no TLS. The admin server has, and serves `/metrics` too.",
        |_, _| anyhow::bail!("the Prometheus port has no TLS: scrape /metrics on the admin server, with admin.forceHttps")),
    setting!("slowRequestWarningMs", "1000", admin.slow_request = millis(1),
        "A request that takes longer is logged, with the stage that held it up."),
    setting!("stallWarningMs", "1000", admin.stall_warning = millis(1),
        "A stage or the whole process that stands still for longer is logged."),
];

fn finish(config: &mut Config) -> Result<()> {
    let url = format!("/{}", config.admin.command_url.trim_matches('/'));
    ensure!(url != "/", "admin.commandURL: the status page is at /, so use a path such as /commands");
    let is_plain = url.chars().all(|it| it.is_ascii_alphanumeric() || "/-_.~".contains(it));
    ensure!(is_plain, "admin.commandURL: use only letters, digits and / - _ . ~");
    config.admin.command_url = url;
    config.report("admin.serverPort", config.admin.address().port);
    Ok(())
}
