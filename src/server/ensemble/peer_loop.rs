//! The thread around [`Links`]. Names are resolved, and dials made, on short-lived threads beside it.
//! With TLS, `Links` gets a connection only once its handshake is over.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::info;

use super::{Dial, Links, ToLinks, member_id};
use crate::net::stream::Stream;
use crate::net::tls::Tls;
use crate::server::config::{Address, Config, WILDCARD};
use crate::server::handshakes::Handshakes;
use crate::server::listener::Listener;
use crate::server::shared::Shared;
use crate::server::socket::PolledStream;
use crate::server::threads::{PolledInbox, PolledSender, mark_urgent, system_entropy};
use crate::server::warn::warn_limited;
use crate::server::wiring::Spawner;

const LISTENER_KEY: usize = usize::MAX - 1;
const HANDSHAKES_MAX: usize = 256;
const BIND_RETRY: Duration = Duration::from_secs(1);

pub enum PeerInput {
    Links(ToLinks),
    Accepted(Stream),
    Dialled(Dial, io::Result<Stream>),
    Bound(Address, io::Result<Listener>),
}

pub fn run(shared: &Arc<Shared>, mut inbox: PolledInbox<PeerInput>, spawner: &Spawner) -> Result<()> {
    let config = &shared.config;
    let mut reception = Reception::start(config, spawner, inbox.sender())?;
    mark_urgent();
    let mut links = Links::new(shared.clone(), system_entropy(), Instant::now());
    let mut own_address = config.me().context("myid is not among the server.N lines")?.quorum_address();
    let mut listener: Option<Listener> = None;
    bind(shared, own_address.clone(), inbox.sender())?;
    loop {
        let resume_at = listener.as_ref().and_then(Listener::resume_at);
        inbox.wait(Some(resume_at.map_or(links.deadline(), |at| at.min(links.deadline()))))?;
        let now = Instant::now();
        for event in inbox.events().filter(|event| event.readable) {
            match &mut listener {
                Some(listener) if event.key == LISTENER_KEY => {
                    listener.accept_some(now, |socket, caller| reception.take(socket, caller))
                }
                _ => links.handle_readable(event.key, now),
            }
        }
        for input in inbox.drain() {
            match input {
                None => {
                    links.end_turn(now);
                    return Ok(());
                }
                Some(PeerInput::Links(input)) => {
                    if let ToLinks::Members(members) = &input {
                        reception.hosts = members.values().map(|address| address.host.clone()).collect();
                    }
                    if let ToLinks::Members(members) = &input
                        && let Some(moved) =
                            members.get(&member_id(config)).filter(|&address| *address != own_address)
                    {
                        (own_address, listener) = (moved.clone(), None);
                        bind(shared, moved.clone(), inbox.sender())?;
                    }
                    links.handle(input, now);
                }
                Some(PeerInput::Accepted(stream)) => {
                    links.accept(PolledStream::new(stream, inbox.poller()), now)
                }
                Some(PeerInput::Dialled(dial, outcome)) => {
                    links.dialled(dial, outcome.map(|stream| PolledStream::new(stream, inbox.poller())), now);
                }
                Some(PeerInput::Bound(address, bound)) if address == own_address => {
                    let bound = bound.with_context(|| format!("cannot listen for members on {address}"))?;
                    info!("listening for members on {}", bound.address());
                    listener = Some(bound.using_reserve().watched_by(inbox.poller(), LISTENER_KEY)?);
                }
                Some(PeerInput::Bound(..)) => {}
            }
        }
        if let Some(listener) = &mut listener {
            listener.resume_if_due(now);
        }
        for dial in links.end_turn(now) {
            if let Err(error) = start_dial(config, dial.clone(), inbox.sender()) {
                links.dialled(dial, Err(error), now);
            }
        }
    }
}

/// Takes callers through TLS, if the port speaks it, and sends them back to the loop.
struct Reception {
    tls: Option<(Tls, Handshakes)>,
    takes_plain_too: bool,
    /// The members' names. A caller's certificate must give one of them, or the caller's own address.
    hosts: Vec<String>,
    sender: PolledSender<PeerInput>,
}

impl Reception {
    fn start(config: &Config, spawner: &Spawner, sender: PolledSender<PeerInput>) -> Result<Self> {
        let start =
            |tls| Handshakes::start(spawner, config.peer_connect_timeout, HANDSHAKES_MAX).map(|it| (tls, it));
        Ok(Self {
            tls: config.security.peer_tls.clone().map(start).transpose()?,
            takes_plain_too: config.security.peer_port_unification,
            hosts: config.members.members.values().map(|member| member.host.clone()).collect(),
            sender,
        })
    }

    fn take(&self, socket: TcpStream, caller: SocketAddr) {
        let sender = self.sender.clone();
        let done = move |outcome: io::Result<Stream>| match outcome {
            Ok(stream) => sender.send(PeerInput::Accepted(stream)),
            Err(error) => warn_limited!("dropped {caller} on the peer port: {error}"),
        };
        let Some((tls, handshakes)) = &self.tls else { return done(Ok(Stream::plain(socket))) };
        match tls.accept_from(socket, &self.hosts, self.takes_plain_too) {
            Ok(stream) => handshakes.shake(stream, done),
            Err(error) => done(Err(error)),
        }
    }
}

fn start_dial(config: &Config, dial: Dial, sender: PolledSender<PeerInput>) -> io::Result<()> {
    let tls = config.security.peer_tls.clone().filter(|_| config.security.ssl_quorum);
    let timeout = config.peer_connect_timeout;
    let body = move || {
        let outcome = connect(&dial.address, tls.as_ref(), timeout);
        sender.send(PeerInput::Dialled(dial, outcome));
    };
    thread::Builder::new().name("dial".into()).spawn(body).map(drop)
}

fn connect(address: &Address, tls: Option<&Tls>, timeout: Duration) -> io::Result<Stream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for resolved in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&resolved, timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_read_timeout(Some(timeout))?;
    socket.set_write_timeout(Some(timeout))?;
    let ip = socket.peer_addr()?.ip();
    let mut stream = match tls {
        Some(tls) => tls.connect(socket, &address.host, ip)?,
        None => Stream::plain(socket),
    };
    if !stream.handshake()? {
        return Err(io::Error::new(ErrorKind::TimedOut, "it does not answer the TLS handshake"));
    }
    stream.socket().set_nonblocking(true)?;
    Ok(stream)
}

/// Keeps trying while the name does not resolve to this machine, as it may not at first in a container.
fn bind(shared: &Arc<Shared>, address: Address, sender: PolledSender<PeerInput>) -> io::Result<()> {
    let local = if shared.config.quorum_listen_on_all_ips {
        Address::new(WILDCARD, address.port)
    } else {
        address.clone()
    };
    let server: Weak<Shared> = Arc::downgrade(shared);
    let keep_trying = move || {
        while server.strong_count() > 0 {
            match Listener::bind(&local, None) {
                Err(error) if !matches!(error.kind(), ErrorKind::AddrInUse | ErrorKind::PermissionDenied) => {
                    warn_limited!("cannot listen for members on {local} yet, still trying: {error}");
                    thread::sleep(BIND_RETRY);
                }
                outcome => return sender.send(PeerInput::Bound(address, outcome)),
            }
        }
    };
    thread::Builder::new().name("bind".into()).spawn(keep_trying).map(drop)
}
