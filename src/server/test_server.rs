//! A server inside another program's tests.

use std::io;
use std::net::SocketAddr;

use tempfile::TempDir;

use super::Server;
use super::config::Config;

/// A standalone server on a free loopback port, with a temporary data folder. Dropping it stops it.
///
/// ```
/// let server = rookery::server::TestServer::start()?;
/// assert!(server.address().starts_with("127.0.0.1:"));
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct TestServer {
    server: Option<Server>,
    address: SocketAddr,
    _data: TempDir,
}

impl TestServer {
    /// Returns once the server takes clients. It allows TTL nodes and any number of connections.
    pub fn start() -> io::Result<Self> {
        Self::with_settings(&[])
    }

    /// Like [`start`](Self::start), with these `zoo.cfg` settings on top.
    pub fn with_settings(settings: &[(&str, &str)]) -> io::Result<Self> {
        let data = TempDir::with_prefix("rookery-")?;
        let folder = data.path().to_string_lossy();
        let defaults = [
            ("dataDir", &*folder),
            ("clientPortAddress", "127.0.0.1"),
            ("clientPort", "0"),
            ("maxClientCnxns", "0"),
            ("extendedTypesEnabled", "true"),
            ("admin.enableServer", "false"),
        ];
        let started = Config::from_pairs(defaults.iter().chain(settings).copied()).and_then(Server::start);
        let server = started.map_err(io::Error::other)?;
        match server.client_address().filter(|_| server.wait_until_serving()) {
            Some(address) => Ok(Self { server: Some(server), address, _data: data }),
            None => {
                Err(server.wait().map_or_else(io::Error::other, |()| io::Error::other("the server stopped")))
            }
        }
    }

    /// The connect string for clients, as `127.0.0.1:PORT`.
    pub fn address(&self) -> String {
        self.address.to_string()
    }
}

impl Drop for TestServer {
    fn drop(&mut self) {
        if let Some(server) = self.server.take() {
            server.stopper().stop();
            server.wait().unwrap_or_else(|error| log::error!("the test server failed: {error:#}"));
        }
    }
}
