//! A client that speaks the wire protocol, keeps time like the stock one, and checks all that it hears.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;

use fastrand::Rng;
use log::debug;
use raft::eraftpb::Entry;

use super::MACHINES;
use super::calls::{self, Watches};
use super::clock::{MS, NEVER, SECOND, Time};
use super::ledger::{Ledger, Op, Xid};
use super::network::{self, Host, SimulatedSocket};
use super::plan::{Plan, Story};
use super::process::{Input, Task};
use super::world::{World, client_actor, thread_actor};
use crate::net::framing::Framer;
use crate::protocol::{ConnectReply, ConnectRequest, Password, Put, Reader, ReplyHeader, Request, xid};
use crate::server::socket::{Interest, Socket, read_some};

const IN_FLIGHT_MAX: usize = 12;
/// This one only reads, so a member that is cut off can go on answering it.
const READER: usize = 3;

struct Connection {
    socket: SimulatedSocket,
    host: Host,
    framer: Framer,
    is_greeted: bool,
    is_read_only: bool,
    opened_at: Time,
    heard_at: Time,
    spoke_at: Time,
    pending: VecDeque<Xid>,
    last_write: Option<Xid>,
}

pub struct Client {
    /// When it next makes calls.
    pub act_at: Time,
    pub away_until: Time,
    /// Until when the network kept news from it.
    pub troubled_until: Time,
    /// What it sends ahead of its own ideas.
    pub errand: Option<Op>,
    /// The one machine that it may use.
    pub pinned_to: Option<Host>,
    /// When it last had a write acknowledged.
    pub wrote_at: Time,
    pub is_idle: bool,
    index: usize,
    rng: Rng,
    timeout: Time,
    session: i64,
    password: Password,
    /// Like the stock client, it does not resume a session that a read-only member gave it.
    has_read_only_session: bool,
    last_zxid: i64,
    watches: Watches,
    connection: Option<Connection>,
    /// A connection that it has left without the server's knowledge.
    forsaken: Option<SimulatedSocket>,
}

impl Client {
    pub fn new(index: usize, plan: &Plan, mut rng: Rng) -> Self {
        Self {
            act_at: 0,
            away_until: 0,
            troubled_until: 0,
            errand: None,
            pinned_to: None,
            wrote_at: 0,
            is_idle: false,
            index,
            timeout: if plan.story == Story::Failover { 6 * SECOND } else { rng.u64(2..=4) * SECOND },
            rng,
            session: 0,
            password: Password::default(),
            has_read_only_session: false,
            last_zxid: 0,
            watches: BTreeMap::new(),
            connection: None,
            forsaken: None,
        }
    }

    /// Where it believes its session to be alive.
    pub fn host(&self) -> Option<Host> {
        self.connection.as_ref().filter(|it| it.is_greeted).map(|it| it.host)
    }

    pub fn leave(&mut self, until: Time) {
        self.away_until = until;
        self.forsaken = self.connection.take().filter(|_| self.rng.bool()).map(|it| it.socket);
        if let Some(socket) = &mut self.forsaken {
            socket.set_interest(0, Interest { read: false, write: false }).unwrap();
        }
    }

    fn forget_session(&mut self) {
        (self.session, self.connection) = (0, None);
        self.watches.clear();
    }

    /// Gives false at the end of the stream.
    fn receive(&mut self, ledger: &mut Ledger, plan: &Plan, now: Time) -> bool {
        let mut buffer = [0; 1024];
        while let Some(connection) = &mut self.connection {
            let Ok(Some(mut input)) = read_some(&mut connection.socket, &mut buffer) else { return false };
            if input.is_empty() {
                break;
            }
            connection.heard_at = now;
            while let Some(connection) = &mut self.connection
                && let Some(frame) = connection.framer.next(&mut input, usize::MAX).unwrap()
            {
                match connection.is_greeted {
                    true => self.take_reply(&mut Reader::new(&frame), ledger, plan, now),
                    false => self.take_greeting(&mut Reader::new(&frame), ledger, plan),
                }
            }
        }
        true
    }

    fn take_greeting(&mut self, frame: &mut Reader, ledger: &Ledger, plan: &Plan) {
        let (greeting, connection) =
            (ConnectReply::decode(frame).unwrap(), self.connection.as_mut().unwrap());
        debug!("server.{} grants session {:#x}", connection.host, greeting.session);
        if greeting.session == 0 {
            // A local session can be refused, and then made global by its former connection.
            assert!(
                plan.local_sessions || !ledger.sessions.contains_key(&self.session),
                "a live session was refused"
            );
            return self.forget_session();
        }
        (connection.is_greeted, connection.is_read_only) = (true, greeting.read_only == Some(true));
        self.has_read_only_session = connection.is_read_only && self.session == 0;
        (self.session, self.password) = (greeting.session, greeting.password);
        if !self.watches.is_empty() {
            connection.send(xid::SET_WATCHES, &calls::set_watches(&self.watches, self.last_zxid));
        }
    }

    fn take_reply(&mut self, frame: &mut Reader, ledger: &mut Ledger, plan: &Plan, now: Time) {
        let (header, connection) = (ReplyHeader::decode(frame).unwrap(), self.connection.as_mut().unwrap());
        debug!("hears {header:?}");
        assert!(
            header.zxid >= self.last_zxid || header.zxid == -1,
            "time went back, from zxid {}",
            self.last_zxid
        );
        if header.xid == xid::NOTIFICATION {
            return calls::check_event(&mut self.watches, ledger, header.zxid, frame);
        }
        assert_eq!(connection.pending.pop_front(), Some(header.xid), "a reply is out of order");
        if header.xid == xid::SET_WATCHES && header.error != 0 {
            self.watches.clear();
        }
        calls::check_no_event_is_missing(&self.watches, ledger, header.zxid);
        (self.last_zxid, ledger.seen) = (header.zxid, ledger.seen.max(header.zxid));
        if header.xid < 0 {
            return;
        }
        let is_current = plan.linearizable_reads && !connection.is_read_only;
        if calls::check_reply(&mut self.watches, ledger, header, frame, is_current) {
            self.wrote_at = now;
        }
        if ledger.call(header.xid).op == Op::Close {
            self.forget_session();
        }
    }

    fn speak(&mut self, ledger: &mut Ledger, now: Time) {
        let Some(connection) = self.connection.as_mut().filter(|it| it.is_greeted) else { return };
        if now >= self.act_at {
            // Now and then it only pings for a while.
            let pause = if self.rng.u8(..16) == 0 { 2 * SECOND } else { 500 * MS };
            self.act_at = now + self.rng.u64(..pause);
            let count = if self.is_idle { 0 } else { self.rng.usize(1..=5) };
            let ideas = (0..count).map(|_| calls::draw(&mut self.rng, ledger, self.last_zxid));
            let ideas: Vec<_> =
                ideas.filter(|op| self.index != READER || matches!(op, Op::Get { .. })).collect();
            for op in self
                .errand
                .take()
                .into_iter()
                .chain(ideas)
                .take(IN_FLIGHT_MAX.saturating_sub(connection.pending.len()))
            {
                let xid = ledger.begin(op.clone(), self.session, connection.last_write);
                debug!("call {xid} to server.{}: {op:?}", connection.host);
                connection.send(xid, &calls::request(&op, &xid.to_be_bytes()));
                connection.spoke_at = now;
                connection.last_write =
                    if let Op::Get { .. } = op { connection.last_write } else { Some(xid) };
            }
        }
        if now >= connection.spoke_at + self.timeout / 3 {
            connection.send(xid::PING, &Request::Ping);
            connection.spoke_at = now;
        }
    }

    fn give_up_at(&self) -> Time {
        let patience = |connection: &Connection| self.timeout * if connection.is_greeted { 2 } else { 1 } / 3;
        self.connection.as_ref().map_or(NEVER, |connection| connection.heard_at + patience(connection))
    }

    fn deadline(&self) -> Time {
        match &self.connection {
            Some(it) if it.is_greeted => {
                self.give_up_at().min(self.act_at).min(it.spoke_at + self.timeout / 3)
            }
            Some(_) => self.give_up_at(),
            None => self.away_until,
        }
    }
}

impl Connection {
    fn send(&mut self, xid: Xid, request: &Request) {
        let mut frame = Vec::new();
        request.encode(xid, &mut frame);
        self.socket.write_all(&frame).unwrap();
        self.pending.push_back(xid);
    }
}

impl World {
    pub fn run_client(&mut self, index: usize) {
        let (now, client) = (self.now(), &mut self.clients[index]);
        if !client.receive(&mut self.ledger, &self.plan, now) || now >= client.give_up_at() {
            let Connection { host, is_greeted, opened_at, .. } = client.connection.take().unwrap();
            debug!("lost its connection to server.{host}");
            let was_well = is_greeted && self.machines[host].troubled_until + SECOND < opened_at;
            assert!(!was_well || self.plan.story != Story::Failover, "a client of server.{host} was cut off");
            client.away_until = now + client.rng.u64(..100 * MS);
        }
        if let Some(host) = client.host().filter(|_| client.wrote_at == now) {
            self.machines[host].acknowledged_at = now;
        }
        client.speak(&mut self.ledger, now);
        if client.connection.is_none() && now >= client.away_until {
            self.connect(index);
        }
        let input_at = self.network.borrow().next_input(client_actor(index));
        self.clock.wake(client_actor(index), self.clients[index].deadline().min(input_at).max(now + 1));
    }

    /// Makes every client send something now, so that a fault finds requests on their way.
    pub fn rush_clients(&mut self) {
        for client in &mut self.clients {
            client.act_at = self.clock.now() + self.rng.u64(..MS);
            self.clock.wake(client_actor(client.index), client.act_at);
        }
    }

    pub fn commit(&mut self, host: Host, entry: &Entry) {
        if entry.index > self.ledger.last_index() {
            self.add_to_fingerprint(crc32c::crc32c(&entry.data).into());
            self.tally.extend((entry.term > self.ledger.last_term()).then_some("new leader"));
        }
        for session in self.ledger.commit(entry) {
            self.tally.add("session expired");
            for client in self.clients.iter().filter(|client| client.session == session) {
                // A member that is frozen or cut off from its client cannot warn it.
                let could_warn = |at: Host| {
                    self.machines[at].troubled_until.max(client.troubled_until).saturating_add(client.timeout)
                        < self.now()
                };
                let unwarned = client.host().filter(|&at| could_warn(at));
                assert_eq!(
                    unwarned, None,
                    "server.{host} expired session {session:#x} while it was connected"
                );
            }
        }
    }

    fn connect(&mut self, index: usize) {
        let (now, client) = (self.now(), &mut self.clients[index]);
        if client.has_read_only_session {
            client.forget_session();
        }
        let wanted: Vec<_> = (0..MACHINES).filter(|&host| self.machines[host].is_wanted).collect();
        let host = client.pinned_to.or(client.rng.choice(wanted));
        let Some(host) = host.filter(|&host| self.machines[host].process.is_some()) else {
            client.away_until = now + client.rng.u64(..100 * MS);
            return;
        };
        let sides = [(MACHINES + index, client_actor(index)), (host, thread_actor(host, Task::Loop))];
        let [mut socket, far] = network::connect(&self.network, sides);
        let handshake = ConnectRequest {
            last_zxid_seen: client.last_zxid,
            timeout_ms: (client.timeout / MS) as i32,
            session: client.session,
            password: &client.password,
            read_only: Some(index == 0),
        };
        let mut frame = Vec::new();
        frame.put_frame(|out| handshake.encode(out));
        socket.write_all(&frame).and_then(|()| socket.set_interest(0, Interest::READ)).unwrap();
        client.connection = Some(Connection {
            socket,
            host,
            framer: Framer::default(),
            is_greeted: false,
            is_read_only: false,
            opened_at: now,
            heard_at: now,
            spoke_at: now,
            pending: VecDeque::new(),
            last_write: None,
        });
        self.give(host, Task::Loop, Input::Accepted(far));
    }
}
