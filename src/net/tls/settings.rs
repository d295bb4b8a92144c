//! ZooKeeper's `ssl.*` and `ssl.quorum.*` settings. Touches no file.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::net::properties::{Properties, SetupError};
use crate::net::secret::Secret;

/// Who uses the settings. It decides their prefix, their defaults and which stores are needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// The client library.
    Client,
    /// A server's client port.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    Server,
    /// A member, calling and called by other members.
    Member,
    /// The admin server, which borrows the members' stores.
    Admin,
}

impl Role {
    pub(super) fn prefix(self) -> &'static str {
        match self {
            Self::Client | Self::Server => "ssl.",
            Self::Member | Self::Admin => "ssl.quorum.",
        }
    }
}

/// What a server asks of its callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ClientAuth {
    /// No certificate.
    None,
    /// A valid certificate, or none.
    Want,
    /// A valid certificate.
    Need,
}

/// Where a store is and how to open it.
#[derive(Clone, Debug)]
pub(super) struct StoreSettings {
    /// The start of its keys, such as `ssl.keyStore`.
    pub name: String,
    pub location: PathBuf,
    pub password: Secret,
    /// Wins over `password`.
    pub password_path: Option<PathBuf>,
}

/// One role's checked settings.
#[derive(Clone, Debug)]
pub struct TlsSettings {
    pub(super) role: Role,
    pub(super) key_store: Option<StoreSettings>,
    pub(super) trust_store: Option<StoreSettings>,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) provider: Arc<CryptoProvider>,
    pub(super) client_auth: ClientAuth,
    pub(super) verify_server_host: bool,
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub(super) verify_client_host: bool,
    pub(super) reverse_lookup: bool,
}

impl TlsSettings {
    /// Reads and checks the keys of `role`.
    pub fn parse(role: Role, properties: Properties<'_>) -> Result<Self, SetupError> {
        let key = |suffix: &str| format!("{}{suffix}", role.prefix());
        refuse_unenforceable(role.prefix(), properties)?;
        let versions = versions(role.prefix(), properties)?;
        let is_member = role == Role::Member;
        let verify_server_host = properties.flag(&key("hostnameVerification"), true)?;
        let settings = Self {
            role,
            key_store: store(key("keyStore"), properties)?,
            trust_store: store(key("trustStore"), properties)?,
            provider: Arc::new(provider(&key("ciphersuites"), properties, &versions)?),
            versions,
            client_auth: client_auth(role, properties)?,
            verify_server_host,
            verify_client_host: verify_server_host
                && role != Role::Admin
                && properties.flag(&key("clientHostnameVerification"), is_member)?,
            reverse_lookup: properties.flag(&key("allowReverseDnsLookup"), is_member)?,
        };
        settings.require_stores()?;
        Ok(settings)
    }

    fn require_stores(&self) -> Result<(), SetupError> {
        let prefix = self.role.prefix();
        if self.key_store.is_none() && self.role != Role::Client {
            return Err(SetupError(format!(
                "TLS needs {prefix}keyStore.location: a PEM, PKCS12 or JKS file"
            )));
        }
        let only_accepts = matches!(self.role, Role::Server | Role::Admin);
        if self.trust_store.is_some() || (only_accepts && self.client_auth == ClientAuth::None) {
            return Ok(());
        }
        let otherwise = match self.role {
            Role::Server => "; to ask clients for no certificate, set ssl.clientAuth=none",
            _ => {
                "; for public authorities, name the system's bundle, such as /etc/ssl/certs/ca-certificates.crt"
            }
        };
        Err(SetupError(format!(
            "TLS needs {prefix}trustStore.location: a PEM, PKCS12 or JKS file{otherwise}"
        )))
    }
}

fn refuse_unenforceable(prefix: &str, properties: Properties<'_>) -> Result<(), SetupError> {
    for check in ["crl", "ocsp"] {
        if properties.flag(&format!("{prefix}{check}"), false)? {
            return Err(SetupError(format!(
                "{prefix}{check} is true, but Rookery does not check revocation; remove it, and use short-lived \
                 certificates or list the allowed ones in the trust store"
            )));
        }
    }
    match properties.text(&format!("{prefix}context.supplier.class")) {
        None => Ok(()),
        Some(_) => Err(SetupError(format!(
            "{prefix}context.supplier.class names Java code, which Rookery cannot run; \
             use {prefix}keyStore.location and {prefix}trustStore.location"
        ))),
    }
}

fn store(name: String, properties: Properties<'_>) -> Result<Option<StoreSettings>, SetupError> {
    let get = |suffix: &str| properties.text(&format!("{name}.{suffix}"));
    let Some(location) = get("location").map(PathBuf::from) else { return Ok(None) };
    let is_bcfks = location.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bcfks"));
    let kind = get("type").or(is_bcfks.then(|| "BCFKS".to_owned()));
    if let Some(kind) = kind.filter(|kind| !["JKS", "PEM", "PKCS12"].contains(&&*kind.to_ascii_uppercase())) {
        return Err(SetupError(format!(
            "{name} is of type {kind:?}; Rookery reads PEM, PKCS12 and JKS. \
             Convert it with `keytool -importkeystore -deststoretype PKCS12`"
        )));
    }
    let (password, password_path) = (get("password").unwrap_or_default().into(), get("passwordPath"));
    Ok(Some(StoreSettings { name, location, password, password_path: password_path.map(PathBuf::from) }))
}

fn client_auth(role: Role, properties: Properties<'_>) -> Result<ClientAuth, SetupError> {
    if role == Role::Admin {
        let needed = properties.flag("admin.needClientAuth", false)?;
        return Ok(if needed { ClientAuth::Need } else { ClientAuth::None });
    }
    let name = format!("{}clientAuth", role.prefix());
    match properties.text(&name).map(|text| text.to_ascii_lowercase()).as_deref() {
        None | Some("need") => Ok(ClientAuth::Need),
        Some("want") => Ok(ClientAuth::Want),
        Some("none") => Ok(ClientAuth::None),
        Some(other) => Err(SetupError(format!("{name} is {other:?}; it must be need, want or none"))),
    }
}

/// Versions that rustls lacks are dropped from a list, as long as one is left.
fn versions(
    prefix: &str,
    properties: Properties<'_>,
) -> Result<Vec<&'static SupportedProtocolVersion>, SetupError> {
    let mut name = format!("{prefix}enabledProtocols");
    let mut listed = properties.list(&name);
    if listed.is_empty() {
        name = format!("{prefix}protocol");
        listed = properties.list(&name);
        // `protocol` names the newest version, not the only one.
        if listed.iter().all(|text| text.eq_ignore_ascii_case("TLS") || text.eq_ignore_ascii_case("TLSv1.3"))
        {
            return Ok(vec![&TLS13, &TLS12]);
        }
    }
    let versions: Vec<_> = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)]
        .into_iter()
        .filter(|(java_name, _)| listed.iter().any(|text| text.eq_ignore_ascii_case(java_name)))
        .map(|(_, version)| version)
        .collect();
    if versions.is_empty() {
        return Err(SetupError(format!("{name} is {:?}; it must name TLSv1.2 or TLSv1.3", listed.join(","))));
    }
    Ok(versions)
}

/// Suites that rustls lacks (CBC, RSA key exchange) are dropped from a list, as long as one is left.
fn provider(
    name: &str,
    properties: Properties<'_>,
    versions: &[&'static SupportedProtocolVersion],
) -> Result<CryptoProvider, SetupError> {
    let mut provider = aws_lc_rs::default_provider();
    provider.cipher_suites.retain(|suite| versions.contains(&suite.version()));
    let listed = properties.list(name);
    if listed.is_empty() {
        return Ok(provider);
    }
    let available = std::mem::take(&mut provider.cipher_suites);
    let find = |text: &String| available.iter().find(|suite| java_name(suite).eq_ignore_ascii_case(text));
    provider.cipher_suites = listed.iter().filter_map(find).copied().collect();
    if provider.cipher_suites.is_empty() {
        let names: Vec<_> = available.iter().map(java_name).collect();
        return Err(SetupError(format!("{name} lists no usable suite; choose from {}", names.join(", "))));
    }
    Ok(provider)
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}
