//! A listening socket in a poll loop, which rests instead of spinning when descriptors run out.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use polling::{Event, PollMode, Poller};
use rustix::process::{Resource, getrlimit};
use socket2::{Domain, Type};

use super::config::Address;
use super::warn::warn_limited;

/// The system lowers it to its own maximum.
const DEFAULT_BACKLOG: i32 = 65_535;
const ACCEPTS_PER_TURN: usize = 64;
const RESERVED_DESCRIPTORS: u64 = 128;
const REST: Duration = Duration::from_millis(100);

/// How many of that many descriptors are kept from clients.
pub fn reserved_descriptors(limit: u64) -> u64 {
    RESERVED_DESCRIPTORS.min(limit / 4)
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    watcher: Option<(Arc<Poller>, usize)>,
    resume_at: Option<Instant>,
    /// How many halves of the reserve of descriptors it must leave alone.
    halves_left: u64,
}

impl Listener {
    /// As in Java, the wildcard covers IPv6 too where the machine has it.
    pub fn bind(address: &Address, backlog: Option<i32>) -> io::Result<Self> {
        let mut candidates: Vec<SocketAddr>;
        if address.is_wildcard() {
            candidates = vec![
                (Ipv6Addr::UNSPECIFIED, address.port).into(),
                (Ipv4Addr::UNSPECIFIED, address.port).into(),
            ];
        } else {
            candidates = address.to_socket_addrs()?.collect();
            // Java prefers IPv4 for a name that has both.
            candidates.sort_by_key(SocketAddr::is_ipv6);
        }
        let mut outcome = Err(io::Error::other("the name has no address"));
        for candidate in candidates {
            outcome = listen(candidate, backlog.unwrap_or(DEFAULT_BACKLOG));
            match &outcome {
                Err(error) if error.kind() != ErrorKind::AddrInUse => continue,
                _ => break,
            }
        }
        let socket = outcome?;
        Ok(Self { address: socket.local_addr()?, socket, watcher: None, resume_at: None, halves_left: 2 })
    }

    /// For the peer port, which must work however many clients there are.
    pub fn using_reserve(mut self) -> Self {
        self.halves_left = 0;
        self
    }

    /// For probes and operators, who must get in when clients have taken all that they may.
    pub fn using_half_of_reserve(mut self) -> Self {
        self.halves_left = 1;
        self
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn watched_by(mut self, poller: &Arc<Poller>, key: usize) -> io::Result<Self> {
        // SAFETY: `drop` deletes the socket from the poller before it is closed.
        unsafe { poller.add_with_mode(&self.socket, Event::readable(key), PollMode::Level)? };
        self.watcher = Some((poller.clone(), key));
        Ok(self)
    }

    /// Hands over non-blocking sockets that send without delay.
    pub fn accept_some(&mut self, now: Instant, mut take: impl FnMut(TcpStream, SocketAddr)) {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.socket.accept().and_then(|accepted| self.outside_reserve(accepted)) {
                Ok((socket, peer)) => {
                    if socket.set_nonblocking(true).is_ok() && socket.set_nodelay(true).is_ok() {
                        take(socket, SocketAddr::new(peer.ip().to_canonical(), peer.port()));
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error)
                    if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::Interrupted) => {}
                Err(error) => {
                    warn_limited!("cannot accept a connection on {}: {error}", self.address);
                    self.resume_at = Some(now + REST);
                    return self.set_watched(false);
                }
            }
        }
    }

    pub fn resume_at(&self) -> Option<Instant> {
        self.resume_at
    }

    pub fn resume_if_due(&mut self, now: Instant) {
        if self.resume_at.take_if(|at| now >= *at).is_some() {
            self.set_watched(true);
        }
    }

    /// The log, snapshots and peers need descriptors too. The system hands out the lowest free one, so a high
    /// number shows that few are left, whatever holds the others.
    fn outside_reserve(&self, accepted: (TcpStream, SocketAddr)) -> io::Result<(TcpStream, SocketAddr)> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        if (accepted.0.as_raw_fd() as u64) < limit - reserved_descriptors(limit) * self.halves_left / 2 {
            return Ok(accepted);
        }
        Err(io::Error::other(format!("the limit of {limit} open files is nearly reached")))
    }

    fn set_watched(&self, readable: bool) {
        if let Some((poller, key)) = &self.watcher {
            poller.modify_with_mode(&self.socket, Event::new(*key, readable, false), PollMode::Level).ok();
        }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Some((poller, _)) = &self.watcher {
            poller.delete(&self.socket).ok();
        }
    }
}

fn listen(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    socket.set_nonblocking(true)?;
    Ok(socket.into())
}
