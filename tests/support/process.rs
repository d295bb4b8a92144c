//! Processes that end with the test program however it ends, and ports for them.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

/// The end of input, with no line before it, means that nobody is left to clear up.
const WATCHDOG: &str = r#"read -r _ || { kill -9 "$1"; rm -r "$2"; }"#;

/// Bound but not listening, a port stays ours across restarts, yet a server can listen on it.
pub struct Port(Socket);

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.set_reuse_address(true).unwrap();
        socket.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
        Self(socket)
    }

    pub fn number(&self) -> u16 {
        self.0.local_addr().unwrap().as_socket().unwrap().port()
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.number())
    }
}

/// A process that is killed when this is dropped. Its output is added to the file `log` in its home.
pub struct Process {
    child: Child,
    watchdog: Child,
}

impl Process {
    pub fn spawn(home: &TempDir, words: &[String], variables: &[(&str, String)]) -> Self {
        let log = fs::File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).env_remove("RUST_LOG").envs(variables.iter().cloned());
        let child =
            command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", WATCHDOG, "sh", &child.id().to_string()]).arg(home.path());
        Self { child, watchdog: watchdog.stdin(Stdio::piped()).spawn().unwrap() }
    }

    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// From now on a write past this offset of any file fails, much as on a full disk.
    pub fn limit_file_size(&self, bytes: u64) {
        let limit = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Fsize, limit).unwrap();
    }

    /// Whether every thread has come to a halt after SIGSTOP.
    pub fn is_frozen(&self) -> bool {
        let mut threads = fs::read_dir(format!("/proc/{}/task", self.child.id())).unwrap().flatten();
        threads
            .all(|thread| fs::read_to_string(thread.path().join("stat")).is_ok_and(|it| it.contains(") T ")))
    }

    /// The CPU time that it has used, in hundredths of a second.
    pub fn cpu_ticks(&self) -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.child.id())).unwrap();
        stat.split(' ').skip(13).take(2).map(|field| field.parse::<u64>().unwrap()).sum()
    }

    pub fn peak_memory_mib(&self) -> u64 {
        self.memory_kib("VmHWM:") >> 10
    }

    pub fn resident_bytes(&self) -> u64 {
        self.memory_kib("VmRSS:") << 10
    }

    fn memory_kib(&self, label: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_whitespace().skip_while(|&word| word != label).nth(1).unwrap().parse().unwrap()
    }

    pub fn descriptors(&self) -> u64 {
        fs::read_dir(format!("/proc/{}/fd", self.child.id())).unwrap().count() as u64
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        let _ = writeln!(self.watchdog.stdin.take().unwrap());
        let _ = self.watchdog.wait();
    }
}
