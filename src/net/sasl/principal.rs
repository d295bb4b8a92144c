//! Kerberos-style names, `service/host@REALM`, and how they become the ids of the sasl ACL scheme.

use crate::net::properties::{Properties, SetupError};

/// Whether `name` is a valid sasl ACL id.
pub fn is_valid_name(name: &str) -> bool {
    !name.contains('@') || split(name).is_some()
}

/// The service or user, the host and the realm.
fn split(name: &str) -> Option<(&str, Option<&str>, &str)> {
    let (local, realm) = name.split_once('@')?;
    let (service, host) =
        local.split_once('/').map_or((local, None), |(service, host)| (service, Some(host)));
    (!realm.contains(['/', '@']) && !host.is_some_and(|host| host.contains('/')))
        .then_some((service, host, realm))
}

#[derive(Debug)]
pub struct Shortening {
    remove_host: bool,
    remove_realm: bool,
    default_realm: Option<String>,
}

impl Shortening {
    pub fn parse(properties: Properties<'_>, default_realm: Option<String>) -> Result<Self, SetupError> {
        if properties.text("security.auth_to_local").is_some_and(|rules| rules != "DEFAULT") {
            return Err(SetupError(
                "security.auth_to_local has rules other than DEFAULT, which Rookery does not apply; use \
                 kerberos.removeHostFromPrincipal and kerberos.removeRealmFromPrincipal, or full principals in ACLs"
                    .to_owned(),
            ));
        }
        Ok(Self {
            remove_host: properties.flag("kerberos.removeHostFromPrincipal", false)?,
            remove_realm: properties.flag("kerberos.removeRealmFromPrincipal", false)?,
            default_realm,
        })
    }

    /// A principal of another realm keeps its full name, or it could pass for a local one.
    pub fn apply(&self, name: &str) -> String {
        let local = split(name).filter(|(_, _, realm)| Some(*realm) == self.default_realm.as_deref());
        let Some((service, host, realm)) = local else { return name.to_owned() };
        let mut short = service.to_owned();
        if let Some(host) = host.filter(|_| !self.remove_host) {
            short.extend(["/", host]);
        }
        if !self.remove_realm {
            short.extend(["@", realm]);
        }
        short
    }
}
