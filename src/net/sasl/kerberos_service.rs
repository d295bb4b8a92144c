//! The server's side of the GSSAPI mechanism.

use super::gssapi::{Context, Credential, Name, Usage};
use super::jaas::Section;
use super::kerberos::{NO_SECURITY_LAYER, check_configuration, realm_of};
use super::{SaslError, ServerStep};
use crate::net::properties::{Properties, SetupError};

/// The realm of a principal that names none.
pub fn default_realm() -> Option<String> {
    let qualified = Name::import("any").and_then(|name| name.canonical()).ok()?;
    realm_of(&qualified).map(str::to_owned)
}

/// A server's identity. The keytab is read for each client, so new keys need no restart.
#[derive(Debug)]
pub struct Service {
    /// `None` accepts tickets for any principal in the keytab.
    principal: Option<String>,
    keytab: Option<String>,
}

impl Service {
    pub fn new(section: &Section, properties: Properties<'_>) -> Result<Self, SetupError> {
        check_configuration(properties)?;
        let principal = section.option("principal").ok_or_else(|| section.error("needs a principal"))?;
        let service = Self {
            principal: (principal != "*").then(|| principal.to_owned()),
            keytab: section.option("keyTab").map(str::to_owned),
        };
        service.credential().map_err(|error| section.error(&format!("cannot be used: {}", error.0)))?;
        Ok(service)
    }

    pub fn principal(&self) -> Option<&str> {
        self.principal.as_deref()
    }

    fn credential(&self) -> Result<Credential, SaslError> {
        Credential::acquire(self.principal(), Usage::Accept, &[(c"keytab", self.keytab.as_deref())])
    }

    /// Checks a client's ticket, and gives the first challenge.
    pub fn accept(&self, ticket: &[u8]) -> Result<(Acceptor, Vec<u8>), SaslError> {
        if ticket.is_empty() {
            return Err("the client sent no Kerberos ticket; does it use DIGEST-MD5?".into());
        }
        let (context, client, proof) = Context::accept(&self.credential()?, ticket)?;
        let mut acceptor = Acceptor { context, client, offered: false };
        // There is a proof only if the client asked the server to prove itself too.
        let challenge = if proof.is_empty() { acceptor.offer()? } else { proof };
        Ok((acceptor, challenge))
    }
}

/// A server's exchange once the ticket is checked.
#[derive(Debug)]
pub struct Acceptor {
    context: Context,
    client: String,
    offered: bool,
}

impl Acceptor {
    fn offer(&mut self) -> Result<Vec<u8>, SaslError> {
        self.offered = true;
        self.context.wrap(&NO_SECURITY_LAYER)
    }

    /// A name after the client's choice of layer grants nothing: a client is who its ticket says.
    pub fn step(&mut self, token: &[u8]) -> Result<ServerStep, SaslError> {
        if !self.offered {
            return self.offer().map(ServerStep::Challenge);
        }
        match self.context.unwrap(token)?[..] {
            [1, _, _, _, ..] => Ok(ServerStep::Done { token: None, name: self.client.clone() }),
            _ => Err("the client asks for a security layer; use TLS for that".into()),
        }
    }
}
