//! Starts a server's threads, and joins them up with channels.

use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::thread;
use std::time::Instant;

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Receiver, Sender, unbounded};

use super::admin::{Admin, HttpPorts, Inspector, Monitor, Reports, Restore, ToAdmin};
use super::audit::Audit;
use super::config::Config;
use super::connections::ClientPort;
use super::connections::poll_loop::{LoopInput, PollLoop};
use super::credentials::Credentials;
use super::ensemble::Transfers;
use super::ensemble::peer_loop::{self, PeerInput};
use super::handshakes::Handshakes;
use super::metrics::StageMeter;
use super::pipeline::final_stage::Final;
use super::pipeline::prep::Prep;
use super::pipeline::sync::{Chores, Snapshots, Sync};
use super::pipeline::throttle::Throttle;
use super::shared::Shared;
use super::stage::{Mail, Now, Post, Stage};
use super::threads::{self, Inbox, PolledInbox, PolledSender, random};
use crate::storage::{self, Disk, RealDisk};

/// What the thread that watches over a server hears.
pub enum Report {
    StopAsked,
    Restore(Restore),
    Failed(anyhow::Error),
}

/// A running server's threads.
pub struct Wiring {
    pub shared: Arc<Shared>,
    pub client_address: Option<SocketAddr>,
    pub loops: Vec<PolledSender<LoopInput>>,
    /// Tells every thread to stop.
    pub stop: Box<dyn Fn() + Send>,
    /// Disconnects once every thread has ended.
    pub all_ended: Receiver<()>,
}

#[derive(Clone)]
pub struct Spawner {
    reports: Sender<Report>,
    _alive: Sender<()>,
}

impl Spawner {
    /// An error or a panic in any thread takes the whole server down.
    pub fn spawn(
        &self,
        name: &'static str,
        body: impl FnOnce() -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let spawner = self.clone();
        let watched = move || {
            let outcome = catch_unwind(AssertUnwindSafe(body));
            if let Err(error) =
                outcome.unwrap_or_else(|_| Err(anyhow!("the {name} thread panicked, which is a bug")))
            {
                spawner.reports.send(Report::Failed(error)).ok();
            }
            drop(spawner);
        };
        thread::Builder::new().name(name.into()).spawn(watched).map(drop).context("cannot start a thread")
    }

    pub fn stage<S: Stage<Input: Send> + Send + 'static>(
        &self,
        stage: S,
        inbox: Inbox<S::Input>,
    ) -> Result<()> {
        self.spawn(S::NAME, move || threads::run(stage, &inbox))
    }
}

/// Declares a channel for each stage, and gives the post that feeds them and the call that stops them.
macro_rules! channels {
    ($loops:expr, $links:expr; $($recipient:ident => $inbox:ident),+; $post:ident, $stop:ident) => {
        $(let $inbox = threads::channel();)+
        let $post: Post = {
            let (loops, links, $($inbox),+) = ($loops.clone(), $links.clone(), $($inbox.0.clone()),+);
            Box::new(move |mail| match mail {
                Mail::Loop(index, message) => loops[index].send(LoopInput::Mail(message)),
                Mail::Links(message) => links.send(PeerInput::Links(message)),
                $(Mail::$recipient(message) => $inbox.send(message),)+
            })
        };
        let $stop = {
            let (loops, links, $($inbox),+) = ($loops.clone(), $links.clone(), $($inbox.0),+);
            Box::new(move || {
                loops.iter().for_each(PolledSender::stop);
                links.stop();
                $($inbox.stop();)+
            })
        };
        $(let $inbox = $inbox.1;)+
    };
}

pub fn start(mut config: Config, reports: &Sender<Report>) -> Result<Wiring> {
    // As in ZooKeeper, the marker is good for one start.
    config.db_autocreate =
        config.db_autocreate || std::fs::remove_file(config.data_log_dir.join("initialize")).is_ok();
    let mut ports = ClientPort::bind_all(&config)?;
    let client_address = config.client_address.as_ref().map(|_| ports[0].listener.address());

    let http_ports = HttpPorts::bind(&config)?;

    let loop_inboxes = (0..config.poll_loops).map(|_| PolledInbox::new()).collect::<Result<Vec<_>, _>>()?;
    let loops: Vec<_> = loop_inboxes.iter().map(PolledInbox::sender).collect();
    let links_inbox = PolledInbox::new()?;
    channels! {
        loops, links_inbox.sender();
        Throttle => throttle, Prep => prep, Sync => sync, Final => last, Snapshots => snapshots, Chores => chores,
        Transfers => transfers, Admin => admin;
        post, stop
    }
    let mut shared = Shared::new(config, random().max(1), Instant::now(), post);
    let meters = [&throttle.meter, &prep.meter, &sync.meter, &last.meter].map(Arc::clone);
    shared.metrics.stages = name_meters(&shared.config, &loop_inboxes, meters, &links_inbox);
    let shared = Arc::new(shared);
    let (alive, all_ended) = unbounded();
    let spawner = Spawner { reports: reports.clone(), _alive: alive };
    let share = || shared.clone();

    let (config, security) = (&shared.config, &shared.config.security);
    if security.audit_enabled {
        shared.audit.set(Audit::open(security, Now::read_clock())?).ok();
    }
    let credentials = Credentials::start(&spawner, &shared)?;

    let (server, sync_spawner) = (share(), spawner.clone());
    spawner.spawn(Sync::NAME, move || {
        sync_spawner.stage(Snapshots(server.clone()), snapshots)?;
        sync_spawner.stage(Chores(server.clone()), chores)?;
        // Here and not in `start`, so that probes and peers get answers during a long recovery.
        let opened = open_sync(&server)?;
        server.metrics.dbinittime.record(server.started.elapsed());
        threads::run(opened, &sync)
    })?;
    spawner.stage(Throttle::new(share()), throttle)?;
    spawner.stage(Prep::new(share()), prep)?;
    spawner.stage(Final::new(share()), last)?;
    let stop_admin =
        start_admin(&spawner, Inspector::new(share(), client_address, reports.clone()), admin, http_ports)?;
    for (index, inbox) in loop_inboxes.into_iter().enumerate() {
        // The first loop takes the ports.
        let ports = std::mem::take(&mut ports);
        let (all_loops, credentials) = (loops.clone(), credentials.clone());
        // The connection limits bound their number.
        let start_handshakes = |_| Handshakes::start(&spawner, config.handshake_timeout, usize::MAX);
        let handshakes = security.client_tls.as_ref().map(start_handshakes).transpose()?;
        let poll_loop = PollLoop { shared: share(), index, inbox, ports, all_loops, handshakes, credentials };
        spawner.spawn("poll", move || poll_loop.run())?;
    }
    if shared.config.is_ensemble() {
        let (server, peer_spawner) = (share(), spawner.clone());
        spawner.spawn("peers", move || peer_loop::run(&server, links_inbox, &peer_spawner))?;
        spawner.stage(Transfers::new(share()), transfers)?;
    }
    let stop = Box::new(move || {
        stop();
        stop_admin();
    });
    Ok(Wiring { shared, client_address, loops, stop, all_ended })
}

/// In the order in which a write passes them.
fn name_meters(
    config: &Config,
    loops: &[PolledInbox<LoopInput>],
    stages: [Arc<StageMeter>; 4],
    links: &PolledInbox<PeerInput>,
) -> Vec<(String, Arc<StageMeter>)> {
    let loop_name = |index| if loops.len() == 1 { "poll".into() } else { format!("poll{index}") };
    let mut all: Vec<_> =
        loops.iter().enumerate().map(|(index, it)| (loop_name(index), it.meter())).collect();
    all.extend(
        [Throttle::NAME, Prep::NAME, Sync::NAME, Final::NAME].map(String::from).into_iter().zip(stages),
    );
    if config.is_ensemble() {
        all.insert(all.len() - 1, ("peers".into(), links.meter()));
    }
    all
}

/// Gives the call that stops those of its threads that get no mail.
fn start_admin(
    spawner: &Spawner,
    inspector: Inspector,
    words: Inbox<ToAdmin>,
    ports: HttpPorts,
) -> Result<impl Fn() + Send + use<>> {
    let (inspector, http_inbox) = (Arc::new(inspector), PolledInbox::new()?);
    let (reports, reports_inbox) = threads::channel();
    let (monitor, monitor_inbox) = threads::channel();
    spawner.stage(Monitor::new(inspector.clone()), monitor_inbox)?;
    spawner.stage(Reports(inspector.clone()), reports_inbox)?;
    spawner.stage(Admin { inspector: inspector.clone(), reports }, words)?;
    let http = http_inbox.sender();
    spawner.spawn("http-accept", move || ports.serve(&inspector, http_inbox))?;
    Ok(move || {
        monitor.stop();
        http.stop();
    })
}

fn open_sync(shared: &Arc<Shared>) -> Result<Sync> {
    let (config, disk) = (&shared.config, Arc::new(RealDisk) as Arc<dyn Disk>);
    let (folders, options) = (config.folders(), config.storage_options(storage::Options::new(random())));
    let seed = || storage::seed(&folders, &config.import_options());
    Sync::open(shared.clone(), &disk, options, seed, || storage::check_unchanged(&folders), Now::read_clock())
}
