//! TLS with ZooKeeper's settings: it turns sockets into [`Stream`]s, as a server or as a client.
//!
//! `settings` reads the `ssl.*` keys and `stores` the files they name. `verifier` answers rustls's questions
//! about a peer, using `chain` for its issuers and `host` for its names. `name` spells subjects as Java does.
//!
//! Invariant: every connection is verified in full against the stores of the moment; no session is resumed.
//! Knows nothing about: ports, sessions, ACLs.

mod chain;
mod der;
mod explain;
mod host;
mod name;
#[cfg(feature = "server")]
mod server;
mod settings;
mod stores;
#[cfg(all(test, feature = "server"))]
pub mod testing;
#[cfg(all(test, feature = "server"))]
mod tests;
mod verifier;

use std::io;
use std::net::{IpAddr, TcpStream};
use std::sync::{Arc, Mutex, PoisonError};

use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection};

pub(super) use self::explain::explain;
use self::host::ExpectedHost;
#[cfg(feature = "server")]
pub use self::name::is_valid_name;
#[cfg(feature = "server")]
pub(super) use self::name::subject_of;
pub use self::settings::{Role, TlsSettings};
use self::stores::{Files, Stores};
use self::verifier::Verifier;
use super::properties::SetupError;
use super::stream::Stream;

/// Loaded keys and trust. Clones share them, and see a reload together.
#[derive(Clone, Debug)]
pub struct Tls {
    settings: Arc<TlsSettings>,
    loaded: Arc<Mutex<Loaded>>,
}

#[derive(Debug)]
struct Loaded {
    stores: Stores,
    fingerprint: [u8; 20],
    /// Why the last reload failed, so that each cause is reported once.
    failure: Option<String>,
}

impl Tls {
    /// Reads the stores that `settings` names.
    pub fn load(settings: TlsSettings) -> Result<Self, SetupError> {
        let files = Files::read(&settings)?;
        let stores = files.open()?;
        let loaded = Loaded { stores, fingerprint: files.fingerprint(), failure: None };
        Ok(Self { settings: Arc::new(settings), loaded: Arc::new(Mutex::new(loaded)) })
    }

    /// Takes up the store files if their content has changed, and says whether it did. Open connections go on.
    ///
    /// After an error the old stores stay in use. This reads files, so it belongs on no poll loop.
    pub fn reload(&self) -> Result<bool, SetupError> {
        let outcome = self.take_up_changes();
        let failure = outcome.as_ref().err().map(SetupError::to_string);
        let earlier = std::mem::replace(&mut self.lock().failure, failure.clone());
        if failure.is_some() && failure == earlier { Ok(false) } else { outcome }
    }

    /// Refused files are tried again each time, since a certificate may only be waiting for its start date.
    fn take_up_changes(&self) -> Result<bool, SetupError> {
        let files = Files::read(&self.settings)?;
        let fingerprint = files.fingerprint();
        if fingerprint == self.lock().fingerprint {
            return Ok(false);
        }
        let stores = files.open()?;
        stores.check_own_validity(self.settings.role)?;
        *self.lock() = Loaded { stores, fingerprint, failure: None };
        Ok(true)
    }

    /// Starts the client's side of a handshake with `host` at `address`. The socket may still be connecting.
    pub fn connect(&self, socket: TcpStream, host: &str, address: IpAddr) -> io::Result<Stream> {
        let (settings, stores) = (&self.settings, self.lock().stores.clone());
        let server_name = ServerName::try_from(host.to_owned()).unwrap_or(address.into());
        // Whoever answers a reverse lookup must not get to replace a name that the user gave.
        let reverse_lookup = settings.reverse_lookup && matches!(server_name, ServerName::IpAddress(_));
        let expected = ExpectedHost::new(&[host.to_owned()], address, reverse_lookup);
        let verifier =
            Verifier::new(settings, stores.anchors, settings.verify_server_host.then_some(expected));
        let builder = ClientConfig::builder_with_provider(Arc::clone(&settings.provider))
            .with_protocol_versions(&settings.versions)
            .map_err(explain)?
            .dangerous()
            .with_custom_certificate_verifier(verifier);
        let mut config = match stores.key {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.resumption = Resumption::disabled();
        let connection = ClientConnection::new(Arc::new(config), server_name).map_err(explain)?;
        Ok(Stream::tls(socket, connection.into()))
    }

    fn lock(&self) -> std::sync::MutexGuard<'_, Loaded> {
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
