//! The server.

pub(crate) mod audit;
pub(crate) mod config;
pub(crate) mod warn;

use anyhow::{Result, bail};

use config::Config;

pub(crate) struct Server;

#[derive(Clone)]
pub(crate) struct Stopper;

impl Server {
    pub(crate) fn start(_: Config) -> Result<Self> {
        bail!("the server is not built yet")
    }

    pub(crate) fn stopper(&self) -> Stopper {
        Stopper
    }

    pub(crate) fn wait(self) -> Result<()> {
        Ok(())
    }
}

impl Stopper {
    pub(crate) fn stop(&self) {}
}
