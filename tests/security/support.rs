//! A server with certificates and SASL users, and clients for it.

use std::fs;
use std::time::Duration;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair};
use rookery::client::{Acl, Client, CreateOptions, Error, ErrorCode, Options, Permissions};

use crate::shared::process::Port;
use crate::shared::server::{Kind, Server};
use crate::shared::{PATIENCE, wait_for};

pub const NO_AUTH: Error = Error::Refused(ErrorCode::NoAuth);
pub const PROVIDERS: &str = "org.apache.zookeeper.server.auth";

pub struct Site {
    pub server: Server,
    pub authority: Authority,
    secure_port: Port,
}

impl Site {
    pub fn new() -> Self {
        let mut server = Server::new(Kind::Rookery);
        server.variables.push(("RUST_LOG", "trace".into()));
        Self { server, authority: Authority::new(), secure_port: Port::reserve() }
    }

    pub fn path(&self, name: &str) -> String {
        self.server.path(name).display().to_string()
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The lines for a secure port.
    pub fn tls_settings(&self) -> String {
        format!(
            "secureClientPort={}\nsecureClientPortAddress=127.0.0.1\n\
             ssl.keyStore.location={}\nssl.trustStore.location={}\n",
            self.secure_port.number(),
            self.server.file("server.pem", &self.authority.issue(named("127.0.0.1"))),
            self.server.file("trust.pem", &self.authority.pem())
        )
    }

    /// The lines for DIGEST-MD5. Each user's password is `hunter2`.
    pub fn sasl_settings(&self) -> String {
        let users = r#"user_ann="hunter2" user_bob="hunter2" user_root="hunter2""#;
        let jaas = self
            .server
            .file("jaas.conf", &format!("Server {{ {PROVIDERS}.DigestLoginModule required {users}; }};"));
        format!(
            "java.security.auth.login.config={jaas}\nauthProvider.1={PROVIDERS}.SASLAuthenticationProvider\n"
        )
    }

    pub fn start(&mut self, settings: &str) {
        self.server.set(settings);
        self.server.start();
    }

    /// Waits for a log line that holds `text`, and gives the rest of it.
    #[track_caller]
    pub fn logged(&self, text: &str) -> String {
        wait_for(text, || Some(self.server.log().split_once(text)?.1.split_once('\n')?.0.to_owned()))
    }

    pub fn secure_address(&self) -> String {
        self.secure_port.address()
    }

    pub fn connect(&self, options: Options) -> Client {
        options.connect(&self.server.address()).unwrap()
    }

    /// A TLS client's options, with this key store if any.
    pub fn secure_options(&self, key_store: Option<String>) -> Options {
        let keys = key_store.map(|pem| ("ssl.keyStore.location", self.server.file("client.pem", &pem)));
        let usual = [("client.secure", "true".into()), ("ssl.trustStore.location", self.path("trust.pem"))];
        options().properties(usual.into_iter().chain(keys)).unwrap()
    }

    pub fn connect_as(&self, name: &str) -> Client {
        self.secure_options(Some(self.authority.issue(named(name)))).connect(&self.secure_address()).unwrap()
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
