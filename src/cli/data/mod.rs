//! `rookery data`: tools that work on a server's files, be they Rookery's or ZooKeeper's.
//!
//! Every tool sees the files as a [`timeline::Timeline`]. Only `restore`, `recover` and an export in place need
//! the server stopped, and they set aside what they replace.
//! Knows nothing about: sockets, file formats.

mod backup;
mod check;
mod console;
mod export;
mod log;
mod moment;
mod source;
mod timeline;
mod tree;

use std::fmt::Write as _;
use std::io;
use std::process::ExitCode;

use super::{Command, Failure, Outcome};

pub const COMMAND: Command = Command {
    name: "data",
    arguments: "TOOL SOURCE [ARGUMENTS]",
    summary: "Check, search, export, back up and restore the data files of Rookery or ZooKeeper.",
    example: "rookery data history conf/zoo.cfg /app/config",
    run,
};

const TOOLS: &[Command] = &[
    check::CHECK,
    log::LOG,
    log::HISTORY,
    tree::TREE,
    tree::DU,
    export::EXPORT,
    backup::BACKUP,
    backup::RESTORE,
    backup::RECOVER,
];

fn run(args: &[String]) -> Outcome {
    let Some((name, args)) = args.split_first().filter(|(name, _)| !matches!(&name[..], "-h" | "--help"))
    else {
        return Err(Failure::Help(help()));
    };
    let tool = TOOLS.iter().find(|tool| short_name(tool) == name);
    match (tool.ok_or_else(|| COMMAND.misuse(format!("unknown tool {name:?}")))?.run)(args) {
        // As with `| head`.
        Err(Failure::Error { error, .. })
            if error
                .downcast_ref()
                .is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            Ok(ExitCode::SUCCESS)
        }
        outcome => outcome,
    }
}

fn short_name(tool: &Command) -> &'static str {
    tool.name.trim_start_matches("data ")
}

fn help() -> String {
    let mut text = format!("{}\n\nUsage: rookery data {}\n\nTools:\n", COMMAND.summary, COMMAND.arguments);
    for tool in TOOLS {
        let _ = writeln!(text, "    {:<9}{}\n{:13}$ {}", short_name(tool), tool.summary, "", tool.example);
    }
    text + "\nSOURCE is a zoo.cfg, a data folder or a backup. `rookery data TOOL --help` describes a tool."
}
