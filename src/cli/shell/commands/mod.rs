//! What each command does. The table names these functions.

pub mod acl;
pub mod control;
pub mod dump;
pub mod ensemble;
pub mod load;
pub mod nodes;
pub mod quota;
pub mod subtree;
pub mod watches;

use serde_json::Value;

use super::args::Args;
use super::fault::Result;
use super::format;
use super::session::Shell;
use crate::client::{self, Call, Stat};

/// Waits for a read, and has it set a watch if `watch` holds.
fn read<T: Send + 'static>(shell: &mut Shell, call: Call<T, true>, watch: bool) -> client::Result<T> {
    if watch { call.watch(&shell.watcher()).wait() } else { call.wait() }
}

/// Whether `-w` was given, or its old spelling: any word after the path.
fn wants_watch(shell: &Shell, args: &Args) -> bool {
    let name = args.spec.name;
    let is_old = args.operand(1).is_some();
    if is_old {
        let flags = if name == "get" { "[-s] [-w]" } else { "[-w]" };
        shell.out.note(format_args!(
            "'{name} path [watch]' has been deprecated. Please use '{name} {flags} path' instead."
        ));
    }
    is_old || args.has("w")
}

/// Prints a result and, under `-s`, the stat. JSON always has the stat.
fn print_with_stat(
    shell: &Shell,
    args: &Args,
    text: Option<&[u8]>,
    json: impl FnOnce() -> Value,
    stat: &Stat,
) -> Result {
    if shell.out.json {
        let mut json = json();
        json["stat"] = format::stat_json(stat);
        return Ok(shell.out.line(json.to_string())?);
    }
    if let Some(text) = text {
        shell.out.line(text)?;
    }
    if args.has("s") {
        shell.out.line(format::stat(stat))?;
    }
    Ok(())
}
