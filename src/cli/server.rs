//! `rookery server`: everything that concerns the process rather than the server in it. Arguments,
//! limits, signals and the exit code.

use std::path::Path;
use std::process::{self, ExitCode};
use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use crossbeam_channel::{Receiver, bounded};
use getopts::Options;
use log::{error, info, warn};
use rustix::fs::{Access, access};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::{Command, EXIT_ADMIN_SERVER, EXIT_DATA_FOLDER, EXIT_UNEXPECTED, Failure, Outcome, logging};
use crate::server::config::Config;
use crate::server::{AdminPortFailed, Server, Stopper};

pub const COMMAND: Command = Command {
    name: "server",
    arguments: "[zoo.cfg] [-D name=value]...",
    summary: "Run a server. With no zoo.cfg, it listens on 127.0.0.1:2181 and keeps its data in ./local/data.",
    example: "rookery server conf/zoo.cfg -D maxClientCnxns=200",
    run,
};

/// How long a stop may take, leaving the exit itself time to fit in five seconds.
const STOP_DEADLINE: Duration = Duration::from_millis(4500);

fn run(args: &[String]) -> Outcome {
    let (stopper_sender, stopper) = bounded(1);
    handle_signals(stopper)?;
    let config = load_config(args)?;
    logging::init();
    config.warnings.iter().for_each(|warning| warn!("{warning}"));
    raise_descriptor_limit();
    for folder in [&config.data_dir, &config.data_log_dir] {
        check_folder(folder, config.data_dir_autocreate)
            .map_err(|error| Failure::new(EXIT_DATA_FOLDER, error))?;
    }
    let served = Server::start(config).and_then(|server| {
        let _ = stopper_sender.send(server.stopper());
        if server.wait_until_started() {
            sd_notify::notify(&[NotifyState::Ready])
                .unwrap_or_else(|error| warn!("cannot notify systemd: {error}"));
        }
        server.wait()
    });
    Ok(served.map_or_else(
        |error| {
            error!("{error:#}");
            ExitCode::from(if error.is::<AdminPortFailed>() { EXIT_ADMIN_SERVER } else { EXIT_UNEXPECTED })
        },
        |()| ExitCode::SUCCESS,
    ))
}

fn load_config(args: &[String]) -> Result<Config, Failure> {
    let mut options = Options::new();
    options.optmulti("D", "", "set a setting, over its value in zoo.cfg", "name=value");
    let matches = COMMAND.parse(options, args)?;
    let mut overrides = Vec::new();
    for word in matches.opt_strs("D") {
        let (name, value) = word.split_once('=').ok_or_else(|| COMMAND.misuse("-D takes name=value"))?;
        overrides.push((name.to_owned(), value.to_owned()));
    }
    if matches.free.len() > 1 {
        return Err(COMMAND.misuse("give one zoo.cfg, and any other setting as -D name=value"));
    }
    Config::load(matches.free.first().map(Path::new), &overrides).map_err(Failure::usage)
}

/// Starts the thread that turns SIGTERM or SIGINT into a stop, and into an exit if the stop is slow.
fn handle_signals(stopper: Receiver<Stopper>) -> Result<()> {
    // Catching SIGXFSZ turns a write past the file size limit into an error that the server can report.
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGXFSZ])?;
    thread::Builder::new().name("signals".to_owned()).spawn(move || {
        signals.forever().find(|&signal| signal != SIGXFSZ);
        // On a thread of its own, since even a log line can block, on a pipe that nobody reads.
        let _ = thread::Builder::new().name("stop".to_owned()).spawn(move || {
            info!("stopping on a signal");
            if let Ok(stopper) = stopper.recv() {
                stopper.stop();
            }
        });
        thread::sleep(STOP_DEADLINE);
        // All that was acknowledged is on disk, and recovery can be cut short at any point.
        process::exit(0);
    })?;
    Ok(())
}

/// Each client takes a descriptor, and the usual soft limit is only 1,024.
pub(super) fn raise_descriptor_limit() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        warn!("cannot raise the limit on open files: {error}");
    }
}

/// Finds an unusable folder before the server does, because that has an exit code of its own.
fn check_folder(folder: &Path, create: bool) -> Result<()> {
    let name = folder.display();
    ensure!(
        create || folder.exists(),
        "the data folder {name} is missing, and datadir.autocreate is false: create it"
    );
    fs::create_dir_all(folder).with_context(|| format!("cannot create the data folder {name}"))?;
    access(folder, Access::WRITE_OK).with_context(|| format!("cannot write to the data folder {name}"))
}
