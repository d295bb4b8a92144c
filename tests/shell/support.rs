//! A server with a client beside it, and ways to run the binary against it.

use std::io::{Read, Write};
use std::process::{Child, Command, Stdio};
use std::thread;

use rookery::client::{Client, CreateOptions};
use rookery::server::TestServer;
use serde_json::Value;
use tempfile::TempDir;

pub const ROOKERY: &str = env!("CARGO_BIN_EXE_rookery");

pub struct Site {
    pub client: Client,
    pub address: String,
    /// The working directory and home of the binary.
    pub home: TempDir,
    _server: TestServer,
}

pub struct Ran {
    pub stdout: Vec<u8>,
    pub stderr: String,
    pub status: Option<i32>,
}

impl Site {
    pub fn new() -> Self {
        let server = TestServer::start().unwrap();
        let address = server.address();
        Self {
            client: Client::connect(&address).unwrap(),
            address,
            home: TempDir::new().unwrap(),
            _server: server,
        }
    }

    /// Creates nodes, given parents first, each with the same data.
    pub fn create(&self, paths: impl IntoIterator<Item = impl AsRef<str>>, data: &[u8]) {
        let send = |path: &str| self.client.create(path, data, &CreateOptions::PERSISTENT).send();
        let pending: Vec<_> = paths.into_iter().map(|path| send(path.as_ref())).collect();
        pending.into_iter().for_each(|pending| drop(pending.wait().unwrap()));
    }

    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.home).env("HOME", self.home.path());
        command.env_remove("JVMFLAGS").env_remove("CLIENT_JVMFLAGS").env_remove("ROOKERY_HISTORY");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// `words` are split at spaces.
    pub fn command(&self, tool: &str, words: &str) -> Command {
        let mut command = self.program(ROOKERY);
        command.args([tool, "-server", &self.address]).args(words.split_whitespace());
        command
    }

    pub fn cli(&self, words: &str) -> Ran {
        self.feed(words, "")
    }

    pub fn feed(&self, words: &str, stdin: impl AsRef<[u8]>) -> Ran {
        Running::start(&mut self.command("cli", words)).finish_with(stdin.as_ref())
    }
}

/// A process that does not outlive its test.
pub struct Running(pub Child);

impl Running {
    pub fn start(command: &mut Command) -> Self {
        Self(command.spawn().unwrap())
    }

    pub fn finish(self) -> Ran {
        self.finish_with(b"")
    }

    fn finish_with(mut self, input: &[u8]) -> Ran {
        fn drain(pipe: Option<impl Read>) -> Vec<u8> {
            let mut bytes = Vec::new();
            pipe.map(|mut pipe| pipe.read_to_end(&mut bytes).unwrap());
            bytes
        }
        let (stdin, stdout, stderr) = (self.0.stdin.take(), self.0.stdout.take(), self.0.stderr.take());
        thread::scope(|scope| {
            // A command that fails need not read its input.
            scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(input)));
            let stderr = scope.spawn(|| String::from_utf8(drain(stderr)).unwrap());
            Ran {
                stdout: drain(stdout),
                stderr: stderr.join().unwrap(),
                status: self.0.wait().unwrap().code(),
            }
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self
    }

    #[track_caller]
    pub fn fails(self, status: i32, complaint: &str) -> Self {
        assert!(self.stderr.contains(complaint), "no {complaint:?} in {:?}", self.stderr);
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        self
    }

    pub fn text(&self) -> &str {
        str::from_utf8(&self.stdout).unwrap()
    }

    pub fn json(&self) -> Vec<Value> {
        self.text().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
