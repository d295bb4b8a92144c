//! The ports that clients call, and what each speaks.

use anyhow::{Context, Result};
use log::info;

use crate::server::config::{Address, Config};
use crate::server::listener::Listener;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Transport {
    Plain,
    Tls,
    /// The caller's first byte decides.
    Either,
}

pub struct ClientPort {
    pub listener: Listener,
    pub transport: Transport,
}

impl ClientPort {
    /// `clientPort` and then `secureClientPort`, of those that are set.
    pub fn bind_all(config: &Config) -> Result<Vec<Self>> {
        let security = &config.security;
        let usual = if security.client_port_unification { Transport::Either } else { Transport::Plain };
        let wanted = [(&config.client_address, usual), (&security.secure_client_address, Transport::Tls)];
        let bind = |address: &Address, transport| {
            let listener = Listener::bind(address, config.listen_backlog)
                .with_context(|| format!("cannot listen for clients on {address}"))?;
            let callers = if transport == Transport::Tls { "TLS clients" } else { "clients" };
            info!("listening for {callers} on {}", listener.address());
            Ok(Self { listener, transport })
        };
        wanted
            .into_iter()
            .filter_map(|(address, transport)| Some(bind(address.as_ref()?, transport)))
            .collect()
    }
}
