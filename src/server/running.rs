//! A running server, from its start to its stop.

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, Sender, unbounded};
use log::{info, warn};

use super::admin;
use super::config::Config;
use super::connections::poll_loop::LoopInput;
use super::pipeline::ToSync;
use super::wiring::{self, Report, Wiring};

/// The three parts of a stop, which together fit in five seconds.
const HANDOVER_MAX: Duration = Duration::from_millis(1200);
const DRAIN_MAX: Duration = Duration::from_millis(2000);
const THREADS_MAX: Duration = Duration::from_millis(1000);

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
        poll_until(None, || self.wiring.shared.service().mode().is_some() || !self.reports.is_empty());
        self.reports.is_empty()
    }

    /// Blocks until it has been stopped, or has failed.
    pub fn wait(self) -> Result<()> {
        let first = self.reports.recv()?;
        if let Report::StopAsked = first {
            self.hand_over();
            self.drain();
        }
        (self.wiring.stop)();
        // A snapshot that is cut short is simply dropped at the next start.
        self.wiring.all_ended.recv_timeout(THREADS_MAX).ok();
        self.wiring.shared.audit.get().inspect(|audit| audit.close());
        for report in [first].into_iter().chain(self.reports.try_iter()) {
            if let Report::Failed(error) = report {
                return Err(error);
            }
        }
        info!("stopped");
        Ok(())
    }

    fn hand_over(&self) {
        let shared = &self.wiring.shared;
        shared.send(ToSync::Retire);
        let standing = shared.standing.lock().clone();
        if standing.leadership.is_mine() && standing.peers.iter().any(|peer| peer.is_voter && peer.is_linked)
        {
            poll_until(Some(Instant::now() + HANDOVER_MAX), || {
                let leadership = shared.standing.lock().leadership;
                leadership.leader.is_some() && !leadership.is_mine()
            });
        }
    }

    fn drain(&self) {
        let (draining, drained) = unbounded();
        self.wiring.loops.iter().for_each(|poll_loop| poll_loop.send(LoopInput::Drain(draining.clone())));
        drop(draining);
        let patience = self.wiring.shared.limits().request_throttle.shutdown_timeout.min(DRAIN_MAX);
        if drained.recv_timeout(patience).is_err_and(|error| error.is_timeout()) {
            warn!(
                "some requests were still unanswered after {patience:?}; their clients will see the connection close"
            );
        }
    }
}

fn poll_until(deadline: Option<Instant>, holds: impl Fn() -> bool) {
    while !holds() && deadline.is_none_or(|deadline| Instant::now() < deadline) {
        thread::sleep(Duration::from_millis(1));
    }
}
