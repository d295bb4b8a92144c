//! The GSSAPI mechanism (RFC 4752): a Kerberos ticket, then an agreement to use no security layer.

use std::net::IpAddr;
use std::path::Path;

use super::SaslError;
use super::gssapi::{Context, Credential, Name, Usage};
use super::jaas::Section;
use crate::net::properties::{Properties, SetupError};
use crate::net::reverse_dns;

/// The layers on offer or chosen, then three bytes of buffer size.
pub const NO_SECURITY_LAYER: [u8; 4] = [1, 0, 0, 0];

pub fn realm_of(principal: &str) -> Option<&str> {
    principal.rsplit_once('@').map(|(_, realm)| realm).filter(|realm| !realm.is_empty())
}

/// The system's library finds its configuration through the environment alone.
pub fn check_configuration(properties: Properties<'_>) -> Result<(), SetupError> {
    if properties.text("java.security.krb5.kdc").is_some() {
        return Err(SetupError(
            "java.security.krb5.kdc is not read; name the realm and the KDC in krb5.conf".to_owned(),
        ));
    }
    let used = std::env::var_os("KRB5_CONFIG").unwrap_or_else(|| "/etc/krb5.conf".into());
    match properties.text("java.security.krb5.conf") {
        Some(named) if Path::new(&named) != Path::new(&used) => Err(SetupError(format!(
            "java.security.krb5.conf is {named}, but the Kerberos library reads {}; \
             give it as a JVM flag, or set KRB5_CONFIG={named} in the environment",
            used.display()
        ))),
        _ => Ok(()),
    }
}

/// A client's identity, and how it names its servers.
#[derive(Debug)]
pub struct User {
    principal: Option<String>,
    keytab: Option<String>,
    cache: Option<String>,
    service: String,
    server_principal: Option<String>,
    server_realm: Option<String>,
    canonicalize_host: bool,
}

impl User {
    pub fn new(section: &Section, properties: Properties<'_>) -> Result<Self, SetupError> {
        check_configuration(properties)?;
        let option = |name| section.option(name).map(str::to_owned);
        let (keytab, cache) = if section.is_on("useKeyTab") {
            let keytab = option("keyTab").ok_or_else(|| section.error("has useKeyTab but no keyTab"))?;
            // The library gets and renews tickets by itself. They stay out of the user's own cache.
            (Some(keytab), Some(format!("MEMORY:rookery-{:x}", fastrand::u128(..))))
        } else if section.is_on("useTicketCache") {
            (None, option("ticketCache"))
        } else {
            return Err(section.error("needs useKeyTab=true or useTicketCache=true"));
        };
        Ok(Self {
            principal: option("principal"),
            keytab,
            cache,
            service: properties.text("sasl.client.username").unwrap_or_else(|| "zookeeper".to_owned()),
            server_principal: properties.text("server.principal"),
            server_realm: properties.text("server.realm"),
            canonicalize_host: properties.flag("sasl.client.canonicalize.hostname", true)?,
        })
    }

    /// Gets a ticket for the server, which is the first token.
    pub fn initiate(&self, host: &str, address: IpAddr) -> Result<(Initiator, Vec<u8>), SaslError> {
        let store = [(c"client_keytab", self.keytab.as_deref()), (c"ccache", self.cache.as_deref())];
        let credential = Credential::acquire(self.principal.as_deref(), Usage::Initiate, &store)?;
        let server = Name::import(&self.server_principal(host, address))?;
        let mut context = Context::default();
        let (ticket, _) = context.initiate(&credential, &server, &[])?;
        Ok((Initiator { context, credential, server, stage: Stage::AwaitingProof }, ticket))
    }

    fn server_principal(&self, host: &str, address: IpAddr) -> String {
        let principal = self.server_principal.clone().unwrap_or_else(|| {
            let canonical = self.canonicalize_host.then(|| reverse_dns::name_of(address)).flatten();
            format!("{}/{}", self.service, canonical.as_deref().unwrap_or(host).to_ascii_lowercase())
        });
        match self.server_realm.as_deref().or(self.principal.as_deref().and_then(realm_of)) {
            Some(realm) if !principal.contains('@') => format!("{principal}@{realm}"),
            _ => principal,
        }
    }
}

/// A client's exchange once its ticket is sent.
#[derive(Debug)]
pub struct Initiator {
    context: Context,
    credential: Credential,
    server: Name,
    stage: Stage,
}

#[derive(Debug, PartialEq)]
enum Stage {
    AwaitingProof,
    AwaitingOffer,
    Finished,
}

impl Initiator {
    /// Whether the last response has been given.
    pub fn is_finished(&self) -> bool {
        self.stage == Stage::Finished
    }

    pub fn step(&mut self, token: &[u8]) -> Result<Vec<u8>, SaslError> {
        if self.stage == Stage::AwaitingProof {
            let (response, established) = self.context.initiate(&self.credential, &self.server, token)?;
            if established {
                self.stage = Stage::AwaitingOffer;
            }
            return Ok(response);
        }
        match self.context.unwrap(token)?[..] {
            [layers, _, _, _] if layers & 1 == 1 => {
                self.stage = Stage::Finished;
                self.context.wrap(&NO_SECURITY_LAYER)
            }
            _ => Err("the server insists on a security layer".into()),
        }
    }
}
