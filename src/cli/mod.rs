//! The `rookery` command: the table of subcommands, and what they share.
//!
//! Each subcommand is a module with a `COMMAND`. Knows nothing about what any of them does.

mod bench;
mod data;
mod logging;
mod remote;
mod server;
mod shell;
mod status;

use std::env;
use std::fmt::Write as _;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::anyhow;
use getopts::{Matches, Options};

/// In the order that `--help` lists them.
const COMMANDS: &[Command] = &[
    server::COMMAND, //
    shell::COMMAND,
    status::COMMAND,
    data::COMMAND,
    bench::COMMAND,
];

// ZooKeeper's exit codes.
const EXIT_UNEXPECTED: u8 = 1;
const EXIT_USAGE: u8 = 2;
const EXIT_DATA_FOLDER: u8 = 3;
const EXIT_ADMIN_SERVER: u8 = 4;

struct Command {
    name: &'static str,
    /// What follows `rookery NAME` in the usage line.
    arguments: &'static str,
    summary: &'static str,
    /// A whole command line.
    example: &'static str,
    /// Takes the arguments after the name.
    run: fn(&[String]) -> Outcome,
}

type Outcome = Result<ExitCode, Failure>;

/// Why a subcommand ends early. `?` turns any error into one with ZooKeeper's code for the unexpected.
enum Failure {
    /// Not a fault: this text was asked for.
    Help(String),
    Error {
        code: u8,
        error: anyhow::Error,
    },
}

impl Failure {
    fn new(code: u8, error: impl Into<anyhow::Error>) -> Self {
        Self::Error { code, error: error.into() }
    }

    /// Bad arguments or a bad configuration.
    fn usage(error: impl Into<anyhow::Error>) -> Self {
        Self::new(EXIT_USAGE, error)
    }
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::new(EXIT_UNEXPECTED, error)
    }
}

impl Command {
    /// Parses this subcommand's flags, and answers `--help`.
    fn parse(&self, mut options: Options, args: &[String]) -> Result<Matches, Failure> {
        options.optflag("h", "help", "show this help");
        let matches = options.parse(args).map_err(|error| self.misuse(error))?;
        if matches.opt_present("help") {
            let Self { name, arguments, summary, example, .. } = self;
            let flags = options.usage(&format!("{summary}\n\nUsage: rookery {name} {arguments}"));
            return Err(Failure::Help(format!("{flags}\nExample:\n    {example}")));
        }
        Ok(matches)
    }

    /// A complaint about the arguments, which points at the help.
    fn misuse(&self, complaint: impl std::fmt::Display) -> Failure {
        Failure::usage(anyhow!("{complaint} (see `rookery {} --help`)", self.name))
    }
}

/// Runs the subcommand that the process's arguments name.
pub fn main() -> ExitCode {
    // A closed pipe is no reason to panic, and there is nowhere left to report it.
    match dispatch() {
        Ok(code) => code,
        Err(Failure::Help(text)) => {
            let _ = writeln!(io::stdout(), "{text}");
            ExitCode::SUCCESS
        }
        Err(Failure::Error { code, error }) => {
            let _ = writeln!(io::stderr(), "rookery: {}", logging::OneLine(format_args!("{error:#}")));
            ExitCode::from(code)
        }
    }
}

fn dispatch() -> Outcome {
    let args: Result<Vec<_>, _> = env::args_os().skip(1).map(|arg| arg.into_string()).collect();
    let args = args.map_err(|arg| Failure::usage(anyhow!("the argument {arg:?} is not UTF-8")))?;
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] | ["help"] | ["-h" | "--help", ..] => Err(Failure::Help(help())),
        ["help", name, ..] => (find(name)?.run)(&["--help".to_owned()]),
        ["-V" | "--version" | "version", ..] => {
            Err(Failure::Help(format!("rookery {}", env!("CARGO_PKG_VERSION"))))
        }
        [name, ..] => (find(name)?.run)(&args[1..]),
    }
}

fn find(name: &str) -> Result<&'static Command, Failure> {
    COMMANDS.iter().find(|command| command.name == name).ok_or_else(|| {
        let names: Vec<_> = COMMANDS.iter().map(|command| command.name).collect();
        Failure::usage(anyhow!(
            "unknown command {name:?}: use one of {} (see `rookery --help`)",
            names.join(", ")
        ))
    })
}

fn help() -> String {
    let mut text =
        format!("{}\n\nUsage: rookery COMMAND [ARGUMENTS]\n\nCommands:\n", env!("CARGO_PKG_DESCRIPTION"));
    for Command { name, summary, example, .. } in COMMANDS {
        let _ = writeln!(text, "    {name:<8}{summary}\n{:12}$ {example}", "");
    }
    text + "\n`rookery COMMAND --help` describes a command; `rookery --version` prints the version."
}
