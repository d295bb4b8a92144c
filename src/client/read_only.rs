//! While a client is on a read-only server, a thread of its own asks the servers whether one takes writes.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use polling::Poller;

use super::handle::Shared;
use super::hosts::{Host, Hosts};
use super::queue::Command;
use super::transport::{Tcp, Transport};
use crate::net::outgoing::Outgoing;
use crate::net::tls::Tls;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(1);

/// The search goes on until this is dropped.
pub struct Search {
    _stop: mpsc::Sender<()>,
}

impl Search {
    pub fn start(shared: Arc<Shared>, hosts: Vec<Host>, tls: Option<Tls>) -> Self {
        let (stop, stopped) = mpsc::channel();
        let search = move || {
            let mut hosts = Hosts::new(hosts);
            loop {
                let (host, pause) = hosts.next();
                if stopped.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
                let mut addresses = host.resolve().into_iter().flatten();
                if addresses.any(|address| takes_writes(&host, address, tls.clone()).unwrap_or(false)) {
                    return shared.queue.command(Command::MoveTo(host));
                }
            }
        };
        if let Err(error) = thread::Builder::new().name("rookery-search".into()).spawn(search) {
            log::error!("cannot look for a server that takes writes: {error}");
        }
        Self { _stop: stop }
    }
}

fn takes_writes(host: &Host, address: SocketAddr, tls: Option<Tls>) -> io::Result<bool> {
    let deadline = Instant::now() + ANSWER_TIMEOUT;
    let mut transport = Tcp::new(Arc::new(Poller::new()?), tls);
    transport.open(&host.name, address)?;
    let (mut question, mut answer, mut filled) = (Outgoing::default(), [0; 2], 0);
    question.tail().extend(b"isro");
    while Instant::now() < deadline {
        transport.send(&mut question)?;
        filled += transport.receive(&mut answer[filled..])?;
        if filled == answer.len() {
            break;
        }
        transport.wait(deadline, true)?;
    }
    Ok(&answer == b"rw")
}
