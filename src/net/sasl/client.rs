//! The client's side of SASL.

use std::net::IpAddr;
use std::sync::Arc;

use super::{SaslError, digest, jaas, kerberos};
use crate::net::properties::{Properties, SetupError};
use crate::net::secret::Secret;

/// Who a client says it is. Cheap to clone.
#[derive(Clone, Debug)]
pub struct ClientLogin(Arc<Mechanism>);

#[derive(Debug)]
enum Mechanism {
    Digest { user: String, password: Secret },
    Kerberos(kerberos::User),
}

impl ClientLogin {
    /// Reads the JAAS file's client section. There is no SASL without one, or with `sasl.client=false`.
    pub fn load(properties: Properties<'_>) -> Result<Option<Self>, SetupError> {
        if !properties.flag("sasl.client", true)? {
            return Ok(None);
        }
        let Some(section) = jaas::load(properties, "sasl.clientconfig", "Client")? else { return Ok(None) };
        if section.is_kerberos() {
            return Ok(Some(Self(Arc::new(Mechanism::Kerberos(kerberos::User::new(&section, properties)?)))));
        }
        if properties.flag("fips-mode", false)? {
            return Err(section.error("uses DIGEST-MD5, which fips-mode=true forbids; use Krb5LoginModule"));
        }
        match (section.option("username"), section.option("password")) {
            (Some(user), Some(password)) => Ok(Some(Self::digest(user, password))),
            _ => Err(section.error("needs username and password, or Krb5LoginModule")),
        }
    }

    /// A DIGEST-MD5 login that needs no file.
    pub fn digest(user: &str, password: &str) -> Self {
        Self(Arc::new(Mechanism::Digest { user: user.to_owned(), password: password.into() }))
    }

    /// Begins an exchange with `host` at `address`, and gives the first token to send.
    ///
    /// With Kerberos this may wait for DNS and the KDC. No later step waits.
    pub fn start(&self, host: &str, address: IpAddr) -> Result<(ClientExchange, Vec<u8>), SaslError> {
        let (state, token) = match &*self.0 {
            Mechanism::Digest { user, password } => {
                (State::DigestChallenge { user: user.clone(), password: password.clone() }, Vec::new())
            }
            Mechanism::Kerberos(user) => {
                let (initiator, token) = user.initiate(host, address)?;
                (State::Kerberos(initiator), token)
            }
        };
        Ok((ClientExchange(state), token))
    }
}

/// What to do after a server's token.
#[derive(Debug, PartialEq, Eq)]
pub enum ClientStep {
    /// Send this, and wait for the server's next token.
    Respond(Vec<u8>),
    /// Each side has proved itself to the other.
    Done,
}

/// One connection's exchange.
#[derive(Debug)]
pub struct ClientExchange(State);

#[derive(Debug)]
enum State {
    DigestChallenge { user: String, password: Secret },
    DigestProof { expected: Secret },
    Kerberos(kerberos::Initiator),
    Over,
}

impl ClientExchange {
    /// Takes the token of a reply without an error code; `None` stands for a null one.
    pub fn step(&mut self, token: Option<&[u8]>) -> Result<ClientStep, SaslError> {
        let (next, step) = match (std::mem::replace(&mut self.0, State::Over), token) {
            (State::Over, _) => return Err("the exchange is already over".into()),
            (State::Kerberos(initiator), _) if initiator.is_finished() => (State::Over, ClientStep::Done),
            (_, None) => return Err("the server has no SASL set up, or refused the credentials".into()),
            (State::Kerberos(mut initiator), Some(token)) => {
                let response = initiator.step(token)?;
                (State::Kerberos(initiator), ClientStep::Respond(response))
            }
            (State::DigestChallenge { user, password }, Some(token)) => {
                let (response, expected) = digest::respond(token, &user, &password)?;
                (State::DigestProof { expected }, ClientStep::Respond(response))
            }
            (State::DigestProof { expected }, Some(token)) => {
                digest::check_proof(token, &expected)?;
                (State::Over, ClientStep::Done)
            }
        };
        self.0 = next;
        Ok(step)
    }
}
