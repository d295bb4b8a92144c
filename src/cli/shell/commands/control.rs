//! Commands on the shell itself.

use serde_json::json;

use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::session::Shell;
use crate::cli::shell::{table, words};
use crate::protocol::ZOOKEEPER_VERSION;

/// With the `history` command itself.
const HISTORY_LINES_SHOWN: usize = 11;

pub fn connect(shell: &mut Shell, args: &Args) -> Result {
    let hosts = args.operand(0).unwrap_or(&shell.target.hosts).to_owned();
    shell.connect(&hosts)
}

pub fn close(shell: &mut Shell, _: &Args) -> Result {
    // Without a connection the call fails, and the client closes all the same.
    let _ = shell.connection.close().wait();
    shell.connection.detach();
    Ok(())
}

pub fn quit(shell: &mut Shell, _: &Args) -> Result {
    shell.finished = true;
    Ok(())
}

pub fn history(shell: &mut Shell, _: &Args) -> Result {
    let end = shell.history.next_number();
    for number in end.saturating_sub(HISTORY_LINES_SHOWN)..end {
        if let Some(line) = shell.history.get(number) {
            shell
                .out
                .result(format!("{number} - {line}"), || json!({ "number": number, "command": line }))?;
        }
    }
    Ok(())
}

pub fn redo(shell: &mut Shell, args: &Args) -> Result {
    let number = args.required(0)?.parse::<usize>().ok();
    let earlier = number.filter(|&number| number < shell.history.next_number().saturating_sub(1));
    let line = earlier.and_then(|number| shell.history.get(number));
    let line = line.ok_or_else(|| Fault::new("Command index out of range"))?.to_owned();
    if words::scan(&line).next().is_some_and(|word| word.text == args.spec.name) {
        return Err(Fault::new("No redoing redos"));
    }
    shell.history.replace_last(&line);
    shell.execute_line(&line)
}

pub fn help(shell: &mut Shell, args: &Args) -> Result {
    let json = |spec: &table::Spec| json!({ "usage": spec.usage_line(), "summary": spec.summary });
    if let Some(name) = args.operand(0) {
        let spec = table::find(name).ok_or_else(|| Fault::new(format!("Command not found: {name}")))?;
        return Ok(shell.out.result(spec.help(), || json(spec))?);
    }
    for spec in table::COMMANDS {
        shell.out.result(format!("{:22}{}", spec.name, spec.summary), || json(spec))?;
    }
    Ok(())
}

pub fn version(shell: &mut Shell, _: &Args) -> Result {
    let version = format!("{ZOOKEEPER_VERSION}-rookery-{}", env!("CARGO_PKG_VERSION"));
    Ok(shell.out.result(format!("ZooKeeper CLI version: {version}"), || json!({ "version": version }))?)
}
