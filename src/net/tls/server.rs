//! What only a server does with its stores.

use std::io;
use std::net::TcpStream;
use std::sync::Arc;

use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, ServerConnection};

use super::host::ExpectedHost;
use super::verifier::Verifier;
use super::{Tls, explain};
use crate::net::properties::SetupError;
use crate::net::stream::Stream;

impl Tls {
    /// Fails if our own certificate is out of date. ZooKeeper starts with one, so loading allows it.
    pub fn check_own_validity(&self) -> Result<(), SetupError> {
        self.lock().stores.check_own_validity(self.settings.role)
    }

    /// Starts the server's side of a handshake.
    pub fn accept(&self, socket: TcpStream) -> io::Result<Stream> {
        self.accept_from(socket, &[], false)
    }

    /// Like [`Tls::accept`], but a caller that opens in plain text gets a plain stream.
    pub fn accept_either(&self, socket: TcpStream) -> io::Result<Stream> {
        self.accept_from(socket, &[], true)
    }

    /// Accepts a caller whose certificate may name one of `hosts` in place of the address it calls from.
    pub fn accept_from(&self, socket: TcpStream, hosts: &[String], plain_too: bool) -> io::Result<Stream> {
        let (settings, stores) = (&self.settings, self.lock().stores.clone());
        let key = stores.key.ok_or_else(|| io::Error::other("a TLS server needs a key store"))?;
        let expected = match settings.verify_client_host {
            true => Some(ExpectedHost::new(hosts, socket.peer_addr()?.ip(), settings.reverse_lookup)),
            false => None,
        };
        let mut config = ServerConfig::builder_with_provider(Arc::clone(&settings.provider))
            .with_protocol_versions(&settings.versions)
            .map_err(explain)?
            .with_client_cert_verifier(Verifier::new(settings, stores.anchors, expected))
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(key)));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        let connection = ServerConnection::new(Arc::new(config)).map_err(explain)?;
        Ok(if plain_too {
            Stream::detecting(socket, connection.into())
        } else {
            Stream::tls(socket, connection.into())
        })
    }
}
