//! The prompt: line editing, the history file, and Ctrl-C.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use rustyline::error::ReadlineError;
use rustyline::history::FileHistory;
use rustyline::{CompletionType, Config, Editor};
use signal_hook::consts::SIGINT;
use signal_hook::flag;

use super::complete::Completion;
use super::session::Shell;
use super::words;
use crate::client::State;

const HISTORY_LINES_MAX: usize = 1000;
/// Long enough for a server that is up, so that the prompt seldom says CONNECTING.
const PROMPT_WAIT: Duration = Duration::from_millis(500);

pub fn converse(shell: &mut Shell) -> Result<()> {
    // Ctrl-C stops the command. A second one ends a shell whose command does not notice.
    flag::register_conditional_default(SIGINT, shell.interrupted.clone())?;
    flag::register(SIGINT, shell.interrupted.clone())?;
    let config = Config::builder()
        .completion_type(CompletionType::List)
        .history_ignore_space(true)
        .max_history_size(HISTORY_LINES_MAX)?;
    let mut editor = Editor::<Completion, FileHistory>::with_config(config.build())?;
    if let Ok(printer) = editor.create_external_printer() {
        shell.out.share_terminal_with(printer);
    }
    // The shell works as well without a history file, as under a home that cannot be written.
    let history_file = history_file().unwrap_or_default();
    let _ = editor.load_history(&history_file);
    while !shell.finished {
        let _ = shell.connection.wait_connected(PROMPT_WAIT);
        editor.set_helper(Some(Completion::new(shell.connection.clone())));
        let typed = match shell.out.while_editing(|| editor.readline(&prompt(shell))) {
            Ok(typed) => typed,
            Err(ReadlineError::Interrupted) => continue,
            Err(ReadlineError::Eof) => break,
            Err(error) => return Err(error.into()),
        };
        editor.set_helper(None); // Its client would keep the session open past a `connect`.
        if !holds_secret(&typed) && editor.add_history_entry(&typed)? {
            let _ = editor.append_history(&history_file);
        }
        // A paste can hold several lines.
        for line in typed.lines() {
            if !shell.finished {
                shell.run_line(line);
            }
        }
    }
    Ok(())
}

fn history_file() -> Option<PathBuf> {
    let named = env::var_os("ROOKERY_HISTORY").map(PathBuf::from);
    named.or_else(|| Some(env::home_dir()?.join(".rookery_history")))
}

fn holds_secret(typed: &str) -> bool {
    words::scan(typed).any(|word| word.text.eq_ignore_ascii_case("addauth"))
}

fn prompt(shell: &Shell) -> String {
    let state = match shell.connection.state() {
        State::Disconnected => "CONNECTING",
        State::Connected => "CONNECTED",
        State::ReadOnly => "CONNECTEDREADONLY",
        State::AuthFailed => "AUTH_FAILED",
        State::Expired | State::Closed => "CLOSED",
    };
    format!("[zk: {}({state}) {}] ", shell.target.hosts, shell.history.next_number())
}
