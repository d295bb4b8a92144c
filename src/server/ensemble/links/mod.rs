//! The links to the other members: two connections for each, one dialled by either side.
//!
//! This file keeps them up, `proof` tells members from strangers, and `route` hands messages to the stages.
//! Knows nothing about: Raft, name lookup, TLS.

mod proof;
mod route;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use log::{debug, info};
use slab::Slab;

use super::{MemberId, PeerMessage, ToTransfers, member_id};
use crate::net::framing::Framer;
use crate::net::outgoing::Outgoing;
use crate::protocol::Put;
use crate::server::config::Address;

use crate::server::pipeline::ToSync;
use crate::server::shared::Shared;
use crate::server::socket::{Interest, Socket, flush_some, read_some};
use crate::server::stage::Entropy;
use crate::server::warn::warn_limited;

// The link's own frames. Any other tag is a `PeerMessage`'s.
const HELLO: u8 = 1;
const ECHO: u8 = 2;
const KEEP_ALIVE: u8 = 3;

const UPKEEP: Duration = Duration::from_millis(200);
/// A link is dropped after this much silence, and a caller after this long without proof.
const PATIENCE: Duration = Duration::from_secs(4);
const REDIAL_MIN: Duration = Duration::from_millis(10);
const REDIAL_MAX: Duration = Duration::from_secs(1);
const UNPROVED_CALLERS_MAX: usize = 256;
const UNPROVED_FRAME_BYTES_MAX: usize = 64;
const READ_BYTES: usize = 256 << 10;
const WRITE_BYTES_PER_TURN: usize = 4 << 20;

type Secret = [u8; 16];

pub enum ToLinks {
    Send(MemberId, PeerMessage),
    Broadcast(PeerMessage),
    /// The members to link with, this one included.
    Members(BTreeMap<MemberId, Address>),
}

/// Connect to this address, off the loop, and give the outcome to `Links::dialled`.
#[derive(Clone, Debug)]
pub struct Dial {
    pub member: MemberId,
    pub address: Address,
}

struct Wire<S> {
    socket: S,
    side: Side,
    framer: Framer,
    outgoing: Outgoing,
    /// Or when it connected, until it is proved.
    last_heard: Instant,
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Dialled(MemberId),
    Caller,
    /// A caller that says who it is, and has a secret for that member to echo.
    Claiming(MemberId, Secret),
    Proved(MemberId),
}

struct Peer {
    address: Address,
    /// The key of the dialled connection, and the secret that was sent on it.
    dialled: Option<(usize, Secret)>,
    proved: Option<usize>,
    /// `None` while a dial is under way or has succeeded.
    dial_at: Option<Instant>,
    redial: Duration,
    /// From its latest presence.
    ensemble_id: Option<u128>,
}

pub struct Links<S> {
    shared: Arc<Shared>,
    me: MemberId,
    entropy: Entropy,
    peers: BTreeMap<MemberId, Peer>,
    wires: Slab<Wire<S>>,
    read_buffer: Box<[u8]>,
    /// From this member's own latest presence.
    ensemble_id: Option<u128>,
    next_upkeep: Instant,
}

impl<S: Socket> Links<S> {
    pub fn new(shared: Arc<Shared>, entropy: Entropy, now: Instant) -> Self {
        let listed = shared.config.members.quorum_addresses();
        let mut links = Self {
            me: member_id(&shared.config),
            shared,
            entropy,
            peers: BTreeMap::new(),
            wires: Slab::new(),
            read_buffer: vec![0; READ_BYTES].into(),
            ensemble_id: None,
            next_upkeep: now,
        };
        links.set_members(listed, now);
        links
    }

    pub fn handle(&mut self, input: ToLinks, now: Instant) {
        match input {
            ToLinks::Send(member, message) => self.send(member, &message),
            ToLinks::Broadcast(message) => {
                if let PeerMessage::Presence(presence) = &message {
                    self.ensemble_id = presence.formed().map(|formed| formed.ensemble_id);
                }
                for member in self.members() {
                    self.send(member, &message);
                }
            }
            ToLinks::Members(wanted) => self.set_members(wanted, now),
        }
    }

    pub fn accept(&mut self, socket: S, now: Instant) {
        let unproved =
            self.wires.iter().filter(|(_, wire)| matches!(wire.side, Side::Caller | Side::Claiming(..)));
        let unproved: Vec<_> = unproved.map(|(key, wire)| (wire.last_heard, key)).collect();
        if unproved.len() >= UNPROVED_CALLERS_MAX
            && let Some(&(_, oldest)) = unproved.iter().min()
        {
            self.wires.remove(oldest);
        }
        let key = self.add_wire(socket, Side::Caller, now);
        // Its first frame may have come with the end of a TLS handshake.
        if self.wires[key].socket.has_buffered_input() {
            self.handle_readable(key, now);
        }
    }

    pub fn dialled(&mut self, Dial { member, address }: Dial, outcome: io::Result<S>, now: Instant) {
        if self.peers.get(&member).is_none_or(|peer| peer.address != address || peer.dialled.is_some()) {
            return;
        }
        let key = match outcome {
            Ok(socket) => self.add_wire(socket, Side::Dialled(member), now),
            Err(error) => return self.unlink(member, &format!("cannot reach {address}: {error}"), now),
        };
        self.shared.send(ToSync::Reached(member));
        self.say_hello(key, member, now);
    }

    pub fn handle_readable(&mut self, key: usize, now: Instant) {
        let mut buffer = mem::take(&mut self.read_buffer);
        while self.wires.contains(key) {
            if let Err(cause) = self.read(key, &mut buffer, now) {
                self.drop_wire(key, &cause, now);
            } else if self.wires.get(key).is_some_and(|wire| !wire.socket.has_buffered_input()) {
                break;
            }
        }
        self.read_buffer = buffer;
    }

    /// Writes what is queued, and gives the dials that are due.
    pub fn end_turn(&mut self, now: Instant) -> Vec<Dial> {
        if now >= self.next_upkeep {
            self.upkeep(now);
        }
        for member in self.members() {
            self.write(member, now);
        }
        let due = self.peers.iter_mut().filter_map(|(&member, peer)| {
            peer.dial_at.take_if(|at| now >= *at).map(|_| Dial { member, address: peer.address.clone() })
        });
        due.collect()
    }

    pub fn deadline(&self) -> Instant {
        self.peers.values().filter_map(|peer| peer.dial_at).fold(self.next_upkeep, Instant::min)
    }

    fn set_members(&mut self, wanted: BTreeMap<MemberId, Address>, now: Instant) {
        for member in self.members() {
            if wanted.get(&member) != Some(&self.peers[&member].address) {
                // What was queued for a member that leaves is how it hears of that.
                self.write(member, now);
                self.unlink(member, "it has left, or moved", now);
                self.peers.remove(&member);
            }
        }
        for (member, address) in wanted.into_iter().filter(|(member, _)| *member != self.me) {
            self.peers.entry(member).or_insert(Peer {
                address,
                dialled: None,
                proved: None,
                dial_at: Some(now),
                redial: REDIAL_MIN,
                ensemble_id: None,
            });
        }
    }

    fn members(&self) -> Vec<MemberId> {
        self.peers.keys().copied().collect()
    }

    fn add_wire(&mut self, mut socket: S, side: Side, now: Instant) -> usize {
        // If this fails the wire stays silent, and times out.
        socket.set_interest(self.wires.vacant_key(), Interest::READ).ok();
        self.wires.insert(Wire {
            socket,
            side,
            framer: Framer::default(),
            outgoing: Outgoing::default(),
            last_heard: now,
        })
    }

    fn send(&mut self, member: MemberId, message: &PeerMessage) {
        if let Some(Peer { dialled: Some((key, _)), proved: Some(_), .. }) = self.peers.get(&member) {
            self.wires[*key].outgoing.tail().put_frame(|out| message.encode(out));
        }
    }

    fn write(&mut self, member: MemberId, now: Instant) {
        let Some((key, _)) = self.peers[&member].dialled else { return };
        let Wire { socket, outgoing, .. } = &mut self.wires[key];
        let written = outgoing.write_to(socket, WRITE_BYTES_PER_TURN).and_then(|_| flush_some(socket));
        let interest = Interest { read: true, write: !outgoing.is_empty() || socket.wants_write() };

        // Above all that Raft's window and this member's own writes can add up to.
        let queue_bytes_max = (256 << 20) + 64 * self.shared.config.max_frame_bytes;
        match written.and_then(|()| socket.set_interest(key, interest)) {
            Err(error) => self.unlink(member, &error.to_string(), now),
            Ok(()) if outgoing.len() > queue_bytes_max => self.unlink(member, "it does not keep up", now),
            Ok(()) => {}
        }
    }

    fn read(&mut self, key: usize, buffer: &mut [u8], now: Instant) -> Result<(), String> {
        let read = read_some(&mut self.wires[key].socket, buffer).map_err(|error| error.to_string())?;
        let mut input = read.ok_or("it closed the connection")?;
        while !input.is_empty()
            && let Some(wire) = self.wires.get_mut(key)
        {
            let side = wire.side;
            let mut bytes_max = UNPROVED_FRAME_BYTES_MAX;
            if let Side::Proved(_) = side {
                bytes_max = usize::MAX;
                wire.last_heard = now;
            }
            let Some(frame) = wire.framer.next(&mut input, bytes_max).or(Err(NOT_A_MEMBER))? else { break };
            match (side, frame.split_first().ok_or(NOT_A_MEMBER)?) {
                (Side::Caller, (&HELLO, hello)) => self.take_hello(key, hello, now)?,
                (Side::Claiming(member, _), (&ECHO, echo)) => self.take_echo(key, member, echo, now),
                (Side::Proved(_), (&(ECHO | KEEP_ALIVE), _)) => {}
                (Side::Proved(member), _) => {
                    let message = PeerMessage::decode(&frame.into_owned().into());
                    self.route(member, message.or(Err("it sent a malformed message"))?);
                }
                _ => return Err(NOT_A_MEMBER.into()),
            }
        }
        Ok(())
    }

    fn upkeep(&mut self, now: Instant) {
        self.next_upkeep = now + UPKEEP;
        // While Sync waits for the disk it sends nothing, so this speaks for it, up to syncLimit.
        let flushing = self.shared.flushing_since.lock().map(|since| now.saturating_duration_since(since));
        if flushing.is_some_and(|time| time < self.shared.config.sync_limit) {
            self.handle(ToLinks::Broadcast(PeerMessage::Busy), now);
        }
        for peer in self.peers.values() {
            if let (Some((key, _)), Some(_)) = (peer.dialled, peer.proved) {
                self.wires[key].last_heard = now;
                self.wires[key].outgoing.tail().put_bytes(&[KEEP_ALIVE]);
            }
        }
        let silent: Vec<_> =
            self.wires.iter().filter(|(_, wire)| now >= wire.last_heard + PATIENCE).map(|it| it.0).collect();
        for key in silent {
            let cause = match self.wires.get(key).map(|wire| wire.side) {
                Some(Side::Proved(_)) => "it has gone silent",
                Some(Side::Dialled(_)) => {
                    "it does not dial back: check that it lists this member, at the right address"
                }
                Some(_) => "it has not proved that it is a member",
                None => continue,
            };
            self.drop_wire(key, cause, now);
        }
    }

    fn drop_wire(&mut self, key: usize, cause: &str, now: Instant) {
        match self.wires[key].side {
            Side::Dialled(member) | Side::Proved(member) => return self.unlink(member, cause, now),
            Side::Claiming(member, _) => {
                debug!("dropped a caller that claims to be server.{member}: {cause}")
            }
            Side::Caller => warn_limited!("dropped a caller on the peer port: {cause}"),
        }
        self.wires.remove(key);
    }

    /// Closes both connections, so that either side learns that messages may have been lost.
    fn unlink(&mut self, member: MemberId, cause: &str, now: Instant) {
        let Some(peer) = self.peers.get_mut(&member) else { return };
        if let Some((key, _)) = peer.dialled.take() {
            self.wires.remove(key);
        }
        if let Some(key) = peer.proved.take() {
            self.wires.remove(key);
            info!("lost the link with server.{member}: {cause}");
            self.shared.send(ToSync::LinkBroke(member));
            self.shared.send(ToTransfers::LinkBroke(member));
        } else if peer.redial < REDIAL_MAX && 2 * peer.redial >= REDIAL_MAX {
            // Once, when it has turned out to be more than a blip.
            warn_limited!("no link with server.{member}, still trying: {cause}");
        }
        let jitter = 1.0 + f64::from((self.entropy)() as u8) / 512.0;
        peer.dial_at = Some(now + peer.redial.mul_f64(jitter));
        peer.redial = (2 * peer.redial).min(REDIAL_MAX);
    }
}

const NOT_A_MEMBER: &str = "it does not speak Rookery's peer protocol; ZooKeeper members cannot take part";
