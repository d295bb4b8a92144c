//! One run of one server: the real stages, with an inbox each in place of a thread.
//!
//! A turn runs at once, but what it did is then played out in order: its mail, and between the mail each
//! wait for the disk. So a slow flush holds back its thread and that thread's later mail, and nothing else.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Instant;
use std::{io, mem};

use anyhow::Result;
use fastrand::Rng;
use parking_lot::Mutex;

use super::clock::Time;
use super::network::SimulatedSocket;
use crate::server::auth::Identities;
use crate::server::config::Config;
use crate::server::connections::Connections;
use crate::server::ensemble::{Dial, Links, Rank, Transfers};
use crate::server::pipeline::CloseReason;
use crate::server::pipeline::final_stage::Final;
use crate::server::pipeline::prep::Prep;
use crate::server::pipeline::sync::{Chores, Snapshots, Sync};
use crate::server::pipeline::throttle::Throttle;
use crate::server::shared::Shared;
use crate::server::stage::{Entropy, Mail, Now, Stage};
use crate::storage::{Options, Seed, SimulatedDisk};
use crate::tree::Tree;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    Loop,
    Links,
    Throttle,
    Prep,
    Final,
    Sync,
    Snapshots,
    Chores,
    Transfers,
}

impl Task {
    pub const ALL: [Self; 9] = {
        use Task::*;
        [Loop, Links, Throttle, Prep, Final, Sync, Snapshots, Chores, Transfers]
    };

    pub fn of(mail: &Mail) -> Option<Self> {
        Some(match mail {
            Mail::Loop(..) => Self::Loop,
            Mail::Links(_) => Self::Links,
            Mail::Throttle(_) => Self::Throttle,
            Mail::Prep(_) => Self::Prep,
            Mail::Final(_) => Self::Final,
            Mail::Sync(_) => Self::Sync,
            Mail::Snapshots(_) => Self::Snapshots,
            Mail::Chores(_) => Self::Chores,
            Mail::Transfers(_) => Self::Transfers,
            _ => return None,
        })
    }

    pub fn uses_disk(self) -> bool {
        matches!(self, Self::Sync | Self::Snapshots | Self::Chores | Self::Transfers)
    }
}

pub enum Input {
    Mail(Mail),
    Accepted(SimulatedSocket),
    Dialled(Dial, io::Result<SimulatedSocket>),
}

pub enum Step {
    Post(Mail),
    Flush,
    Fail(anyhow::Error),
}

#[derive(Default)]
pub struct Thread {
    pub inbox: Vec<Input>,
    /// What its last turn has yet to play out.
    pub steps: VecDeque<Step>,
    pub busy_until: Time,
    pub deadline: Option<Instant>,
}

/// The steps of the turn that is running.
struct Recorder {
    disk: SimulatedDisk,
    syncs: u64,
    steps: VecDeque<Step>,
}

impl Recorder {
    fn note_flushes(&mut self) {
        let before = mem::replace(&mut self.syncs, self.disk.syncs());
        self.steps.extend((before..self.syncs).map(|_| Step::Flush));
    }
}

pub struct Process {
    pub shared: Arc<Shared>,
    pub threads: [Thread; Task::ALL.len()],
    pub connections: Connections<SimulatedSocket>,
    /// What the last turn of the peer loop asked for.
    pub dials: Vec<Dial>,
    recorder: Arc<Mutex<Recorder>>,
    disk: SimulatedDisk,
    options: Options,
    imported: Rank,
    links: Links<SimulatedSocket>,
    throttle: Throttle,
    prep: Prep,
    /// Opened by its first turn.
    sync: Option<Sync>,
    last: Final,
    snapshots: Snapshots,
    chores: Chores,
    transfers: Transfers,
}

impl Process {
    pub fn new(config: Config, disk: &SimulatedDisk, options: Options, imported: Rank, now: Instant) -> Self {
        let mut rng = Rng::with_seed(options.seed);
        let recorder = Recorder { disk: disk.clone(), syncs: disk.syncs(), steps: VecDeque::new() };
        let recorder = Arc::new(Mutex::new(recorder));
        let posting = recorder.clone();
        let post = Box::new(move |mail| {
            let mut recorder = posting.lock();
            recorder.note_flushes();
            recorder.steps.push_back(Step::Post(mail));
        });
        let shared = Arc::new(Shared::new(config, rng.u64(1..), now, post));
        let mut entropy = || -> Entropy {
            let mut rng = rng.fork();
            Box::new(move || rng.u64(..))
        };
        Self {
            threads: Default::default(),
            connections: Connections::new(shared.clone(), 0, entropy()),
            dials: Vec::new(),
            recorder,
            disk: disk.clone(),
            options,
            imported,
            links: Links::new(shared.clone(), entropy(), now),
            throttle: Throttle::new(shared.clone()),
            prep: Prep::new(shared.clone()),
            sync: None,
            last: Final::new(shared.clone()),
            snapshots: Snapshots(shared.clone()),
            chores: Chores(shared.clone()),
            transfers: Transfers::new(shared.clone()),
            shared,
        }
    }

    pub fn thread(&mut self, task: Task) -> &mut Thread {
        &mut self.threads[task as usize]
    }

    /// `readable` has the keys of the task's sockets that have input.
    pub fn take_turn(&mut self, task: Task, readable: &[usize], now: Now) {
        let mut inbox = mem::take(&mut self.thread(task).inbox);
        let outcome = self.run(task, inbox.drain(..), readable, now);
        let (thread, mut recorder) = (&mut self.threads[task as usize], self.recorder.lock());
        recorder.note_flushes();
        thread.inbox = inbox;
        thread.steps.append(&mut recorder.steps);
        match outcome {
            Ok(deadline) => thread.deadline = deadline,
            Err(error) => thread.steps.push_back(Step::Fail(error)),
        }
    }

    /// The last part of a graceful stop. It fails only if the disk does.
    pub fn stop(&mut self, now: Instant) -> Result<()> {
        self.links.end_turn(now);
        self.connections.close_all(CloseReason::Stopping, now);
        self.sync.as_mut().map_or(Ok(()), Stage::stop)
    }

    fn run(
        &mut self,
        task: Task,
        inputs: impl Iterator<Item = Input>,
        readable: &[usize],
        now: Now,
    ) -> Result<Option<Instant>> {
        macro_rules! turn {
            ($stage:expr, $recipient:ident) => {{
                let stage = $stage;
                for input in inputs {
                    let Input::Mail(Mail::$recipient(message)) = input else { unreachable!() };
                    stage.handle(message, now)?;
                }
                stage.end_turn(now)?;
                stage.deadline()
            }};
        }
        Ok(match task {
            Task::Loop => self.run_loop(inputs, readable, now.instant),
            Task::Links => self.run_links(inputs, readable, now.instant),
            Task::Throttle => turn!(&mut self.throttle, Throttle),
            Task::Prep => turn!(&mut self.prep, Prep),
            Task::Final => turn!(&mut self.last, Final),
            Task::Sync => turn!(self.open_sync(now)?, Sync),
            Task::Snapshots => turn!(&mut self.snapshots, Snapshots),
            Task::Chores => turn!(&mut self.chores, Chores),
            Task::Transfers => turn!(&mut self.transfers, Transfers),
        })
    }

    fn open_sync(&mut self, now: Now) -> Result<&mut Sync> {
        let Rank { epoch, zxid } = self.imported;
        let seed = || {
            let mut tree = Tree::default();
            tree.restore_zxid(zxid);
            Ok(Seed { epoch, zxid, tree })
        };
        match &mut self.sync {
            Some(sync) => Ok(sync),
            unopened => {
                let (shared, disk, options) = (self.shared.clone(), self.disk.shared(), self.options.clone());
                Ok(unopened.insert(Sync::open(shared, &disk, options, seed, || Ok(()), now)?))
            }
        }
    }

    fn run_loop(
        &mut self,
        inputs: impl Iterator<Item = Input>,
        readable: &[usize],
        now: Instant,
    ) -> Option<Instant> {
        let peer = SocketAddr::from((Ipv4Addr::LOCALHOST, 1));
        readable.iter().for_each(|&slot| self.connections.handle_ready(slot, true, false, now));
        for input in inputs {
            match input {
                Input::Mail(Mail::Loop(_, message)) => self.connections.handle(message, now),
                Input::Accepted(socket) => {
                    self.connections.adopt(socket, peer, Identities::new(peer.ip()), now)
                }
                _ => unreachable!(),
            }
        }
        self.connections.end_turn(now);
        self.connections.deadline(now)
    }

    fn run_links(
        &mut self,
        inputs: impl Iterator<Item = Input>,
        readable: &[usize],
        now: Instant,
    ) -> Option<Instant> {
        readable.iter().for_each(|&key| self.links.handle_readable(key, now));
        for input in inputs {
            match input {
                Input::Mail(Mail::Links(message)) => self.links.handle(message, now),
                Input::Accepted(socket) => self.links.accept(socket, now),
                Input::Dialled(dial, outcome) => self.links.dialled(dial, outcome, now),
                Input::Mail(_) => unreachable!(),
            }
        }
        self.dials = self.links.end_turn(now);
        Some(self.links.deadline())
    }
}
