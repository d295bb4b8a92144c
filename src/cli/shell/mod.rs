//! `rookery cli`: zkCli.sh's commands and more, from the arguments, a script on stdin, or a terminal.
//!
//! A line becomes `words`, which `args` checks against a row of the `table`; one of the `commands` runs in
//! the `session`, and prints through `output`. Knows nothing about: the server's insides.

mod args;
pub(super) mod commands;
mod complete;
mod events;
mod fault;
mod files;
pub(super) mod format;
mod glob;
mod lines;
pub(super) mod output;
mod session;
mod table;
mod terminal;
mod words;

use std::io::{self, IsTerminal};
use std::process::ExitCode;

use getopts::ParsingStyle;

use super::remote::Target;
use super::{Command, Failure, Outcome};
use fault::Fault;
use output::Output;
use session::{Input, Shell};

pub const COMMAND: Command = Command {
    name: "cli",
    arguments: "[FLAGS] [COMMAND [ARGUMENTS]]",
    summary: "Read and change nodes, as zkCli.sh does. `rookery cli help` lists the commands.",
    example: "rookery cli -server localhost:2181 ls /",
    run,
};

fn run(args: &[String]) -> Outcome {
    let mut flags = Target::flags();
    flags.parsing_style(ParsingStyle::StopAtFirstFree);
    flags.optflag("r", "", "accept a server in read-only mode");
    flags.optflag("", "json", "print each result as a line of JSON");
    flags.optflag("", "strict", "end a script at its first failure, and never with status 0");
    let flags = COMMAND.parse(flags, args)?;
    let mut target = Target::new(&flags).map_err(Failure::usage)?;
    target.options = target.options.read_only(flags.opt_present("r"));
    let input = match flags.free.is_empty() {
        true if io::stdin().is_terminal() => Input::Terminal,
        true => Input::Script,
        false => Input::Arguments,
    };
    let output = Output::new(flags.opt_present("json"));
    let mut shell = Shell::new(target, input, output, flags.opt_present("strict")).map_err(Failure::usage)?;
    match input {
        Input::Arguments => shell.run_words(&flags.free),
        Input::Script => run_script(&mut shell)?,
        Input::Terminal => terminal::converse(&mut shell)?,
    }
    Ok(ExitCode::from(shell.status))
}

fn run_script(shell: &mut Shell) -> io::Result<()> {
    for (line, number) in lines::numbered(io::stdin()) {
        match str::from_utf8(&line?) {
            Ok(line) => shell.run_line(line),
            Err(_) => shell.conclude(Err(Fault::new(format!("Line {number} is not UTF-8")))),
        }
        if shell.finished {
            break;
        }
    }
    Ok(())
}
