//! A poll loop on sockets in memory, in front of stages that move only when a test moves them.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::rc::Rc;

use crossbeam_channel::Receiver;

use super::*;
use crate::protocol::{ConnectRequest, OpCode, Put};
use crate::server::shared::Mode;
use crate::server::socket::Interest;
use crate::server::stage::Mail;

#[derive(Default)]
struct Sent {
    bytes: VecDeque<u8>,
    has_hung_up: bool,
}

#[derive(Clone, Default)]
struct Caller(Rc<RefCell<Sent>>);

impl Read for Caller {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Sent { bytes, has_hung_up } = &mut *self.0.borrow_mut();
        if bytes.is_empty() && !*has_hung_up {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            bytes.read(buffer)
        }
    }
}

impl Write for Caller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Caller {
    fn set_interest(&mut self, _: usize, _: Interest) -> io::Result<()> {
        Ok(())
    }
}

/// It has one connection at a time, in slot 0.
struct Rig {
    connections: Connections<Caller>,
    caller: Caller,
    mail: Receiver<Mail>,
    now: Instant,
}

impl Rig {
    fn new(settings: &[(&str, &str)]) -> Self {
        let (shared, mail) = Shared::for_test(&[&[("nio.numSelectorThreads", "1")], settings].concat());
        let (mut connections, now) = (Connections::new(Arc::new(shared), 0, Box::new(|| 1)), Instant::now());
        connections.handle(ToLoop::Service(Service::Serving(Mode::Standalone)), now);
        Self { connections, caller: Caller::default(), mail, now }
    }

    fn connect(&mut self, session: i64) {
        let (peer, mut hello) = (SocketAddr::from(([127, 0, 0, 1], 1)), Vec::new());
        self.caller = Caller::default();
        self.connections.adopt(self.caller.clone(), peer, Identities::new(peer.ip()), self.now);
        ConnectRequest {
            last_zxid_seen: 0,
            timeout_ms: 0,
            session,
            password: &[0; 16],
            read_only: Some(true),
        }
        .encode(&mut hello);
        self.send(&hello);
    }

    fn request(&mut self, opcode: OpCode, body_bytes: usize) {
        self.send(&[&[0; 4], &(opcode as i32).to_be_bytes()[..], &vec![0; body_bytes]].concat());
    }

    fn send(&mut self, frame: &[u8]) {
        let mut bytes = Vec::new();
        bytes.put_bytes(frame);
        self.caller.0.borrow_mut().bytes.extend(bytes);
        self.turn();
    }

    fn hang_up(&mut self) {
        self.caller.0.borrow_mut().has_hung_up = true;
        self.turn();
    }

    fn turn(&mut self) {
        let is_readable = self.connections.slab.get(0).is_some_and(|connection| connection.interest.read);
        self.connections.handle_ready(0, is_readable, false, self.now);
        self.connections.end_turn(self.now);
    }
}

#[test]
fn a_resume_that_waits_for_a_leader_is_dropped_when_its_client_hangs_up() {
    let mut rig = Rig::new(&[]);
    rig.connect(7);
    let Ok(Mail::Final(ToFinal::Opened(client, _))) = rig.mail.try_recv() else { panic!("no handshake") };
    rig.request(OpCode::SetWatches, 200_000);
    assert!(!client.flow.is_abandoned());
    rig.hang_up();
    assert!(client.flow.is_abandoned());
}

#[test]
fn about_1_mib_is_read_behind_a_resume() {
    let mut rig = Rig::new(&[]);
    rig.connect(7);
    (0..20).for_each(|_| rig.request(OpCode::SetWatches, 100_000));
    let connection = &rig.connections.slab[0];
    assert!(!connection.interest.read && connection.buffered_bytes() >> 16 == 16);
}
