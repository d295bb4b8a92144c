//! Server processes on loopback, which end with the test program however it ends.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use socket2::{Domain, Socket, Type};
use tempfile::TempDir;

use super::eventually;

/// Runs a program until a line or the end of input arrives. The end means that nobody is left to clear up.
const SUPERVISOR: &str =
    r#"home=$1; shift; "$@" & read -r _; ended=$?; kill -9 $!; wait; [ $ended = 0 ] || rm -r "$home""#;
const JARS: [&str; 5] = ["zookeeper", "slf4j-nop", "netty-codec", "netty-resolver", "servlet-api"];
const SETTINGS: &str = "tickTime=500
initLimit=60
syncLimit=20
maxSessionTimeout=120000
maxClientCnxns=0
clientPortAddress=127.0.0.1
admin.enableServer=false
4lw.commands.whitelist=*
extendedTypesEnabled=true
";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Rookery,
    ZooKeeper,
}

impl Kind {
    pub fn chosen() -> Self {
        match env::var("CLIENT_TEST_SERVER").as_deref() {
            Ok("rookery") | Err(_) => Self::Rookery,
            Ok("zookeeper") => Self::ZooKeeper,
            Ok(other) => panic!("CLIENT_TEST_SERVER is {other:?}; it must be rookery or zookeeper"),
        }
    }
}

/// The words that start a JVM with Debian's ZooKeeper and `more` of its jars.
pub fn java(more: &[&str]) -> Vec<String> {
    let debian =
        |jars: &[&str]| jars.iter().map(|jar| format!("/usr/share/java/{jar}.jar:")).collect::<String>();
    let class_path = debian(more) + &env::var("ZOOKEEPER_CLASSPATH").unwrap_or_else(|_| debian(&JARS));
    ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-cp", &class_path].map(String::from).into()
}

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

/// A process that is killed when this is dropped.
pub struct Process(Child);

impl Process {
    pub fn spawn(home: &TempDir, words: &[String], variables: &[(&str, String)]) -> Self {
        let log = fs::File::options().create(true).append(true).open(home.path().join("log")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", SUPERVISOR, "sh"]).arg(home.path()).args(words).envs(variables.iter().cloned());
        Self(command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = writeln!(self.0.stdin.take().unwrap());
        let _ = self.0.wait();
    }
}

pub struct Server {
    process: Option<Process>,
    kind: Kind,
    home: TempDir,
    pub port: Port,
    settings: String,
    jvm_flags: Vec<String>,
    pub variables: Vec<(&'static str, String)>,
}

impl Server {
    pub fn new(kind: Kind) -> Self {
        let (home, port) = (TempDir::new().unwrap(), Port::reserve());
        let settings = format!("{SETTINGS}dataDir={}\nclientPort={}\n", home.path().display(), port.number());
        Self { process: None, kind, home, port, settings, jvm_flags: Vec::new(), variables: Vec::new() }
    }

    /// Adds lines to zoo.cfg.
    pub fn with(mut self, settings: &str) -> Self {
        self.settings = format!("{}{settings}\n", self.settings);
        self
    }

    pub fn with_flag(mut self, property: &str) -> Self {
        self.jvm_flags.push(format!("-D{property}"));
        self
    }

    /// Writes a file in the server's folder, and gives its path.
    pub fn file(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name).display().to_string()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub fn address(&self) -> String {
        self.port.address()
    }

    pub fn started(mut self) -> Self {
        self.start();
        self
    }

    pub fn start(&mut self) {
        self.spawn();
        self.await_serving();
    }

    pub fn spawn(&mut self) {
        let mut words = match self.kind {
            Kind::Rookery => vec![env!("CARGO_BIN_EXE_rookery").into(), "server".into()],
            Kind::ZooKeeper => {
                let main = "org.apache.zookeeper.server.quorum.QuorumPeerMain".into();
                [java(&[]), self.jvm_flags.clone(), vec![main]].concat()
            }
        };
        words.push(self.file("zoo.cfg", &self.settings));
        let variables = [&self.variables[..], &[("SERVER_JVMFLAGS", self.jvm_flags.join(" "))]].concat();
        self.process = Some(Process::spawn(&self.home, &words, &variables));
    }

    pub fn await_serving(&self) {
        eventually("the server to serve", || {
            self.four_letter("srvr").is_ok_and(|text| text.contains("Mode: "))
        });
    }

    pub fn kill(&mut self) {
        self.process = None;
    }

    fn four_letter(&self, word: &str) -> std::io::Result<String> {
        let mut socket = TcpStream::connect(self.address())?;
        // ZooKeeper may never answer a connection made while it starts.
        socket.set_read_timeout(Some(Duration::from_secs(1)))?;
        socket.write_all(word.as_bytes())?;
        let mut answer = String::new();
        socket.read_to_string(&mut answer).map(|_| answer)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The server's log:\n{}", fs::read_to_string(self.path("log")).unwrap_or_default());
        }
    }
}
