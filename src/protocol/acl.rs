//! Access control lists.

use std::fmt::{self, Write};
use std::ops::BitOr;

use base64::prelude::{BASE64_STANDARD, Engine};
use sha1::{Digest, Sha1};

use super::{Malformed, Put, Reader};

/// A set of permissions; combine them with `|`. It displays as in `cdrwa`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Permissions(pub i32);

impl Permissions {
    /// Read the node's data and list its children.
    pub const READ: Self = Self(1);
    /// Set the node's data.
    pub const WRITE: Self = Self(2);
    /// Create children.
    pub const CREATE: Self = Self(4);
    /// Delete children.
    pub const DELETE: Self = Self(8);
    /// Set the node's ACL.
    pub const ADMIN: Self = Self(16);
    /// All five.
    pub const ALL: Self = Self(31);

    pub(crate) const LETTERS: [(char, Self); 5] =
        [('c', Self::CREATE), ('d', Self::DELETE), ('r', Self::READ), ('w', Self::WRITE), ('a', Self::ADMIN)];

    /// Whether the two sets have a permission in common.
    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl BitOr for Permissions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl fmt::Display for Permissions {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut held = Self::LETTERS.iter().filter(|(_, permission)| self.intersects(*permission));
        held.try_for_each(|(letter, _)| out.write_char(*letter))
    }
}

/// One entry of a node's access control list: who may do what.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acl {
    /// What is allowed.
    pub permissions: Permissions,
    /// How `id` is to be read: `world`, `auth`, `digest`, `ip`, `sasl` or `x509`.
    pub scheme: String,
    /// Who is allowed.
    pub id: String,
}

impl Acl {
    /// Grants `permissions` to `scheme:id`.
    pub fn new(permissions: Permissions, scheme: impl Into<String>, id: impl Into<String>) -> Self {
        Self { permissions, scheme: scheme.into(), id: id.into() }
    }

    /// Grants `permissions` to everyone.
    pub fn anyone(permissions: Permissions) -> Self {
        Self::new(permissions, "world", "anyone")
    }

    pub(crate) fn is_for_anyone(&self) -> bool {
        self.scheme == "world" && self.id == "anyone"
    }

    pub(crate) fn encode_list(list: &[Self]) -> Vec<u8> {
        let mut out = Vec::new();
        out.put_list(list, |out, entry| {
            out.put_i32(entry.permissions.0);
            out.put_text(&entry.scheme);
            out.put_text(&entry.id);
        });
        out
    }
}

/// A list of [`Acl`] left in its wire form, because most lists are only copied or compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EncodedAcl<'a>(pub &'a [u8]);

impl<'a> EncodedAcl<'a> {
    /// Everything to everyone.
    pub const OPEN: Self = Self(b"\0\0\0\x01\0\0\0\x1f\0\0\0\x05world\0\0\0\x06anyone");
    const NULL: Self = Self(&[0xff; 4]);

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let start = reader.rest();
        for _ in 0..reader.i32()? {
            reader.i32()?;
            reader.nullable_bytes()?;
            reader.nullable_bytes()?;
        }
        Ok(Self(&start[..start.len() - reader.rest().len()]))
    }

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// The entries. A null list, scheme or id reads as an empty one.
    pub fn entries(self) -> Vec<Acl> {
        let entry = |reader: &mut Reader| {
            let permissions = Permissions(reader.i32()?);
            let scheme = reader.nullable_text()?.unwrap_or_default();
            Ok(Acl::new(permissions, scheme, reader.nullable_text()?.unwrap_or_default()))
        };
        Reader::new(self.0).list(entry).unwrap_or_default()
    }
}

/// The id that the `digest` scheme gives to the credentials `user:password`.
pub fn digest_id(credentials: &[u8]) -> String {
    let text = String::from_utf8_lossy(credentials);
    let user = text.split(':').next().unwrap_or_default();
    format!("{user}:{}", BASE64_STANDARD.encode(Sha1::digest(text.as_bytes())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn digest_ids_are_zookeepers() {
        assert_eq!(digest_id(b"u:p"), "u:Jq7wMyA/w2Vd5WIDAKdu4OIIFEQ=");
    }

    #[test]
    fn the_open_list_is_everything_to_anyone() {
        assert_eq!(Acl::encode_list(&[Acl::anyone(Permissions::ALL)]), EncodedAcl::OPEN.0);
        assert_eq!(EncodedAcl::OPEN.entries()[0].permissions.to_string(), "cdrwa");
    }
}
