//! Looks names up on threads of their own, so that a slow resolver delays no timeout, close or other host.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::errand::Errand;
use super::handle::Shared;
use super::hosts::Host;

type Addresses = io::Result<Vec<SocketAddr>>;
pub type Resolve = fn(&Host) -> Addresses;

pub struct Lookups {
    shared: Arc<Shared>,
    resolve: Resolve,
    /// A lookup cannot be cancelled. The next round waits for the same one, so that threads do not pile up.
    under_way: HashMap<Host, Errand<Addresses>>,
}

impl Lookups {
    pub fn new(shared: Arc<Shared>, resolve: Resolve) -> Self {
        Self { shared, resolve, under_way: HashMap::new() }
    }

    /// A host's addresses, or `None` for now: the send thread is woken when they are known.
    pub fn poll(&mut self, host: &Host) -> io::Result<Option<Vec<SocketAddr>>> {
        if host.name.parse::<IpAddr>().is_ok() {
            return host.resolve().map(Some);
        }
        let (resolve, wanted) = (self.resolve, host.clone());
        let start = || Errand::start(&self.shared, move || resolve(&wanted));
        let lookup = self.under_way.remove(host).map_or_else(start, Ok)?;
        let addresses = lookup.poll()?;
        if addresses.is_none() {
            self.under_way.insert(host.clone(), lookup);
        }
        addresses.transpose()
    }
}

#[cfg(all(test, feature = "server"))]
mod tests {
    use std::net::TcpListener;
    use std::thread;
    use std::time::Duration;

    use super::*;
    use crate::client::{Error, Options};
    use crate::server::TestServer;

    /// `stuck` never resolves, and `A+B` is those two ports of this machine.
    fn options() -> Options {
        let mut options = Options::new().connect_timeout(Duration::from_secs(90));
        options.resolve = |host| {
            if host.name == "stuck" {
                thread::sleep(Duration::MAX);
            }
            Ok(host.name.split('+').map(|port| ([127, 0, 0, 1], port.parse().unwrap()).into()).collect())
        };
        options
    }

    #[test]
    fn a_stuck_lookup_delays_neither_a_timeout_nor_a_close() {
        let client = options().session_timeout(Duration::MAX).start("stuck").unwrap();
        assert_eq!(client.exists("/").timeout(Duration::from_millis(20)).wait(), Err(Error::Timeout));
        assert_eq!(client.close().wait(), Err(Error::Closed));
    }

    #[test]
    fn a_stuck_name_and_a_silent_address_take_only_their_share_of_the_timeout() {
        let (server, silent) = (TestServer::start().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
        let port = server.address().parse::<SocketAddr>().unwrap().port();
        let hosts = format!("stuck,{}+{port}", silent.local_addr().unwrap().port());
        let client = options().session_timeout(Duration::from_secs(1)).connect(&hosts).unwrap();
        assert_ne!(client.session_id(), 0);
    }
}
