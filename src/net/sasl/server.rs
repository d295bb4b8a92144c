//! The server's side of SASL.

use std::collections::HashMap;
use std::sync::Arc;

use super::principal::Shortening;
use super::{SaslError, digest, jaas, kerberos_service};
use crate::net::properties::{Properties, SetupError};
use crate::net::secret::Secret;

/// Above the largest Kerberos ticket that Active Directory issues.
pub(super) const TOKEN_BYTES_MAX: usize = 128 * 1024;

/// What a server checks its clients against. Cheap to clone.
#[derive(Clone, Debug)]
pub struct ServerLogin(Arc<Login>);

#[derive(Debug)]
struct Login {
    mechanism: Mechanism,
    shortening: Shortening,
}

#[derive(Debug)]
enum Mechanism {
    Digest(HashMap<String, Secret>),
    Kerberos(kerberos_service::Service),
}

impl ServerLogin {
    /// Reads the JAAS file's server section. Without a file, or without that section, there is no SASL.
    pub fn load(properties: Properties<'_>) -> Result<Option<Self>, SetupError> {
        let Some(section) = jaas::load(properties, "sasl.serverconfig", "Server")? else { return Ok(None) };
        let (mechanism, default_realm) = if section.is_kerberos() {
            (
                Mechanism::Kerberos(kerberos_service::Service::new(&section, properties)?),
                kerberos_service::default_realm(),
            )
        } else {
            let mut users = section.users();
            if users.is_empty() {
                return Err(
                    section.error("lists no user; add user_NAME=\"password\", or use Krb5LoginModule")
                );
            }
            let super_password = properties.text("SASLAuthenticationProvider.superPassword");
            if let (Some(password), Some(replacement)) = (users.get_mut("super"), super_password) {
                *password = replacement.into();
            }
            (Mechanism::Digest(users), None)
        };
        Ok(Some(Self(Arc::new(Login {
            mechanism,
            shortening: Shortening::parse(properties, default_realm)?,
        }))))
    }

    /// The server's own Kerberos principal, if it has one.
    pub fn principal(&self) -> Option<&str> {
        match &self.0.mechanism {
            Mechanism::Digest(_) => None,
            Mechanism::Kerberos(service) => service.principal(),
        }
    }

    /// Whether a step may wait for the disk, as Kerberos does for its keytab and its replay cache.
    pub fn may_block(&self) -> bool {
        matches!(self.0.mechanism, Mechanism::Kerberos(_))
    }

    /// Begins one connection's exchange.
    pub fn start(&self) -> ServerExchange {
        ServerExchange { login: Arc::clone(&self.0), state: State::Fresh }
    }
}

/// What to answer to a client's token.
#[derive(Debug, PartialEq, Eq)]
pub enum ServerStep {
    /// Send this, and wait for the client's next token.
    Challenge(Vec<u8>),
    /// Send `token`, null if there is none. The client has proved that it is `name`.
    Done { token: Option<Vec<u8>>, name: String },
}

/// One connection's exchange.
#[derive(Debug)]
pub struct ServerExchange {
    login: Arc<Login>,
    state: State,
}

#[derive(Debug)]
enum State {
    Fresh,
    Digest { nonce: String },
    Kerberos(kerberos_service::Acceptor),
    Over,
}

impl ServerExchange {
    /// Takes the client's next token. After `Done` or an error, every further step fails.
    pub fn step(&mut self, token: &[u8]) -> Result<ServerStep, SaslError> {
        let state = std::mem::replace(&mut self.state, State::Over);
        if token.len() > TOKEN_BYTES_MAX {
            return Err(SaslError(format!("a token is over {TOKEN_BYTES_MAX} bytes")));
        }
        let (next, mut step) = match (&self.login.mechanism, state) {
            (Mechanism::Digest(_), State::Fresh) => {
                let nonce = digest::nonce()?;
                let challenge = digest::challenge(&nonce);
                (State::Digest { nonce }, ServerStep::Challenge(challenge))
            }
            (Mechanism::Digest(users), State::Digest { nonce }) => {
                let (name, proof) = digest::check_response(token, &nonce, users)?;
                (State::Over, ServerStep::Done { token: Some(proof), name })
            }
            (Mechanism::Kerberos(service), State::Fresh) => {
                let (acceptor, challenge) = service.accept(token)?;
                (State::Kerberos(acceptor), ServerStep::Challenge(challenge))
            }
            (_, State::Kerberos(mut acceptor)) => {
                let step = acceptor.step(token)?;
                (State::Kerberos(acceptor), step)
            }
            _ => return Err("the exchange is already over".into()),
        };
        match &mut step {
            ServerStep::Challenge(_) => self.state = next,
            ServerStep::Done { name, .. } => *name = self.login.shortening.apply(name),
        }
        Ok(step)
    }
}
