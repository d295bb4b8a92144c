//! What the tools print: results on stdout, as text or JSON; notes and progress on stderr.

use std::cell::{Cell, RefCell};
use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};
use std::sync::Arc;
use std::time::Duration;

use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressStyle};
use serde_json::Value;

use crate::cli::logging::OneLine;
use crate::cli::shell::output::harmless;
use crate::storage::zookeeper::Progress;

const TICK: Duration = Duration::from_millis(100);
const TXNS_PER_UPDATE: u64 = 4096;

pub struct Console {
    pub json: bool,
    stdout: RefCell<BufWriter<Stdout>>,
    stdout_is_terminal: bool,
    /// Hidden unless stderr is a terminal.
    spinner: ProgressBar,
    txns_read: Cell<u64>,
}

impl Console {
    pub fn new(json: bool) -> Self {
        let style =
            ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}").expect("the template is valid");
        let spinner = ProgressBar::new_spinner().with_style(style);
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(TICK);
        }
        let (stdout, stdout_is_terminal) = (BufWriter::new(io::stdout()).into(), io::stdout().is_terminal());
        Self { json, stdout, stdout_is_terminal, spinner, txns_read: Cell::new(0) }
    }

    /// One result, in whichever form was asked for.
    pub fn result(&self, text: impl Display, json: impl FnOnce() -> Value) -> io::Result<()> {
        if self.json { self.json_line(&json()) } else { self.line(OneLine(text)) }
    }

    pub fn json_line(&self, json: &Value) -> io::Result<()> {
        self.line(harmless(json.to_string().as_bytes()))
    }

    /// A line that only the text form has.
    pub fn text(&self, text: impl Display) -> io::Result<()> {
        if self.json { Ok(()) } else { self.line(OneLine(text)) }
    }

    pub fn note(&self, text: impl Display) {
        // Results go first. A failure of stdout stays for `finish`; one of stderr has no outlet.
        let _ = self.stdout.borrow_mut().flush();
        let _ = self.spinner.suspend(|| writeln!(io::stderr(), "{}", OneLine(text)));
    }

    pub fn doing(&self, activity: impl Display) {
        self.spinner.set_message(OneLine(activity).to_string());
    }

    pub fn count_txn(&self) {
        self.txns_read.update(|count| count + 1);
        if self.txns_read.get().is_multiple_of(TXNS_PER_UPDATE) {
            self.doing(format_args!("reading the log: {} transactions", HumanCount(self.txns_read.get())));
        }
    }

    pub fn file_progress(&self) -> Option<Progress> {
        let spinner = Some(self.spinner.clone()).filter(|spinner| !spinner.is_hidden())?;
        Some(Arc::new(move |file, bytes| {
            spinner.inc(bytes as u64);
            let name = OneLine(file.file_name().unwrap_or_default().display());
            spinner.set_message(format!("reading {name}: {} so far", HumanBytes(spinner.position())));
        }))
    }

    pub fn finish(&self) -> io::Result<()> {
        self.stdout.borrow_mut().flush()
    }

    fn line(&self, line: impl Display) -> io::Result<()> {
        let stdout = &mut *self.stdout.borrow_mut();
        if self.stdout_is_terminal {
            self.spinner.suspend(|| writeln!(stdout, "{line}").and_then(|()| stdout.flush()))
        } else {
            writeln!(stdout, "{line}")
        }
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.spinner.finish_and_clear();
    }
}

/// `1 node`, but `2 nodes`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
