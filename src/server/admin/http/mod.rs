//! A small HTTP server, for the admin port and the Prometheus port: a thread and one request for each connection.
//!
//! Invariant: a slow client holds up nobody, because at the limit the oldest connection makes way.

mod guard;
mod message;
mod routes;

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use log::{debug, info, warn};

pub use guard::Caller;
pub use message::{Body, Refusal, Request, Response, Status};

use super::facts::Inspector;
use crate::net::stream::Stream;
use crate::server::config::Config;
use crate::server::listener::Listener;
use crate::server::threads::PolledInbox;
use crate::server::warn::warn_limited;

const CONNECTIONS_MAX: usize = 64;
/// Closing with input unread would reset the connection, and the client could lose the response.
const LINGER: Duration = Duration::from_secs(1);
const LINGER_BYTES: u64 = 16 << 20;

#[derive(Debug, thiserror::Error)]
#[error("the admin server cannot start")]
pub struct AdminPortFailed;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Site {
    Admin,
    Prometheus,
}

/// The ports that are turned on.
pub struct HttpPorts(Vec<(Site, Listener)>);

/// What the accepting thread needs to end a connection.
struct Seat {
    socket: TcpStream,
    /// Its caller has proved to be an operator.
    is_kept: AtomicBool,
}

impl HttpPorts {
    pub fn bind(config: &Config) -> Result<Self> {
        let (admin, address, mut ports) = (&config.admin, config.admin.address(), Vec::new());
        match admin.is_enabled.then(|| Listener::bind(&address, None)) {
            Some(Ok(listener)) => {
                let scheme = if config.security.admin_force_https { "https" } else { "http" };
                info!("the admin server and status page are at {scheme}://{}/", listener.address());
                ports.push((Site::Admin, listener));
            }
            Some(Err(error)) if admin.port.is_none() && error.kind() == io::ErrorKind::AddrInUse => {
                warn!(
                    "there is no admin server, because {address} is taken; set admin.serverPort to a free port"
                );
            }
            Some(Err(error)) => {
                Err(error).context(format!("cannot listen on {address}")).context(AdminPortFailed)?
            }
            None => {}
        }
        if let Some(address) = admin.prometheus_address() {
            let listener = Listener::bind(&address, None);
            let listener = listener.with_context(|| format!("cannot listen for Prometheus on {address}"))?;
            info!("metrics are at http://{}/metrics", listener.address());
            ports.push((Site::Prometheus, listener));
        }
        Ok(Self(ports))
    }

    /// Accepts until the inbox says to stop.
    pub fn serve(self, inspector: &Arc<Inspector>, mut inbox: PolledInbox<()>) -> Result<()> {
        let mut ports = Vec::new();
        for (key, (site, listener)) in self.0.into_iter().enumerate() {
            ports.push((
                site,
                listener.using_half_of_reserve().watched_by(inbox.poller(), key)?,
                VecDeque::new(),
            ));
        }
        while inbox.drain().all(|input| input.is_some()) {
            inbox.wait(ports.iter().filter_map(|(_, listener, _)| listener.resume_at()).min())?;
            for (site, listener, seats) in &mut ports {
                listener.resume_if_due(Instant::now());
                if listener.resume_at().is_none() {
                    listener.accept_some(Instant::now(), |socket, peer| {
                        if let Err(error) = seat(inspector, *site, seats, socket, peer) {
                            warn_limited!("cannot serve the HTTP client at {peer}: {error}");
                        }
                    });
                }
            }
        }
        Ok(())
    }
}

fn seat(
    inspector: &Arc<Inspector>,
    site: Site,
    seats: &mut VecDeque<Weak<Seat>>,
    socket: TcpStream,
    peer: SocketAddr,
) -> io::Result<()> {
    seats.retain(|seat| seat.strong_count() > 0);
    let surplus = (seats.len() + 1).saturating_sub(CONNECTIONS_MAX);
    // A thread that is gathering a report notices its closed socket only later.
    if surplus > CONNECTIONS_MAX {
        return Err(io::Error::other("too many requests are in progress"));
    }
    for oldest in seats.iter().filter_map(Weak::upgrade).filter(|it| !it.is_kept.load(Relaxed)).take(surplus)
    {
        oldest.socket.shutdown(Shutdown::Both).ok();
    }
    let timeout = Some(inspector.shared.config.admin.idle_timeout);
    socket
        .set_nonblocking(false)
        .and(socket.set_read_timeout(timeout))
        .and(socket.set_write_timeout(timeout))?;
    let (seat, inspector) = (Arc::new(Seat { socket, is_kept: AtomicBool::new(false) }), inspector.clone());
    seats.push_back(Arc::downgrade(&seat));
    let talk = move || {
        converse(&inspector, site, &seat, peer).unwrap_or_else(|error| debug!("HTTP client {peer}: {error}"))
    };
    thread::Builder::new().name("http".into()).spawn(talk).map(drop)
}

fn converse(inspector: &Inspector, site: Site, seat: &Seat, peer: SocketAddr) -> io::Result<()> {
    let (security, socket) = (&inspector.shared.config.security, seat.socket.try_clone()?);
    let mut stream = match security.admin_tls.as_ref().filter(|_| site == Site::Admin) {
        Some(tls) if security.admin_force_https => tls.accept(socket)?,
        Some(tls) => tls.accept_either(socket)?,
        None => Stream::plain(socket),
    };
    let (response, is_head) = match Request::read(&mut stream, peer, seat.socket.local_addr()?.ip())? {
        Ok(mut request) => {
            (routes::respond(inspector, site, &mut request, &seat.is_kept), request.method == "HEAD")
        }
        Err(refusal) => (refusal.into(), false),
    };
    response.write_to(&mut stream, is_head)?;
    stream.notify_close();
    seat.socket.shutdown(Shutdown::Write)?;
    seat.socket.set_read_timeout(Some(LINGER))?;
    io::copy(&mut (&seat.socket).take(LINGER_BYTES), &mut io::sink()).map(drop)
}
