//! Everything the shell prints: results on stdout, as text or JSON; notes and progress on stderr.
//!
//! A pipe or a file gets exact bytes. A terminal gets control characters escaped, so that no node can
//! drive it. Knows nothing about: commands, the client.

use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use crossbeam_channel::{Sender, bounded};
use indicatif::{HumanCount, ProgressBar};
use parking_lot::Mutex;
use rustyline::ExternalPrinter;
use serde_json::{Value, json};

const BUFFER_BYTES: usize = 64 << 10;
const EVENTS_WAITING_MAX: usize = 16;
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// Shared by the thread that runs commands and the one that reports watch events.
pub struct Output {
    pub json: bool,
    stdout_is_terminal: bool,
    stderr_is_terminal: bool,
    results: Mutex<Results>,
    above_prompt: OnceLock<Sender<String>>,
    editing: AtomicBool,
}

#[derive(Default)]
struct Results {
    unwritten: Vec<u8>,
    nodes_done: u64,
    next_progress: Option<Instant>,
    spinner: Option<ProgressBar>,
}

impl Output {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            stdout_is_terminal: io::stdout().is_terminal(),
            stderr_is_terminal: io::stderr().is_terminal(),
            results: Mutex::default(),
            above_prompt: OnceLock::new(),
            editing: false.into(),
        }
    }

    /// Has events that come while a line is being edited printed above it.
    pub fn share_terminal_with(&self, mut editor: impl ExternalPrinter + Send + 'static) {
        if self.stdout_is_terminal {
            let (sender, events) = bounded(EVENTS_WAITING_MAX);
            // A print that meets the end of the editing blocks until the next prompt, so it has its own thread.
            thread::spawn(move || events.iter().try_for_each(|event| editor.print(event)));
            let _ = self.above_prompt.set(sender);
        }
    }

    pub fn while_editing<T>(&self, edit: impl FnOnce() -> T) -> T {
        self.editing.store(true, Ordering::Relaxed);
        let edited = edit();
        self.editing.store(false, Ordering::Relaxed);
        edited
    }

    /// One result, in whichever form was asked for.
    pub fn result(&self, text: impl AsRef<[u8]>, json: impl FnOnce() -> Value) -> io::Result<()> {
        if self.json { self.line(json().to_string()) } else { self.line(text) }
    }

    pub fn line(&self, text: impl AsRef<[u8]>) -> io::Result<()> {
        self.write(&[text.as_ref(), b"\n"])
    }

    /// No event comes between the parts.
    pub fn write(&self, parts: &[&[u8]]) -> io::Result<()> {
        let mut results = self.results.lock();
        for &part in parts {
            match self.stdout_is_terminal {
                true => results.unwritten.extend(harmless(part).as_bytes()),
                false => results.unwritten.extend(part),
            }
        }
        if results.unwritten.len() >= BUFFER_BYTES { results.flush() } else { Ok(()) }
    }

    /// A result that no command is waiting for. If stdout is closed, the next command finds out.
    pub fn event(&self, text: &str, json: Value) {
        let line = if self.json { json.to_string() } else { text.to_owned() };
        while let Some(above_prompt) = self.above_prompt.get()
            && self.editing.load(Ordering::Relaxed)
        {
            let sent = above_prompt.send_timeout(harmless(line.as_bytes()) + "\n", PROGRESS_INTERVAL);
            if !sent.is_err_and(|error| error.is_timeout()) {
                return;
            }
        }
        let _ = self.line(line).and_then(|()| self.results.lock().flush());
    }

    pub fn note(&self, text: impl Display) {
        let text = text.to_string();
        self.complain(&text, || json!({ "message": text }));
    }

    pub fn complain(&self, text: &str, json: impl FnOnce() -> Value) {
        let mut line = if self.json { json().to_string() } else { text.to_owned() } + "\n";
        if self.stderr_is_terminal {
            line = harmless(line.as_bytes());
        }
        let mut results = self.results.lock();
        // Earlier results go first. A failure of stdout stays for `finish`; one of stderr has no outlet.
        let _ = results.flush();
        let _ = beside(&results.spinner, || io::stderr().write_all(line.as_bytes()));
    }

    /// Counts a node of a long command. Now and then it shows the results so far, and the count.
    pub fn progress(&self) -> io::Result<()> {
        let results = &mut *self.results.lock();
        let now = Instant::now();
        results.nodes_done += 1;
        if now < *results.next_progress.get_or_insert(now + PROGRESS_INTERVAL) {
            return Ok(());
        }
        results.next_progress = Some(now + PROGRESS_INTERVAL);
        if self.stderr_is_terminal {
            let spinner = results.spinner.get_or_insert_with(ProgressBar::new_spinner);
            spinner.set_message(format!("{} nodes", HumanCount(results.nodes_done)));
            spinner.tick();
        }
        results.flush()
    }

    /// Ends a command: clears its progress, and writes what is left of its results.
    pub fn finish(&self) -> io::Result<()> {
        let mut results = self.results.lock();
        if let Some(spinner) = results.spinner.take() {
            spinner.finish_and_clear();
        }
        (results.nodes_done, results.next_progress) = (0, None);
        results.flush()
    }
}

impl Results {
    fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            let mut stdout = io::stdout().lock();
            beside(&self.spinner, || stdout.write_all(&self.unwritten).and_then(|()| stdout.flush()))?;
            self.unwritten.clear();
        }
        Ok(())
    }
}

fn beside<T>(spinner: &Option<ProgressBar>, print: impl FnOnce() -> T) -> T {
    match spinner {
        Some(spinner) => spinner.suspend(print),
        None => print(),
    }
}

/// Escapes what a terminal would act on, but for newlines and tabs. Valid JSON stays valid.
pub fn harmless(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            let reorders_text = matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if (c.is_control() && !matches!(c, '\n' | '\t')) || reorders_text {
                let _ = write!(text, "\\u{:04x}", u32::from(c));
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::harmless;

    #[test]
    fn a_terminal_sees_no_control_character() {
        let shown = harmless(b"a\x1b[2J\r\xc2\x9b\x9b\xe2\x80\xae\t\xc3\xa9\n");
        assert_eq!(shown, "a\\u001b[2J\\u000d\\u009b\\x9b\\u202e\té\n");
    }
}
