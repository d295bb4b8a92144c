//! Which servers to talk to, and how: zkCli's connection flags, and the Java client's properties.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use getopts::Matches;

use super::properties::client_properties;
use crate::client::{Client, Error, Options};

const DEFAULT_SERVER: &str = "localhost:2181";
const DEFAULT_TIMEOUT_MS: u32 = 30_000;
/// After an attempt has failed, the time left for other addresses to give a first session.
const GRACE: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Target {
    pub hosts: String,
    pub options: Options,
    /// Go on trying for a first session for the whole session timeout.
    pub patient: bool,
}

impl Target {
    /// Flags take one dash, as zkCli's do, or two.
    pub fn flags() -> getopts::Options {
        let mut flags = getopts::Options::new();
        flags.long_only(true);
        flags.optopt("", "server", &format!("host:port,host:port/chroot ({DEFAULT_SERVER})"), "HOSTS");
        flags.optopt("", "timeout", &format!("the session timeout ({DEFAULT_TIMEOUT_MS})"), "MS");
        flags.optflag("", "waitforconnection", "wait up to that long for a server to come up");
        flags.optopt("", "client-configuration", "a Java client's properties, for TLS and SASL", "FILE");
        flags
    }

    pub fn new(flags: &Matches) -> Result<Self> {
        let timeout_ms = flags.opt_get_default("timeout", DEFAULT_TIMEOUT_MS);
        let timeout_ms =
            timeout_ms.ok().filter(|&ms| ms > 0).context("-timeout takes milliseconds, 1 or more")?;
        let properties = client_properties(flags.opt_str("client-configuration").as_deref())?;
        let options = Options::new().properties(properties)?;
        Ok(Self {
            hosts: flags.opt_str("server").unwrap_or(DEFAULT_SERVER.into()),
            options: options.session_timeout(Duration::from_millis(timeout_ms.into())),
            patient: flags.opt_present("waitforconnection"),
        })
    }

    pub fn has_chroot(&self) -> bool {
        self.hosts.trim().trim_end_matches('/').contains('/')
    }

    /// Waits until `client` is connected or has ended. With no session to lose, it gives up soon after an
    /// attempt has failed, so that a mistyped address is reported quickly. It also does once `stop` holds.
    pub fn await_server(&self, client: &Client, stop: impl Fn() -> bool) -> Result<(), Error> {
        let mut deadline = Instant::now() + client.session_timeout();
        loop {
            let failure = match client.wait_connected(LOOK_INTERVAL) {
                Err(failure @ Error::Connect(_)) => failure,
                settled => return settled,
            };
            if !self.patient && client.last_failure().is_some() {
                deadline = deadline.min(Instant::now() + GRACE);
            }
            if stop() || (client.session_id() == 0 && Instant::now() >= deadline) {
                return Err(failure);
            }
        }
    }
}
