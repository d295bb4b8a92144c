//! Checks an ACL against identities, and checks a new ACL before it is stored.

use std::borrow::Cow;
use std::collections::HashSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::identities::same_secret;
use super::{Identities, Scheme};
use crate::net::{sasl, tls};
use crate::protocol::{Acl, EncodedAcl, ErrorCode, OpCode, Permissions, Reader, Request};
use crate::server::config::security::Security;
use crate::tree::AclList;

/// An `auth` entry grows with each identity held, so a small request could ask for a huge list.
pub const EXPANDED_BYTES_MAX: usize = 4 << 20;

/// Whether the ACL grants any one of the `wanted` permissions.
#[inline]
pub fn permits(security: &Security, acl: &AclList, wanted: Permissions, who: &Identities) -> bool {
    acl.is_open()
        || security.skip_acl
        || who.is_super
        || acl.entries().iter().any(|entry| entry.permissions.intersects(wanted) && names(entry, who))
}

fn names(entry: &Acl, who: &Identities) -> bool {
    if entry.scheme == "ip" {
        return network(&entry.id).is_some_and(|network| network.contains(&who.ip));
    }
    let matches = |scheme, id| same_secret(id, &entry.id) || (scheme, id) == (Scheme::Sasl, "super");
    entry.is_for_anyone()
        || who.proved().any(|(scheme, id)| scheme.name() == entry.scheme && matches(scheme, id))
}

/// The encoded list to store for the one that a client asked for.
pub fn normalise<'a>(
    security: &Security,
    asked: EncodedAcl<'a>,
    who: &Identities,
) -> Result<Cow<'a, [u8]>, ErrorCode> {
    if asked == EncodedAcl::OPEN {
        return Ok(asked.0.into());
    }
    let entries = asked.entries();
    let mut seen = HashSet::new();
    let mut stored = Vec::new();
    let mut expanded_bytes = 0;
    for entry in entries.iter().filter(|&entry| seen.insert(entry)) {
        let before = stored.len();
        if entry.scheme == "auth" {
            stored.extend(who.proved().map(|(scheme, id)| Acl::new(entry.permissions, scheme.name(), id)));
            expanded_bytes += stored[before..].iter().map(|entry| entry.id.len()).sum::<usize>();
        } else if is_valid(security, entry) {
            stored.push(entry.clone());
        }
        if stored.len() == before || expanded_bytes > EXPANDED_BYTES_MAX {
            return Err(ErrorCode::InvalidAcl);
        }
    }
    if stored.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(Acl::encode_list(&stored).into()) }
}

/// How many bytes the `auth` entries of a write can add to it, at most.
#[inline]
pub fn expansion_bound(opcode: OpCode, body: &[u8], who: &Identities) -> usize {
    /// Its permissions, `auth` and an empty id.
    const AUTH_ENTRY_BYTES: usize = 16;
    let has_acls = opcode.is_create() || matches!(opcode, OpCode::SetAcl | OpCode::Multi);
    if !has_acls || who.proved().next().is_none() {
        return 0;
    }
    let Ok(request) = Request::decode(opcode, &mut Reader::new(body)) else { return 0 };
    let acls = request.parts().iter().filter_map(Request::acl).filter(|&acl| acl != EncodedAcl::OPEN);
    let entries: usize = acls.map(|acl| acl.0.len() / AUTH_ENTRY_BYTES).sum();
    entries.saturating_mul(who.held_bytes()).min(EXPANDED_BYTES_MAX)
}

fn is_valid(security: &Security, entry: &Acl) -> bool {
    match entry.scheme.as_str() {
        "world" => entry.is_for_anyone(),
        "digest" => security.digest_enabled && entry.id.trim_end_matches(':').split(':').count() == 2,
        "ip" => network(&entry.id).is_some(),
        "sasl" => security.sasl_enabled && sasl::is_valid_name(&entry.id),
        "x509" => security.x509_enabled && tls::is_valid_name(&entry.id),
        _ => false,
    }
}

fn network(id: &str) -> Option<IpNet> {
    id.parse().ok().or_else(|| id.parse::<IpAddr>().ok().map(IpNet::from))
}
