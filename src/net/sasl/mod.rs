//! SASL as ZooKeeper speaks it: DIGEST-MD5 or GSSAPI, chosen by the JAAS file and never negotiated.
//!
//! A login is loaded once; each connection then runs one exchange, a token in and a token out. The tokens
//! travel in opcode 102. Later traffic is not wrapped.
//!
//! Knows nothing about: sockets, frames, ACLs. Only the Kerberos library does I/O, in an exchange's first step.

mod client;
mod digest;
mod gssapi;
mod jaas;
mod kerberos;
#[cfg(feature = "server")]
mod kerberos_service;
#[cfg(feature = "server")]
mod principal;
#[cfg(feature = "server")]
mod server;
#[cfg(all(test, feature = "server"))]
mod tests;

pub use self::client::{ClientLogin, ClientStep};
#[cfg(feature = "server")]
pub use self::principal::is_valid_name;
#[cfg(feature = "server")]
pub use self::server::{ServerExchange, ServerLogin, ServerStep};

/// Why an exchange failed. The text is for a log: it holds no secret, and the peer is not told.
#[derive(Debug, thiserror::Error)]
#[error("SASL: {0}")]
pub struct SaslError(String);

impl From<&str> for SaslError {
    fn from(reason: &str) -> Self {
        Self(reason.to_owned())
    }
}
