//! TCP in memory: each direction of a connection delivers its bytes in order, late, or not at all.
//!
//! Knows nothing about: what the bytes mean.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::rc::Rc;

use fastrand::Rng;
use slab::Slab;

use super::clock::{Actor, Clock, MS, NEVER, Time};
use super::{CLIENTS, MACHINES};
use crate::server::socket::{Interest, Socket};

/// The machines, by member id, and then the clients.
pub type Host = usize;
const HOSTS: usize = MACHINES + CLIENTS;

struct End {
    host: Host,
    reader: Actor,
    /// `None` once that end is closed, or the connection is broken.
    other: Option<usize>,
    incoming: VecDeque<(Time, VecDeque<u8>)>,
    /// When the reader learns that nothing more will come.
    ends_at: Time,
    /// Set while the reader wants to hear of input.
    key: Option<usize>,
}

impl End {
    fn readable_at(&self) -> Time {
        self.incoming.front().map_or(self.ends_at, |(arrival, _)| *arrival)
    }
}

pub struct Network {
    clock: Rc<Clock>,
    rng: Rng,
    ends: Slab<End>,
    /// By sender and recipient. What is sent meanwhile arrives afterwards, as TCP retransmits it.
    cut_until: [[Time; HOSTS]; HOSTS],
    slow_until: [Time; HOSTS],
}

impl Network {
    pub fn new(clock: Rc<Clock>, rng: Rng) -> Self {
        Self { clock, rng, ends: Slab::new(), cut_until: [[0; HOSTS]; HOSTS], slow_until: [0; HOSTS] }
    }

    pub fn cut(&mut self, from: Host, to: Host, until: Time) {
        self.cut_until[from][to] = self.cut_until[from][to].max(until);
    }

    /// Delays a machine's traffic with the other machines.
    pub fn slow_down(&mut self, host: Host, until: Time) {
        self.slow_until[host] = until;
    }

    pub fn arrival(&mut self, from: Host, to: Host) -> Time {
        let now = self.clock.now();
        let is_slow = from.max(to) < MACHINES && self.slow_until[from].max(self.slow_until[to]) > now;
        let latency = if is_slow { self.rng.u64(..300 * MS) } else { self.rng.u64(50..500) };
        match self.cut_until[from][to] {
            healed if healed > now => healed + latency + self.rng.u64(..200 * MS),
            _ => now + latency,
        }
    }

    /// Breaks one of a host's connections. Bytes on their way are lost, and each end hears in its own time.
    pub fn break_one(&mut self, host: Host) {
        let ends = self.ends.iter().filter(|(_, end)| end.host == host);
        let pairs: Vec<_> = ends.filter_map(|(id, end)| Some([id, end.other?])).collect();
        for id in self.rng.choice(pairs).into_iter().flatten() {
            let delay = if self.rng.bool() { MS } else { 100 * MS };
            let noticed = self.clock.now() + self.rng.u64(..delay);
            self.sever(id, noticed);
        }
    }

    /// A host has lost power, so the far ends hear nothing until it is back.
    pub fn unplug(&mut self, host: Host, until: Time) {
        let ends = self.ends.iter_mut().filter(|(_, end)| end.host == host);
        let far_ends: Vec<_> = ends.filter_map(|(_, end)| end.other.take()).collect();
        far_ends.into_iter().for_each(|id| self.sever(id, until));
    }

    pub fn readable_keys(&self, reader: Actor) -> Vec<usize> {
        let ends = self.ends.iter().filter(|(_, end)| end.reader == reader);
        ends.filter_map(|(_, end)| end.key.filter(|_| end.readable_at() <= self.clock.now())).collect()
    }

    pub fn next_input(&self, reader: Actor) -> Time {
        let ends = self.ends.iter().filter(|(_, end)| end.reader == reader && end.key.is_some());
        ends.map(|(_, end)| end.readable_at()).min().unwrap_or(NEVER)
    }

    fn sever(&mut self, id: usize, noticed: Time) {
        let end = &mut self.ends[id];
        end.incoming
            .truncate(end.incoming.iter().take_while(|(arrival, _)| *arrival <= self.clock.now()).count());
        (end.other, end.ends_at) = (None, noticed);
        self.clock.wake(end.reader, noticed);
    }
}

pub struct SimulatedSocket {
    network: Rc<RefCell<Network>>,
    id: usize,
}

pub fn connect(network: &Rc<RefCell<Network>>, sides: [(Host, Actor); 2]) -> [SimulatedSocket; 2] {
    let ends = &mut network.borrow_mut().ends;
    let [one, other] = sides.map(|(host, reader)| {
        ends.insert(End { host, reader, other: None, incoming: VecDeque::new(), ends_at: NEVER, key: None })
    });
    (ends[one].other, ends[other].other) = (Some(other), Some(one));
    [one, other].map(|id| SimulatedSocket { network: network.clone(), id })
}

impl Socket for SimulatedSocket {
    fn set_interest(&mut self, key: usize, interest: Interest) -> io::Result<()> {
        self.network.borrow_mut().ends[self.id].key = interest.read.then_some(key);
        Ok(())
    }
}

impl Read for SimulatedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Network { clock, rng, ends, .. } = &mut *self.network.borrow_mut();
        let end = &mut ends[self.id];
        if end.readable_at() > clock.now() {
            return Err(ErrorKind::WouldBlock.into());
        }
        // Now and then a read ends inside a frame.
        let room = if rng.u8(..32) == 0 { rng.usize(1..64).min(buffer.len()) } else { buffer.len() };
        let mut count = 0;
        while let Some((_, bytes)) = end.incoming.front_mut().filter(|it| it.0 <= clock.now() && count < room)
        {
            count += bytes.read(&mut buffer[count..room])?;
            end.incoming.pop_front_if(|(_, bytes)| bytes.is_empty());
        }
        Ok(count)
    }
}

impl Write for SimulatedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let network = &mut *self.network.borrow_mut();
        if let End { host, other: Some(other), .. } = network.ends[self.id]
            && !bytes.is_empty()
        {
            let arrival = network.arrival(host, network.ends[other].host);
            let end = &mut network.ends[other];
            end.incoming.push_back((arrival, bytes.to_vec().into()));
            network.clock.wake(end.reader, end.readable_at());
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for SimulatedSocket {
    fn drop(&mut self) {
        let network = &mut *self.network.borrow_mut();
        if let End { host, other: Some(other), .. } = network.ends.remove(self.id) {
            let arrival = network.arrival(host, network.ends[other].host);
            let end = &mut network.ends[other];
            (end.other, end.ends_at) = (None, arrival);
            network.clock.wake(end.reader, end.readable_at());
        }
    }
}
