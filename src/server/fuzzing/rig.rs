//! A standalone server on one thread, with sockets in memory and a clock that the caller moves.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, unbounded};
use parking_lot::Mutex;

use crate::server::auth::Identities;
use crate::server::config::Config;
use crate::server::connections::Connections;
use crate::server::pipeline::final_stage::Final;
use crate::server::pipeline::prep::Prep;
use crate::server::pipeline::sync::{Chores, Snapshots, Sync};
use crate::server::pipeline::throttle::Throttle;
use crate::server::shared::Shared;
use crate::server::socket::{Interest, Socket};
use crate::server::stage::{Entropy, Mail, Now, Stage};
use crate::storage::{self, Disk, RealDisk, Seed};
use crate::tree::Tree;

/// Clones are the same socket.
#[derive(Clone, Default)]
pub struct Pipe(pub Arc<Mutex<PipeState>>);

#[derive(Default)]
pub struct PipeState {
    pub input: VecDeque<u8>,
    pub output: Vec<u8>,
    /// Its key, while the server wants to read.
    pub reader: Option<usize>,
}

impl Pipe {
    pub fn is_closed(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// Its key, if a poller would report it as readable.
    pub fn ready(&self) -> Option<usize> {
        let state = self.0.lock();
        state.reader.filter(|_| !state.input.is_empty() && !self.is_closed())
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let input = &mut self.0.lock().input;
        if input.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { input.read(buffer) }
    }
}

impl Write for Pipe {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.lock().output.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Pipe {
    fn set_interest(&mut self, key: usize, interest: Interest) -> io::Result<()> {
        self.0.lock().reader = interest.read.then_some(key);
        Ok(())
    }
}

pub fn shared(config: Config) -> (Arc<Shared>, Receiver<Mail>) {
    let (sender, mail) = unbounded();
    (Arc::new(Shared::new(config, 1, Instant::now(), Box::new(move |mail| drop(sender.send(mail))))), mail)
}

/// The same in every run, so that an input replays.
pub fn entropy() -> Entropy {
    let mut rng = fastrand::Rng::with_seed(1);
    Box::new(move || rng.u64(..))
}

pub struct Rig {
    pub shared: Arc<Shared>,
    mail: Receiver<Mail>,
    now: Now,
    connections: Connections<Pipe>,
    throttle: Throttle,
    prep: Prep,
    sync: Sync,
    last: Final,
}

impl Rig {
    pub fn start(home: &Path) -> Result<Self> {
        let settings = [
            ("dataDir", &*home.to_string_lossy()),
            ("clientPort", "0"),
            ("nio.numSelectorThreads", "1"),
            ("extendedTypesEnabled", "true"),
            ("enforceQuota", "true"),
            ("znode.container.checkIntervalMs", "1000"),
        ];
        let (shared, mail) = shared(Config::from_pairs(settings)?);
        let (now, disk) =
            (Now { instant: shared.started, wall_ms: 1 << 40 }, Arc::new(RealDisk) as Arc<dyn Disk>);
        let seed = || Ok(Seed { epoch: 0, zxid: 0, tree: Tree::default() });
        let mut rig = Self {
            sync: Sync::open(shared.clone(), &disk, storage::fuzzing::options(), seed, || Ok(()), now)?,
            connections: Connections::new(shared.clone(), 0, entropy()),
            throttle: Throttle::new(shared.clone()),
            prep: Prep::new(shared.clone()),
            last: Final::new(shared.clone()),
            shared,
            mail,
            now,
        };
        while rig.shared.service().mode().is_none() {
            rig.settle(&[], Duration::from_millis(10))?;
        }
        Ok(rig)
    }

    pub fn connect(&mut self) -> Pipe {
        let (pipe, peer) = (Pipe::default(), SocketAddr::from(([127, 0, 0, 1], 1)));
        self.connections.adopt(pipe.clone(), peer, Identities::new(peer.ip()), self.now.instant);
        pipe
    }

    /// Lets time pass, and then gives every stage turns until none has more to do.
    pub fn settle(&mut self, pipes: &[Pipe], passed: Duration) -> Result<()> {
        self.now =
            Now { instant: self.now.instant + passed, wall_ms: self.now.wall_ms + passed.as_millis() as i64 };
        let now = self.now;
        loop {
            for key in pipes.iter().filter_map(Pipe::ready) {
                self.connections.handle_ready(key, true, false, now.instant);
            }
            self.connections.end_turn(now.instant);
            self.throttle.end_turn(now)?;
            self.prep.end_turn(now)?;
            self.sync.end_turn(now)?;
            self.last.end_turn(now)?;
            if self.mail.is_empty() && pipes.iter().all(|pipe| pipe.ready().is_none()) {
                return Ok(());
            }
            while let Ok(mail) = self.mail.try_recv() {
                self.deliver(mail)?;
            }
        }
    }

    fn deliver(&mut self, mail: Mail) -> Result<()> {
        match mail {
            Mail::Loop(_, message) => {
                self.connections.handle(message, self.now.instant);
                Ok(())
            }
            Mail::Throttle(message) => self.throttle.handle(message, self.now),
            Mail::Prep(message) => self.prep.handle(message, self.now),
            Mail::Sync(message) => self.sync.handle(message, self.now),
            Mail::Final(message) => self.last.handle(message, self.now),
            Mail::Snapshots(message) => Snapshots(self.shared.clone()).handle(message, self.now),
            Mail::Chores(message) => Chores(self.shared.clone()).handle(message, self.now),
            _ => Ok(()),
        }
    }
}
