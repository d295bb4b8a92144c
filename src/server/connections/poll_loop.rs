//! The thread around [`Connections`]. The first loop also accepts, and deals the sockets out in turn.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use crossbeam_channel::Sender;

use super::{Connections, ToLoop};
use crate::net::stream::Stream;
use crate::server::auth::Identities;
use crate::server::listener::Listener;
use crate::server::pipeline::CloseReason;
use crate::server::shared::Shared;
use crate::server::socket::PolledStream;
use crate::server::threads::{PolledInbox, PolledSender, system_entropy};

/// Listeners' keys count down from here, clear of the connections' slots.
const FIRST_LISTENER_KEY: usize = usize::MAX - 1;

pub enum LoopInput {
    Mail(ToLoop),
    Adopt(Stream, SocketAddr),
    /// The server is stopping. The loop drops the sender once nothing is in flight.
    Drain(Sender<()>),
}

pub struct PollLoop {
    pub shared: Arc<Shared>,
    pub index: usize,
    pub inbox: PolledInbox<LoopInput>,
    pub listeners: Vec<Listener>,
    pub all_loops: Vec<PolledSender<LoopInput>>,
}

impl PollLoop {
    pub fn run(self) -> Result<()> {
        let Self { shared, index, mut inbox, listeners, all_loops } = self;
        let watched = listeners
            .into_iter()
            .enumerate()
            .map(|(at, it)| it.watched_by(inbox.poller(), FIRST_LISTENER_KEY - at));
        let mut listeners = watched.collect::<Result<Vec<_>, _>>()?;
        let mut connections = Connections::new(shared.clone(), index, system_entropy());
        let (mut dealt_to, mut draining, mut now) = (all_loops.iter().cycle(), None, Instant::now());
        loop {
            inbox.wait(
                listeners.iter().filter_map(Listener::resume_at).chain(connections.deadline(now)).min(),
            )?;
            now = Instant::now();
            for event in inbox.events() {
                match listeners.get_mut(FIRST_LISTENER_KEY - event.key) {
                    Some(listener) => listener.accept_some(now, |socket, peer| {
                        if shared.config.client_tcp_keep_alive {
                            socket2::SockRef::from(&socket).set_keepalive(true).ok();
                        }
                        dealt_to
                            .next()
                            .inspect(|next| next.send(LoopInput::Adopt(Stream::plain(socket), peer)));
                    }),
                    None => connections.handle_ready(event.key, event.readable, event.writable, now),
                }
            }
            for input in inbox.drain() {
                match input {
                    Some(LoopInput::Mail(message)) => connections.handle(message, now),
                    Some(LoopInput::Adopt(stream, peer)) => {
                        connections.adopt(
                            PolledStream::new(stream, inbox.poller()),
                            peer,
                            Identities::new(peer.ip()),
                            now,
                        );
                    }
                    Some(LoopInput::Drain(done)) => {
                        listeners.clear();
                        connections.drain();
                        draining = Some(done);
                    }
                    None => return Ok(connections.close_all(CloseReason::Stopping, now)),
                }
            }
            connections.end_turn(now);
            listeners.iter_mut().for_each(|listener| listener.resume_if_due(now));
            draining.take_if(|_| connections.is_drained());
        }
    }
}
