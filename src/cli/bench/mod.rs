//! `rookery bench`: a load tool for any server that speaks ZooKeeper's protocol.
//!
//! The flags make a `plan`. A `workspace` of nodes is created, a `workload` runs on it through the client
//! `library` or `direct` connections, the workspace is deleted, and the `tally` becomes a `report`.
//!
//! Knows nothing about: the server's insides.

mod direct;
mod library;
mod plan;
mod report;
mod tally;
mod workload;
mod workspace;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::flag;

use super::remote::{Target, client_properties};
use super::{Command, Outcome};
use crate::client::Client;
use plan::Plan;
use report::Report;
use workspace::Workspace;

pub const COMMAND: Command = Command {
    name: "bench",
    arguments: "[FLAGS]",
    summary: "Measure a server's throughput and latency, in nodes of its own that it then deletes.",
    example: "rookery bench -server localhost:2181 -mix get=9,set=1 -connections 4 -depth 64",
    run,
};

const EXIT_INTERRUPTED: u8 = 128 + 2;

fn run(args: &[String]) -> Outcome {
    let mut flags = Target::flags();
    Plan::declare(&mut flags);
    flags.optflag("", "json", "print the results as JSON");
    let flags = COMMAND.parse(flags, args)?;
    let mut target = Target::new(&flags).map_err(super::Failure::usage)?;
    let plan = Plan::new(&flags).map_err(|error| COMMAND.misuse(error))?;
    if plan.is_direct && target.has_chroot() {
        return Err(COMMAND.misuse("direct connections take no chroot: give it as -path"));
    }
    if plan.has_digest_acl {
        target.options = target.options.auth(workspace::DIGEST_SCHEME, workspace::CREDENTIALS);
    }
    super::server::raise_descriptor_limit();
    let stop = stop_on_signal()?;
    let clients = connect(&target, if plan.is_direct { 1 } else { plan.connections }, &stop)?;
    let workspace = Arc::new(Workspace::claim(&clients[0], &plan)?);
    let measured = workspace.fill(&plan, &clients, &stop).and_then(|()| {
        if !plan.is_direct {
            return Ok(library::run(&plan, &workspace, &clients, &stop));
        }
        let properties = client_properties(flags.opt_str("client-configuration").as_deref())?;
        direct::run(&plan, &workspace, direct::Route::find(&target, &properties)?, &stop)
    });
    drop(clients);
    // Printed first: a clean-up can take a while, or fail.
    let printed = measured.and_then(|measured| {
        let report = Report { plan: &plan, hosts: &target.hosts, measured: &measured };
        let text = if flags.opt_present("json") { report.json().to_string() } else { report.table() };
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("stdout"),
            _ => Ok(measured.tally.errors.is_empty()),
        }
    });
    if let Err(error) = &printed {
        let _ = writeln!(io::stderr(), "rookery: {}", super::logging::OneLine(format_args!("{error:#}")));
    }
    workspace.remove(&target)?;
    Ok(match printed {
        _ if stop.load(Ordering::Relaxed) => ExitCode::from(EXIT_INTERRUPTED),
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) | Err(_) => ExitCode::FAILURE,
    })
}

/// The first signal ends the run early. A second Ctrl-C ends the process, clean-up or no.
fn stop_on_signal() -> io::Result<Arc<AtomicBool>> {
    let stop = Arc::<AtomicBool>::default();
    flag::register_conditional_default(SIGINT, stop.clone())?;
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        flag::register(signal, stop.clone())?;
    }
    Ok(stop)
}

/// One at a time, because a server refuses a burst that overflows its backlog.
fn connect(target: &Target, count: usize, stop: &AtomicBool) -> Result<Vec<Client>> {
    let options = target.options.clone().requests_max(plan::DEPTH_MAX * 2);
    let open = |number| {
        let client = options.start(&target.hosts)?;
        let connected = target.await_server(&client, || stop.load(Ordering::Relaxed));
        connected.with_context(|| format!("connection {number} of {count}")).map(|()| client)
    };
    (1..=count).map(open).collect()
}
