//! A running shell: its connection, its history, and the running of one command.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, mpsc};

use serde_json::json;

use super::args::Args;
use super::events::Events;
use super::fault::{EXIT_UNKNOWN_COMMAND, Fault, Result};
use super::output::Output;
use super::{table, words};
use crate::cli::remote::Target;
use crate::client::{self, Client, State, Watcher};
use crate::protocol::path;

/// `redo` reaches this far back, so that an endless script takes bounded memory.
const HISTORY_BYTES_MAX: usize = 16 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Input {
    Arguments,
    Script,
    Terminal,
}

pub struct Shell {
    pub target: Target,
    pub input: Input,
    pub out: Arc<Output>,
    pub events: Events,
    /// It may not be connected: commands take theirs from [`Self::client`].
    pub connection: Client,
    /// What `addauth` has given this connection: scheme and secret.
    pub credentials: Vec<(String, String)>,
    pub history: History,
    /// Set by Ctrl-C at a terminal.
    pub interrupted: Arc<AtomicBool>,
    /// The last command's exit status.
    pub status: u8,
    pub finished: bool,
    strict: bool,
    /// Made when the connection's first watch is set.
    watcher: Option<Watcher>,
}

impl Shell {
    pub fn new(target: Target, input: Input, out: Output, strict: bool) -> client::Result<Self> {
        let out = Arc::new(out);
        let events = Events::new(out.clone());
        Ok(Self {
            connection: start(&target, input, &events)?,
            target,
            input,
            out,
            events,
            credentials: Vec::new(),
            history: History::default(),
            interrupted: Arc::default(),
            status: 0,
            finished: false,
            strict,
            watcher: None,
        })
    }

    /// Ends the session, and starts another.
    pub fn connect(&mut self, hosts: &str) -> Result {
        let target = Target { hosts: hosts.into(), ..self.target.clone() };
        self.connection = start(&target, self.input, &self.events)?;
        (self.target, self.watcher) = (target, None);
        self.credentials.clear();
        Ok(())
    }

    /// The client, once it is connected.
    pub fn client(&self) -> Result<Client> {
        if self.connection.state() == State::Closed {
            return Err(Fault { on_stdout: true, ..Fault::mild("Not connected") });
        }
        let connected = self.target.await_server(&self.connection, || self.check_interrupt().is_err());
        self.check_interrupt()?;
        let never_connected = self.connection.session_id() == 0;
        connected.map_err(|error| Fault { ends_script: never_connected, ..error.into() })?;
        Ok(self.connection.clone())
    }

    /// The watcher that prints its events.
    pub fn watcher(&mut self) -> Watcher {
        self.watcher.get_or_insert_with(|| self.events.watcher()).clone()
    }

    pub fn check_interrupt(&self) -> Result {
        if self.interrupted.load(Ordering::Relaxed) { Err(Fault::interrupted()) } else { Ok(()) }
    }

    /// A recursive command calls this for each node.
    pub fn step(&self) -> Result {
        self.check_interrupt()?;
        Ok(self.out.progress()?)
    }

    pub fn run_line(&mut self, line: &str) {
        let line = line.trim_ascii();
        if !line.is_empty() && !line.starts_with('#') {
            self.history.push(line);
            let result = self.execute_line(line);
            self.conclude(result);
        }
    }

    pub fn run_words(&mut self, words: &[String]) {
        let result = self.execute(words);
        self.conclude(result);
    }

    pub fn execute_line(&mut self, line: &str) -> Result {
        self.execute(&words::split(line).ok_or_else(|| Fault::new("A quote is not closed"))?)
    }

    fn execute(&mut self, words: &[String]) -> Result {
        let Some((name, rest)) = words.split_first() else { return Ok(()) };
        let Some(spec) = table::find(name) else {
            let usage = if self.out.json { String::new() } else { table::usage() };
            // The repetition is zkCli's.
            let text = format!("{usage}Command not found: Command not found {name}");
            return Err(Fault { status: EXIT_UNKNOWN_COMMAND, ..Fault::new(text) });
        };
        (spec.run)(self, &Args::parse(spec, rest)?)
    }

    /// Ends a command: prints what it has left to say, and notes its status.
    pub fn conclude(&mut self, result: Result) {
        if let Err(fault) = &result {
            self.report(fault);
        }
        self.await_events();
        let flushed = self.out.finish().map_err(Fault::from);
        if let (Ok(()), Err(fault)) = (&result, &flushed) {
            self.report(fault);
        }
        self.interrupted.store(false, Ordering::Relaxed);
        match flushed.and(result) {
            Ok(()) if self.finished => {} // `quit` keeps the status of the command before it.
            Ok(()) => self.status = 0,
            Err(fault) => {
                self.status = fault.status.max(self.strict.into());
                self.finished |= self.input == Input::Script && (self.strict || fault.ends_script);
            }
        }
    }

    pub fn report(&self, fault: &Fault) {
        if fault.on_stdout && !self.out.json {
            let _ = self.out.line(&fault.text); // `finish` meets the same failure.
        } else if !fault.text.is_empty() {
            self.out.complain(&fault.text, || match &fault.cause {
                Some((code, path)) => json!({ "error": fault.text, "code": code, "path": path }),
                None => json!({ "error": fault.text }),
            });
        }
    }

    /// Lets the events that a command caused be printed before the next command's results, or the exit.
    fn await_events(&self) {
        if self.watcher.is_some() && self.connection.state().is_connected() {
            let (done, wait) = mpsc::channel::<()>();
            // Callbacks run after the watchers of earlier events.
            self.connection.exists(path::ROOT).then(|_| drop(done));
            let _ = wait.recv();
        }
    }
}

fn start(target: &Target, input: Input, events: &Events) -> client::Result<Client> {
    match input {
        Input::Terminal => target.options.clone().on_state(events.state_listener()).start(&target.hosts),
        Input::Arguments | Input::Script => target.options.start(&target.hosts),
    }
}

/// The lines run so far, numbered from 0.
#[derive(Default)]
pub struct History {
    lines: VecDeque<String>,
    forgotten: usize,
    bytes: usize,
}

impl History {
    pub fn next_number(&self) -> usize {
        self.forgotten + self.lines.len()
    }

    pub fn get(&self, number: usize) -> Option<&str> {
        self.lines.get(number.checked_sub(self.forgotten)?).map(String::as_str)
    }

    pub fn replace_last(&mut self, line: &str) {
        self.bytes -= self.lines.pop_back().map_or(0, |last| last.len());
        self.push(line);
    }

    fn push(&mut self, line: &str) {
        while self.bytes + self.lines.len() * size_of::<String>() > HISTORY_BYTES_MAX
            && let Some(oldest) = self.lines.pop_front()
        {
            self.bytes -= oldest.len();
            self.forgotten += 1;
        }
        self.bytes += line.len();
        self.lines.push_back(line.into());
    }
}
