//! The host name of an address, for the checks that Java makes with one.

use std::net::{IpAddr, ToSocketAddrs};

/// Waits for DNS. As in Java, the name must lead back to the address: its owner can claim any name.
pub fn name_of(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    (name.as_str(), 0).to_socket_addrs().ok()?.any(|found| found.ip() == address).then_some(name)
}
