//! The thread for security work that reads files: Kerberos steps, and taking up changed certificates.
//!
//! Knows nothing about: what a job does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::shared::Shared;
use super::stage::{Now, Stage};
use super::threads::{self, StageSender};
use super::wiring::Spawner;
use crate::net::sasl::ServerLogin;

const RELOAD_INTERVAL: Duration = Duration::from_secs(2);

type Job = Box<dyn FnOnce() + Send>;

/// The way in to the thread, which ends when the last clone is dropped.
#[derive(Clone)]
pub struct Credentials(StageSender<Job>);

impl Credentials {
    /// Starts no thread unless the settings give it work.
    pub fn start(spawner: &Spawner, shared: &Arc<Shared>) -> Result<Self> {
        let security = &shared.config.security;
        let (sender, inbox) = threads::channel();
        let next_reload = security.reloads_certificates().then(|| shared.started + RELOAD_INTERVAL);
        if next_reload.is_some() || security.sasl.as_ref().is_some_and(ServerLogin::may_block) {
            spawner.stage(Worker { shared: shared.clone(), next_reload }, inbox)?;
        }
        Ok(Self(sender))
    }

    pub fn run(&self, job: impl FnOnce() + Send + 'static) {
        self.0.send(Box::new(job));
    }
}

struct Worker {
    shared: Arc<Shared>,
    next_reload: Option<Instant>,
}

impl Stage for Worker {
    const NAME: &str = "credentials";
    type Input = Job;

    fn handle(&mut self, job: Job, _: Now) -> Result<()> {
        job();
        Ok(())
    }

    fn end_turn(&mut self, now: Now) -> Result<()> {
        if self.next_reload.is_some_and(|due| now.instant >= due) {
            self.shared.config.security.reload_certificates();
            self.next_reload = Some(now.instant + RELOAD_INTERVAL);
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.next_reload
    }
}
