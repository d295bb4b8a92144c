//! The thread around [`Connections`]. The first loop also accepts, and deals the sockets out in turn.

use std::io::{self, ErrorKind};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Sender;

use super::authentication::TakenSaslStep;
use super::ports::{ClientPort, Transport};
use super::{Connections, ToLoop};
use crate::net::stream::Stream;
use crate::server::auth::Identities;
use crate::server::credentials::Credentials;
use crate::server::handshakes::Handshakes;
use crate::server::listener::Listener;
use crate::server::pipeline::CloseReason;
use crate::server::shared::Shared;
use crate::server::socket::PolledStream;
use crate::server::threads::{PolledInbox, PolledSender, mark_urgent, system_entropy};

/// Listeners' keys count down from here, clear of the connections' slots.
const FIRST_LISTENER_KEY: usize = usize::MAX - 1;

pub enum LoopInput {
    Mail(ToLoop),
    Accepted(TcpStream, SocketAddr, Transport),
    Handshaken(io::Result<Stream>, SocketAddr),
    Sasl(Box<TakenSaslStep>),
    /// The server is stopping. The loop drops the sender once nothing is in flight.
    Drain(Sender<()>),
}

pub struct PollLoop {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub inbox: PolledInbox<LoopInput>,
    pub ports: Vec<ClientPort>,
    pub all_loops: Vec<PolledSender<LoopInput>>,
    /// Set if a port takes TLS.
    pub handshakes: Option<Handshakes>,
    pub credentials: Credentials,
}

impl PollLoop {
    pub fn run(mut self) -> Result<()> {
        mark_urgent();
        let (mut listeners, mut transports) = (Vec::new(), Vec::new());
        for ClientPort { listener, transport } in self.ports.drain(..) {
            listeners.push(listener.watched_by(self.inbox.poller(), FIRST_LISTENER_KEY - listeners.len())?);
            transports.push(transport);
        }
        let mut connections = Connections::new(self.shared.clone(), self.index, system_entropy());
        let mut dealt_to = self.all_loops.iter().cycle();
        let mut draining = None;
        let mut now = Instant::now();
        loop {
            self.inbox.wait(
                listeners.iter().filter_map(Listener::resume_at).chain(connections.deadline(now)).min(),
            )?;
            now = Instant::now();
            for event in self.inbox.events() {
                let port = FIRST_LISTENER_KEY - event.key;
                match listeners.get_mut(port) {
                    Some(listener) => listener.accept_some(now, |socket, peer| {
                        let next = dealt_to.next().expect("there is a poll loop");
                        next.send(LoopInput::Accepted(socket, peer, transports[port]));
                    }),
                    None => connections.handle_ready(event.key, event.readable, event.writable, now),
                }
            }
            for input in self.inbox.drain() {
                match input {
                    Some(LoopInput::Mail(message)) => connections.handle(message, now),
                    Some(LoopInput::Accepted(socket, peer, transport)) => {
                        self.welcome(&mut connections, socket, peer, transport, now);
                    }
                    Some(LoopInput::Handshaken(outcome, peer)) => {
                        self.settle(&mut connections, outcome, peer, now)
                    }
                    Some(LoopInput::Sasl(taken)) => connections.finish_sasl_step(*taken, now),
                    Some(LoopInput::Drain(done)) => {
                        listeners.clear();
                        connections.drain();
                        draining = Some(done);
                    }
                    None => {
                        connections.close_all(CloseReason::Stopping, now);
                        return Ok(());
                    }
                }
            }
            connections.end_turn(now);
            for step in connections.slow_sasl_steps() {
                let sender = self.inbox.sender();
                self.credentials.run(move || sender.send(LoopInput::Sasl(step.take().into())));
            }
            for listener in &mut listeners {
                listener.resume_if_due(now);
            }
            draining.take_if(|_| connections.is_drained());
        }
    }

    /// A caller counts against the connection limits from before its TLS handshake.
    fn welcome(
        &self,
        connections: &mut Connections<PolledStream>,
        socket: TcpStream,
        peer: SocketAddr,
        transport: Transport,
        now: Instant,
    ) {
        let config = &self.shared.config;
        if config.client_tcp_keep_alive {
            socket2::SockRef::from(&socket).set_keepalive(true).ok();
        }
        let secure = config.security.client_tls.as_ref().zip(self.handshakes.as_ref());
        let Some((tls, handshakes)) = secure.filter(|_| transport != Transport::Plain) else {
            let stream = PolledStream::new(Stream::plain(socket), self.inbox.poller());
            return connections.adopt(stream, peer, Identities::new(peer.ip()), now);
        };
        if !connections.reserve(peer) {
            return;
        }
        if !self.shared.gate.begin_tls_handshake(config.security.max_tls_handshakes) {
            self.shared.metrics.tls_handshake_exceeded.add(1);
            let refusal = io::Error::other("netty.server.outstandingHandshake.limit is reached");
            return self.settle(connections, Err(refusal), peer, now);
        }
        let sender = self.inbox.sender();
        let done = move |outcome| sender.send(LoopInput::Handshaken(outcome, peer));
        let accepted =
            if transport == Transport::Either { tls.accept_either(socket) } else { tls.accept(socket) };
        match accepted {
            Ok(stream) => handshakes.shake(stream, done),
            Err(error) => done(Err(error)),
        }
    }

    fn settle(
        &self,
        connections: &mut Connections<PolledStream>,
        outcome: io::Result<Stream>,
        peer: SocketAddr,
        now: Instant,
    ) {
        let shared = &self.shared;
        shared.gate.end_tls_handshake();
        match outcome {
            Ok(stream) => {
                let identities =
                    Identities::with_certificate(&shared.config.security, peer.ip(), stream.peer_subject());
                connections.adopt_reserved(
                    PolledStream::new(stream, self.inbox.poller()),
                    peer,
                    identities,
                    now,
                );
            }
            Err(error) => {
                let reason = match error.kind() {
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset => CloseReason::ClientHungUp,
                    ErrorKind::TimedOut => {
                        shared.metrics.sessionless_connections_expired.add(1);
                        CloseReason::HandshakeTimedOut
                    }
                    _ => {
                        shared.metrics.unsuccessful_handshake.add(1);
                        CloseReason::TlsFailed
                    }
                };
                shared.gate.leave(peer.ip());
                connections.report_close(peer, None, reason, Some(&error.to_string()));
            }
        }
    }
}
