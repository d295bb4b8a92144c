//! The identities that a connection has proved.

use std::net::IpAddr;

use subtle::ConstantTimeEq;

use crate::protocol::{ErrorCode, Malformed, Put, Reader, digest_id};
use crate::server::config::security::Security;

/// Identities travel to the leader with each batch of writes, so they must stay small.
const IDENTITY_BYTES_MAX: usize = 64 << 10;

/// The schemes whose identities take proof. These are the ones that an `auth` ACL expands to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Digest,
    Sasl,
    X509,
}

impl Scheme {
    const ALL: [Self; 3] = [Self::Digest, Self::Sasl, Self::X509];

    pub fn name(self) -> &'static str {
        match self {
            Self::Digest => "digest",
            Self::Sasl => "sasl",
            Self::X509 => "x509",
        }
    }
}

/// Not `Debug`: a digest id is as good as a password hash.
#[derive(Clone)]
pub struct Identities {
    pub ip: IpAddr,
    pub is_super: bool,
    proved: Vec<(Scheme, String)>,
}

impl Identities {
    pub fn new(ip: IpAddr) -> Self {
        Self { ip: ip.to_canonical(), is_super: false, proved: Vec::new() }
    }

    /// With the subject of a verified client certificate, if there was one.
    pub fn with_certificate(security: &Security, ip: IpAddr, subject: Option<String>) -> Self {
        let mut identities = Self::new(ip);
        if let Some(subject) = subject {
            // A subject too long to hold gives no identity.
            identities.add(security, Scheme::X509, subject).ok();
        }
        identities
    }

    pub fn proved(&self) -> impl Iterator<Item = (Scheme, &str)> {
        self.proved.iter().map(|(scheme, id)| (*scheme, id.as_str()))
    }

    /// The memory that a copy takes, roughly.
    pub fn held_bytes(&self) -> usize {
        self.proved.iter().map(|held| size_of_val(held) + held.1.len()).sum()
    }

    /// Carries out an `auth` request.
    pub fn authenticate(
        &mut self,
        security: &Security,
        scheme: &str,
        credentials: &[u8],
    ) -> Result<(), ErrorCode> {
        match scheme {
            "ip" => Ok(()),
            "digest" if security.digest_enabled => self.add(security, Scheme::Digest, digest_id(credentials)),
            // The TLS handshake has done all that there is to do.
            "x509" if self.holds(scheme) => Ok(()),
            _ => Err(ErrorCode::AuthFailed),
        }
    }

    /// Whether it has an identity in one of the required schemes, if there are any.
    #[inline]
    pub fn may_be_served(&self, security: &Security) -> bool {
        security.required_schemes.is_empty()
            || security.required_schemes.iter().any(|scheme| self.holds(scheme))
    }

    fn holds(&self, scheme: &str) -> bool {
        scheme == "ip" || self.proved().any(|(held, _)| held.name() == scheme)
    }

    /// Adds an identity that has been proved.
    pub fn add(&mut self, security: &Security, scheme: Scheme, id: String) -> Result<(), ErrorCode> {
        if self.proved().any(|held| held == (scheme, &id)) {
            return Ok(());
        }
        if self.proved().map(|(_, held)| held.len()).sum::<usize>() + id.len() > IDENTITY_BYTES_MAX {
            return Err(ErrorCode::AuthFailed);
        }
        let super_users = match scheme {
            Scheme::Digest => security.super_digest.as_slice(),
            Scheme::Sasl => &security.sasl_super_users,
            Scheme::X509 => security.x509_super_user.as_slice(),
        };
        self.is_super |= super_users.iter().any(|user| same_secret(user, &id));
        self.proved.push((scheme, id));
        Ok(())
    }

    /// Each identity's scheme and user name, as `whoAmI` gives them.
    pub fn users(&self) -> Vec<(&'static str, String)> {
        let proved = self.proved().map(|(scheme, id)| match scheme {
            Scheme::Digest => (scheme.name(), id.split(':').next().unwrap_or_default().to_owned()),
            Scheme::Sasl | Scheme::X509 => (scheme.name(), id.to_owned()),
        });
        let as_super = self.is_super.then(|| ("super", String::new()));
        proved.chain(as_super).chain([("ip", self.ip.to_string())]).collect()
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match self.ip {
            IpAddr::V4(ip) => out.put_raw(&ip.to_ipv6_mapped().octets()),
            IpAddr::V6(ip) => out.put_raw(&ip.octets()),
        }
        out.put_bool(self.is_super);
        out.put_list(&self.proved, |out, (scheme, id)| {
            out.put_u8(*scheme as u8);
            out.put_text(id);
        });
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        let (ip, is_super) = (IpAddr::from(reader.array::<16>()?).to_canonical(), reader.bool()?);
        let proved = reader.list(|reader| {
            Ok((*Scheme::ALL.get(usize::from(reader.u8()?)).ok_or(Malformed)?, reader.str()?.to_owned()))
        })?;
        Ok(Self { ip, is_super, proved })
    }
}

pub(super) fn same_secret(one: &str, other: &str) -> bool {
    one.as_bytes().ct_eq(other.as_bytes()).into()
}
