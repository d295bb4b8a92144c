//! A server process whose log can be read, and certificates for it and its clients.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rookery::client::{Acl, Client, CreateOptions, Error, ErrorCode, Options, Permissions};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const NO_AUTH: Error = Error::Refused(ErrorCode::NoAuth);
pub const PROVIDERS: &str = "org.apache.zookeeper.server.auth";

/// A folder, an authority, and in time a server.
pub struct Site {
    process: Option<Child>,
    home: TempDir,
    pub authority: Authority,
}

impl Site {
    pub fn new() -> Self {
        Self { process: None, home: TempDir::new().unwrap(), authority: Authority::new() }
    }

    pub fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    /// Gives the file's path.
    pub fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).unwrap();
        self.path(name)
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The lines for a secure port.
    pub fn tls_settings(&self) -> String {
        format!(
            "secureClientPort=0\nsecureClientPortAddress=127.0.0.1\nssl.keyStore.location={}\nssl.trustStore.location={}\n",
            self.write("server.pem", &self.authority.issue(named("127.0.0.1"))),
            self.write("trust.pem", &self.authority.pem())
        )
    }

    /// The lines for DIGEST-MD5. Each user's password is `hunter2`.
    pub fn sasl_settings(&self) -> String {
        let users = r#"user_ann="hunter2" user_bob="hunter2" user_root="hunter2""#;
        let jaas = self.write("jaas.conf", &format!("Server {{ {PROVIDERS}.DigestLoginModule required {users}; }};"));
        format!("java.security.auth.login.config={jaas}\nauthProvider.1={PROVIDERS}.SASLAuthenticationProvider\n")
    }

    pub fn start(&mut self, settings: &str) {
        let usual = "clientPort=0\nclientPortAddress=127.0.0.1\nadmin.enableServer=false\n4lw.commands.whitelist=*";
        let config = self.write("zoo.cfg", &format!("{usual}\ndataDir={}\n{settings}\n", self.path("data")));
        let mut command = Command::new(env!("CARGO_BIN_EXE_rookery"));
        command.args(["server", &config]).env("RUST_LOG", "trace").env_remove("JVMFLAGS");
        self.process = Some(command.stderr(File::create(self.path("log")).unwrap()).spawn().unwrap());
        eventually("a mode", || self.word("srvr").contains("Mode: "));
    }

    pub fn stop(&mut self) {
        let mut process = self.process.take().unwrap();
        kill_process(Pid::from_child(&process), Signal::TERM).unwrap();
        assert!(process.wait().unwrap().success());
    }

    /// Waits for a log line that holds `text`, and gives the rest of it.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        let find = || Some(self.read("log").split_once(text)?.1.split_once('\n')?.0.to_owned());
        eventually(text, || find().is_some());
        find().unwrap()
    }

    pub fn address(&self) -> String {
        self.logged("listening for clients on ")
    }

    pub fn secure_address(&self) -> String {
        self.logged("listening for TLS clients on ")
    }

    pub fn word(&self, word: &str) -> String {
        let (mut socket, mut answer) = (TcpStream::connect(self.address()).unwrap(), String::new());
        socket.write_all(word.as_bytes()).unwrap();
        socket.read_to_string(&mut answer).unwrap();
        answer
    }

    pub fn connect(&self, options: Options) -> Client {
        options.connect(&self.address()).unwrap()
    }

    /// A TLS client's options, with this key store if any.
    pub fn secure_options(&self, key_store: Option<String>) -> Options {
        let keys = key_store.map(|pem| ("ssl.keyStore.location", self.write("client.pem", &pem)));
        let usual = [("client.secure", "true".into()), ("ssl.trustStore.location", self.path("trust.pem"))];
        options().properties(usual.into_iter().chain(keys)).unwrap()
    }

    pub fn connect_as(&self, name: &str) -> Client {
        self.secure_options(Some(self.authority.issue(named(name)))).connect(&self.secure_address()).unwrap()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
            if thread::panicking() {
                eprintln!("The server's log:\n{}", self.read("log"));
            }
        }
    }
}

pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub fn new() -> Self {
        let mut params = named(&format!("authority-{}", fastrand::u64(..)));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub fn pem(&self) -> String {
        self.0.pem()
    }

    /// A key store.
    pub fn issue(&self, params: CertificateParams) -> String {
        let key = KeyPair::generate().unwrap();
        key.serialize_pem() + &params.signed_by(&key, &self.0).unwrap().pem()
    }
}

pub fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::new([name.into()]).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "Rooks, Inc");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

pub fn options() -> Options {
    Options::new().session_timeout(Duration::from_secs(40)).connect_timeout(PATIENCE)
}

pub fn users(client: &Client, scheme: &str) -> Vec<String> {
    let identities = client.who_am_i().wait().unwrap().into_iter();
    identities.filter(|identity| identity.scheme == scheme).map(|identity| identity.user).collect()
}

/// Creates a node on which one identity may do everything, and others nothing.
pub fn create_for(client: &Client, path: &str, scheme: &str, id: &str) -> Result<(), Error> {
    let options = CreateOptions::PERSISTENT.acl(&[Acl::new(Permissions::ALL, scheme, id)]);
    client.create(path, "", &options).wait().map(drop)
}

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "waited in vain for {what:?}");
        thread::sleep(Duration::from_millis(10));
    }
}
