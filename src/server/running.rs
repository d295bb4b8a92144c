//! A running server, from its start to its stop.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, Sender, unbounded};
use log::{info, warn};

use super::admin::{self, Restore};
use super::config::{Config, Membership};
use super::connections::poll_loop::LoopInput;
use super::pipeline::ToSync;
use super::threads::wait_until;
use super::wiring::{self, Report, Wiring};
use crate::storage;
use crate::tree::Tree;

/// The three parts of a stop, which together fit in five seconds.
const HANDOVER_MAX: Duration = Duration::from_millis(1200);
const DRAIN_MAX: Duration = Duration::from_millis(2000);
const THREADS_MAX: Duration = Duration::from_millis(1000);

/// Before a restore, a snapshot that is being written has to be finished.
const THREADS_BEFORE_RESTORE_MAX: Duration = Duration::from_secs(600);

pub struct Server {
    wiring: Wiring,
    stopper: Stopper,
    reports: Receiver<Report>,
}

#[derive(Clone)]
pub struct Stopper(Sender<Report>);

impl Stopper {
    pub fn stop(&self) {
        self.0.send(Report::StopAsked).ok();
    }
}

impl Server {
    /// Returns once it listens. Recovery goes on in the background, and `wait` reports its failure.
    pub fn start(config: Config) -> Result<Self> {
        info!("starting {}, with data in {}", admin::version(), config.data_dir.display());
        let (sender, reports) = unbounded();
        Ok(Self { wiring: wiring::start(config, &sender)?, stopper: Stopper(sender), reports })
    }

    pub fn stopper(&self) -> Stopper {
        self.stopper.clone()
    }

    pub fn client_address(&self) -> Option<SocketAddr> {
        self.wiring.client_address
    }

    /// Blocks until it serves clients, or has a report for `wait`.
    pub fn wait_until_serving(&self) -> bool {
        wait_until(Duration::MAX, || {
            self.wiring.shared.service().mode().is_some() || !self.reports.is_empty()
        });
        self.reports.is_empty()
    }

    /// Like that, but a member that has loaded its data waits only `initLimit` for a quorum. Members are often
    /// started one after another, and the first cannot serve alone.
    pub fn wait_until_started(&self) -> bool {
        let (shared, mut loaded_at) = (&self.wiring.shared, None);
        while shared.service().mode().is_none() && self.reports.is_empty() {
            let is_loaded_member =
                shared.config.is_ensemble() && shared.metrics.dbinittime.0.lock().tally.count > 0;
            if is_loaded_member
                && loaded_at.get_or_insert_with(Instant::now).elapsed() > shared.config.init_limit
            {
                break;
            }
            thread::sleep(Duration::from_millis(10));
        }
        self.reports.is_empty()
    }

    /// Blocks until it has been stopped, or has failed.
    pub fn wait(mut self) -> Result<()> {
        let first = loop {
            match self.reports.recv()? {
                Report::Restore(Restore { tree, done }) => {
                    let outcome =
                        self.restart_with(*tree).context("the restore failed, and the server stops");
                    done.send(outcome.as_ref().copied().map_err(|error| format!("{error:#}"))).ok();
                    outcome?;
                }
                other => break other,
            }
        };
        if let Report::StopAsked = first {
            self.hand_over();
            self.drain();
        }
        (self.wiring.stop)();
        // A snapshot that is cut short is simply dropped at the next start.
        self.wiring.all_ended.recv_timeout(THREADS_MAX).ok();
        self.close_audit();
        for report in [first].into_iter().chain(self.reports.try_iter()) {
            if let Report::Failed(error) = report {
                return Err(error);
            }
        }
        info!("stopped");
        Ok(())
    }

    /// Stops, makes `tree` the start of a new history, and starts again. Gives that history's first zxid.
    fn restart_with(&mut self, mut tree: Tree) -> Result<i64> {
        info!("stopping to restore {} nodes as of zxid {:#x}", tree.node_count(), tree.zxid());
        self.hand_over();
        self.drain();
        (self.wiring.stop)();
        let ended = self.wiring.all_ended.recv_timeout(THREADS_BEFORE_RESTORE_MAX);
        ensure!(ended.is_err_and(|error| error.is_disconnected()), "a thread would not stop");

        self.close_audit();
        let shared = &self.wiring.shared;
        let zxid_seen = std::mem::take(&mut *shared.tree.write()).zxid().max(tree.zxid());
        let by_clock = storage::zxid_by_clock(jiff::Timestamp::now().as_second());
        let zxid = storage::begin_new_history(&mut tree, zxid_seen.max(by_clock))?;
        let mut config = shared.config.clone();
        let aside = storage::plant(&config.folders(), 0, &tree)?;
        drop(tree);
        info!("the former data is in {}", aside.display());

        let members = shared.membership.lock().clone();
        if config.reconfig_enabled && !members.members.is_empty() {
            config.members = Membership::clone(&members);
        }
        // The system may have chosen the port.
        if let (Some(asked), Some(bound)) = (&mut config.client_address, self.wiring.client_address) {
            asked.port = bound.port();
        }
        config.admin.restored_at = Some(Instant::now());
        self.wiring = wiring::start(config, &self.stopper.0)?;
        if !self.wiring.shared.config.is_ensemble() {
            self.wait_until_serving();
        }
        Ok(zxid)
    }

    fn close_audit(&self) {
        if let Some(audit) = self.wiring.shared.audit.get() {
            audit.close();
        }
    }

    fn hand_over(&self) {
        let shared = &self.wiring.shared;
        shared.send(ToSync::Retire);
        let standing = shared.standing.lock().clone();
        if standing.leadership.is_mine() && standing.peers.iter().any(|peer| peer.is_voter && peer.is_linked)
        {
            wait_until(HANDOVER_MAX, || {
                let leadership = shared.standing.lock().leadership;
                leadership.leader.is_some() && !leadership.is_mine()
            });
        }
    }

    fn drain(&self) {
        let (draining, drained) = unbounded();
        for poll_loop in &self.wiring.loops {
            poll_loop.send(LoopInput::Drain(draining.clone()));
        }
        drop(draining);
        let patience = self.wiring.shared.limits().request_throttle.shutdown_timeout.min(DRAIN_MAX);
        if drained.recv_timeout(patience).is_err_and(|error| error.is_timeout()) {
            warn!(
                "some requests were still unanswered after {patience:?}; their clients will see the connection close"
            );
        }
    }
}
