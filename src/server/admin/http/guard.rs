//! Who may ask what: keeps other sites' pages out, and decides who is an operator.
//!
//! Invariant: only an `Authorization` header gives an operator's rights. No browser sends one of these schemes
//! unasked, whereas it does lend its address and its certificate to any page.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::{Refusal, Request, Status};
use crate::protocol::Permissions;
use crate::server::admin::facts::{Inspector, host_name};
use crate::server::auth::{self, Identities};
use crate::server::config::Config;
use crate::server::shared::Shared;
use crate::tree::{AclList, NodeId};

/// Nobody can register a name under these.
const PRIVATE_ENDINGS: [&str; 5] = [".localhost", ".local", ".internal", ".svc", ".home.arpa"];
const ALL_PERMISSIONS: [Permissions; 5] =
    [Permissions::READ, Permissions::WRITE, Permissions::CREATE, Permissions::DELETE, Permissions::ADMIN];

/// Refuses what a browser asks on behalf of another site's page.
pub fn check_origin(request: &Request) -> Result<(), Refusal> {
    let is_followed_link = request.path == "/" && request.header("Sec-Fetch-Dest") == Some("document");
    let is_foreign_site =
        request.header("Sec-Fetch-Site").is_some_and(|it| !matches!(it, "none" | "same-origin"));
    let is_own =
        |origin: &str| origin.split_once("://").is_some_and(|(_, it)| Some(it) == request.header("Host"));
    if (is_foreign_site && !is_followed_link)
        || request.header("Origin").is_some_and(|origin| !is_own(origin))
    {
        return Err(Status::FORBIDDEN.because("requests from another site's page are refused"));
    }
    Ok(())
}

/// Refuses a name that a stranger may have pointed at this address, to make their page's origin ours.
pub fn check_host(inspector: &Inspector, request: &Request) -> Result<(), Refusal> {
    let Some(authority) = request.header("Host") else { return Ok(()) };
    let host =
        authority.rsplit_once(':').filter(|_| !authority.ends_with(']')).map_or(authority, |(host, _)| host);
    let host = host.trim_matches(['[', ']']).to_ascii_lowercase();
    let (admin, members) =
        (&inspector.shared.config.admin, inspector.members().into_values().map(|it| it.host));
    let mut known = members.chain(admin.allowed_hosts.clone()).chain([admin.address().host, host_name()]);
    let name = host.trim_end_matches('.');
    if host.parse::<IpAddr>().is_ok()
        || !host.contains('.')
        || PRIVATE_ENDINGS.iter().any(|ending| name.ends_with(ending))
        || known.any(|it| it == "*" || it.trim_end_matches('.').eq_ignore_ascii_case(name))
    {
        return Ok(());
    }
    Err(Status::FORBIDDEN
        .because(format_args!("this server does not go by {host:?}; add it to admin.allowedHosts")))
}

/// Whether it may come from a browser, which always sends these headers.
pub fn may_be_browser(request: &Request) -> bool {
    request.header("Accept-Language").is_some()
        || request.header("User-Agent").is_none_or(|it| it.contains("Mozilla"))
}

pub struct Caller {
    pub identities: Identities,
    has_credentials: bool,
}

impl Caller {
    /// The header is ZooKeeper's: `digest user:password`, `ip` or `x509`.
    pub fn of(config: &Config, request: &Request) -> Result<Self, Refusal> {
        let (security, header) = (&config.security, request.header("Authorization"));
        let mut identities =
            Identities::with_certificate(security, request.peer.ip(), request.certificate_subject.clone());
        // What a proxy in front has asked for is no concern of this server's.
        let header = header
            .filter(|it| !["Basic ", "Bearer ", "Negotiate "].iter().any(|other| it.starts_with(other)));
        if let Some(header) = header {
            let (scheme, credentials) = header.split_once(' ').unwrap_or((header, ""));
            if identities.authenticate(security, scheme, credentials.as_bytes()).is_err() {
                return Err(
                    Status::UNAUTHORIZED.because("the scheme of the Authorization header is not on offer")
                );
            }
        }
        Ok(Self { identities, has_credentials: header.is_some() })
    }

    pub fn may(&self, config: &Config, wanted: Permissions, acl: &AclList) -> bool {
        auth::permits(&config.security, acl, wanted, &self.identities)
    }

    /// The super user, or one with every permission on a root that not just anyone may administer.
    pub fn require_operator(&self, shared: &Shared) -> Result<(), Refusal> {
        if !self.has_credentials {
            return Err(
                Status::UNAUTHORIZED.because("this takes the header `Authorization: digest USER:PASSWORD`")
            );
        }
        let (config, tree) = (&shared.config, shared.tree.read());
        let acl = tree.acl(tree.node(NodeId::ROOT));
        let strangers =
            [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()].map(Identities::new);
        let is_open = strangers.iter().any(|it| auth::permits(&config.security, acl, Permissions::ADMIN, it));
        let holds_root = !is_open && ALL_PERMISSIONS.into_iter().all(|wanted| self.may(config, wanted, acl));
        if self.identities.is_super || (holds_root && self.identities.may_be_served(&config.security)) {
            return Ok(());
        }
        Err(Status::FORBIDDEN
            .because("this takes the super user, or every permission on a / that is not open to all"))
    }

    /// The admin server is no way round a client port that demands a login or a certificate, or is out of reach.
    pub fn require_reader(&self, inspector: &Inspector, request: &Request) -> Result<(), Refusal> {
        let could_connect = inspector.client_address.is_some_and(|it| reaches(request.local_ip, it.ip()))
            && self.identities.may_be_served(&inspector.shared.config.security);
        if could_connect { Ok(()) } else { self.require_operator(&inspector.shared) }
    }
}

/// Whether a caller who came in at one of this machine's addresses can also reach a listener at another.
fn reaches(came_in_at: IpAddr, listener: IpAddr) -> bool {
    let came_in_at = came_in_at.to_canonical();
    came_in_at.is_loopback() || listener.is_unspecified() || listener.to_canonical() == came_in_at
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_client_port_on_one_address_is_out_of_reach_from_the_others() {
        let reaches =
            |at: &str, listener: &str| super::reaches(at.parse().unwrap(), listener.parse().unwrap());
        assert!(!reaches("192.0.2.1", "127.0.0.1") && !reaches("192.0.2.1", "192.0.2.2"));
        assert!(reaches("::ffff:192.0.2.1", "192.0.2.1") && reaches("192.0.2.1", "::"));
        assert!(reaches("127.0.0.1", "192.0.2.1"));
    }
}
