//! Settings for access control, TLS, SASL and the audit log. Stores and JAAS files are opened here, so a
//! server that starts has what it needs.

mod finish;
mod rows;

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::address::Address;
use super::table::Topic;
use crate::net::sasl::ServerLogin;
use crate::net::secret::Secret;
use crate::net::tls::Tls;

/// Not `Debug`, because it holds secrets.
#[derive(Clone, Default)]
pub struct Security {
    pub skip_acl: bool,
    pub digest_enabled: bool,
    /// `user:base64(sha1(user:password))`.
    pub super_digest: Option<String>,
    /// Whether ACLs may use these schemes.
    pub sasl_enabled: bool,
    pub x509_enabled: bool,
    pub sasl_super_users: Vec<String>,
    pub x509_super_user: Option<String>,
    /// With the `ensemble` scheme on, the names that this ensemble answers to. An empty list takes any.
    pub ensemble_names: Option<Vec<String>>,
    /// Unless this is empty, a connection needs an identity in one of these schemes before it may do anything.
    pub required_schemes: Vec<String>,

    pub sasl: Option<ServerLogin>,
    /// Never true while SASL is required.
    pub allow_sasl_failed_clients: bool,

    pub secure_client_address: Option<Address>,
    /// Set if there is a secure client port, or the plain one takes TLS too.
    pub client_tls: Option<Tls>,
    pub client_port_unification: bool,
    pub max_tls_handshakes: Option<usize>,
    /// Set if either of the next two is.
    pub peer_tls: Option<Tls>,
    /// Members dial with TLS, and take nothing else unless the port is unified.
    pub ssl_quorum: bool,
    pub peer_port_unification: bool,
    /// Set if the admin server takes HTTPS. It takes HTTP too unless that is forced.
    pub admin_tls: Option<Tls>,
    pub admin_force_https: bool,

    pub audit_enabled: bool,
    /// `None` is standard error.
    pub audit_file: Option<PathBuf>,

    /// The values that `finish` reads together, or hands to TLS and SASL.
    kept: BTreeMap<String, Secret>,
    watched: Vec<Tls>,
}

impl Security {
    pub fn requires_sasl(&self) -> bool {
        self.required_schemes.iter().any(|scheme| scheme == "sasl")
    }

    /// Whether [`Self::reload_certificates`] has anything to do.
    pub fn reloads_certificates(&self) -> bool {
        !self.watched.is_empty()
    }

    /// Takes up changed stores, where that is turned on. It reads files: call it off the request path.
    pub fn reload_certificates(&self) {
        for tls in &self.watched {
            match tls.reload() {
                Ok(false) => {}
                Ok(true) => log::info!("new connections use the changed key and trust stores"),
                Err(error) => log::warn!("the old key and trust stores stay in use: {error}"),
            }
        }
    }
}

pub(super) const TOPIC: Topic = Topic { title: "Security", settings: rows::SETTINGS, finish: finish::finish };
