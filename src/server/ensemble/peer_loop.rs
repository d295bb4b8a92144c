//! The thread around [`Links`]. Names are resolved, and dials made, on short-lived threads beside it.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::info;

use super::{Dial, Links, ToLinks, member_id};
use crate::net::stream::Stream;
use crate::server::config::{Address, WILDCARD};
use crate::server::listener::Listener;
use crate::server::shared::Shared;
use crate::server::socket::PolledStream;
use crate::server::threads::{PolledInbox, PolledSender, system_entropy};
use crate::server::warn::warn_limited;

const LISTENER_KEY: usize = usize::MAX - 1;
const BIND_RETRY: Duration = Duration::from_secs(1);

pub enum PeerInput {
    Links(ToLinks),
    Dialled(Dial, io::Result<Stream>),
    Bound(Address, io::Result<Listener>),
}

pub fn run(shared: &Arc<Shared>, mut inbox: PolledInbox<PeerInput>) -> Result<()> {
    let config = &shared.config;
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
                Some(listener) if event.key == LISTENER_KEY => listener.accept_some(now, |socket, _| {
                    links.accept(PolledStream::new(Stream::plain(socket), inbox.poller()), now);
                }),
                _ => links.handle_readable(event.key, now),
            }
        }
        for input in inbox.drain() {
            match input {
                None => return Ok(drop(links.end_turn(now))),
                Some(PeerInput::Links(input)) => {
                    if let ToLinks::Members(members) = &input
                        && let Some(moved) =
                            members.get(&member_id(config)).filter(|&address| *address != own_address)
                    {
                        (own_address, listener) = (moved.clone(), None);
                        bind(shared, moved.clone(), inbox.sender())?;
                    }
                    links.handle(input, now);
                }
                Some(PeerInput::Dialled(dial, outcome)) => {
                    links.dialled(dial, outcome.map(|stream| PolledStream::new(stream, inbox.poller())), now);
                }
                Some(PeerInput::Bound(address, bound)) if address == own_address => {
                    let bound = bound.with_context(|| format!("cannot listen for members on {address}"))?;
                    info!("listening for members on {}", bound.address());
                    listener = Some(bound.watched_by(inbox.poller(), LISTENER_KEY)?);
                }
                Some(PeerInput::Bound(..)) => {}
            }
        }
        listener.iter_mut().for_each(|listener| listener.resume_if_due(now));
        for dial in links.end_turn(now) {
            let (timeout, sender, retry) = (config.peer_connect_timeout, inbox.sender(), dial.clone());
            let spawned = thread::Builder::new().name("dial".into()).spawn(move || {
                let outcome = connect(&dial.address, timeout);
                sender.send(PeerInput::Dialled(dial, outcome));
            });
            spawned.map_or_else(|error| links.dialled(retry, Err(error), now), drop);
        }
    }
}

fn connect(address: &Address, timeout: Duration) -> io::Result<Stream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for resolved in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&resolved, timeout));
    }
    let socket = outcome?;
    socket.set_nodelay(true)?;
    socket.set_nonblocking(true)?;
    Ok(Stream::plain(socket))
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
