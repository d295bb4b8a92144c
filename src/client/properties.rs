//! The Java client's properties, as [`Options`].

use std::collections::HashMap;
use std::time::Duration;

use super::{Error, Options, Result};
use crate::net::properties::{Properties, SetupError};
use crate::net::sasl::ClientLogin;
use crate::net::tls::{Role, Tls, TlsSettings};

impl Options {
    /// Takes the Java client's properties, and reads the files that they name. Give them all in one call.
    /// The prefix `zookeeper.` may be left out, the last of a repeated name counts, and others are ignored.
    ///
    /// | Property | Sets |
    /// |---|---|
    /// | `zookeeper.client.secure`, `zookeeper.ssl.*` | TLS, with PEM, PKCS12 or JKS stores |
    /// | `java.security.auth.login.config` | SASL, from a JAAS file: DIGEST-MD5 or Kerberos |
    /// | `zookeeper.sasl.*`, `zookeeper.server.principal`, `zookeeper.server.realm` | its details |
    /// | `zookeeper.request.timeout` | [`request_timeout`](Self::request_timeout), in milliseconds |
    /// | `jute.maxbuffer` | [`request_bytes_max`](Self::request_bytes_max) |
    ///
    /// ```
    /// # use rookery::client::Options;
    /// let options = Options::new().properties([
    ///     ("zookeeper.client.secure", "true"),
    ///     ("zookeeper.ssl.trustStore.location", "no-such-file.pem"),
    /// ]);
    /// assert!(options.unwrap_err().to_string().contains("no-such-file.pem"));
    /// ```
    pub fn properties(
        self,
        pairs: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Result<Self> {
        let bare = |name: &str| name.trim().trim_start_matches("zookeeper.").to_owned();
        let values: HashMap<_, _> =
            pairs.into_iter().map(|(name, value)| (bare(name.as_ref()), value.as_ref().to_owned())).collect();
        self.configure(Properties(&|name| values.get(name).cloned())).map_err(|error| Error::Config(error.0))
    }

    fn configure(mut self, properties: Properties) -> Result<Self, SetupError> {
        if properties.flag("client.secure", false)? {
            self.tls = Some(Tls::load(TlsSettings::parse(Role::Client, properties)?)?);
        }
        self.sasl = ClientLogin::load(properties)?.or(self.sasl);
        if let Some(millis) = number(properties, "request.timeout")? {
            self.request_timeout = (millis > 0).then(|| Duration::from_millis(millis.into()));
        }
        if let Some(bytes) = number(properties, "jute.maxbuffer")? {
            self = self.request_bytes_max(bytes as usize);
        }
        Ok(self)
    }
}

/// Decimal, or hexadecimal as `jute.maxbuffer` is often written.
fn number(properties: Properties, name: &str) -> Result<Option<u32>, SetupError> {
    let Some(text) = properties.text(name) else { return Ok(None) };
    let number = match text.to_ascii_lowercase().strip_prefix("0x") {
        Some(digits) => u32::from_str_radix(digits, 16),
        None => text.parse(),
    };
    number.map(Some).map_err(|_| SetupError(format!("{name} is {text:?}; it must be a whole number")))
}
