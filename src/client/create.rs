//! What a new node is made of.

use std::time::Duration;

use super::chroot::Chroot;
use super::{Acl, ErrorCode, Result};
use crate::protocol::{Create, CreateMode, EncodedAcl, OpCode, Request};

/// A node's data, made from a reference to any bytes or text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Data<'a>(pub Option<&'a [u8]>);

impl Data<'_> {
    /// Java's `null`, which ZooKeeper tells from empty data.
    pub const NULL: Self = Self(None);
}

impl<'a, T: AsRef<[u8]> + ?Sized> From<&'a T> for Data<'a> {
    fn from(bytes: &'a T) -> Self {
        Self(Some(bytes.as_ref()))
    }
}

/// How long a new node lives, whether it is numbered, and who may use it: by default, anyone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CreateOptions {
    lifetime: Lifetime,
    sequential: bool,
    encoded_acl: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Lifetime {
    Persistent,
    Ephemeral,
    Container,
    Ttl(Duration),
}

impl CreateOptions {
    /// A node that stays until it is deleted.
    pub const PERSISTENT: Self =
        Self { lifetime: Lifetime::Persistent, sequential: false, encoded_acl: None };
    /// A node that goes when its session ends.
    pub const EPHEMERAL: Self = Self { lifetime: Lifetime::Ephemeral, sequential: false, encoded_acl: None };
    /// A node that goes some time after its last child does. It cannot be sequential.
    pub const CONTAINER: Self = Self { lifetime: Lifetime::Container, sequential: false, encoded_acl: None };

    /// A node that goes once it has no children and has not been set for `ttl`.
    /// The server needs `extendedTypesEnabled=true`.
    pub fn ttl(ttl: Duration) -> Self {
        Self { lifetime: Lifetime::Ttl(ttl), ..Self::PERSISTENT }
    }

    /// Has the server add a rising ten-digit number to the name.
    #[must_use]
    pub fn sequential(self) -> Self {
        Self { sequential: true, ..self }
    }

    /// Gives the node this access control list.
    #[must_use]
    pub fn acl(self, acl: &[Acl]) -> Self {
        Self { encoded_acl: Some(Acl::encode_list(acl)), ..self }
    }

    pub(super) fn request<'a>(
        &'a self,
        chroot: &Chroot,
        path: &'a str,
        data: Data<'a>,
    ) -> Result<Request<'a>> {
        let (opcode, mode) = match (self.lifetime, self.sequential) {
            (Lifetime::Persistent, false) => (OpCode::Create2, CreateMode::Persistent),
            (Lifetime::Persistent, true) => (OpCode::Create2, CreateMode::PersistentSequential),
            (Lifetime::Ephemeral, false) => (OpCode::Create2, CreateMode::Ephemeral),
            (Lifetime::Ephemeral, true) => (OpCode::Create2, CreateMode::EphemeralSequential),
            (Lifetime::Ttl(_), false) => (OpCode::CreateTtl, CreateMode::Ttl),
            (Lifetime::Ttl(_), true) => (OpCode::CreateTtl, CreateMode::TtlSequential),
            (Lifetime::Container, false) => (OpCode::CreateContainer, CreateMode::Container),
            (Lifetime::Container, true) => return Err(ErrorCode::BadArguments.into()),
        };
        Ok(Request::Create(Create {
            opcode,
            path: if self.sequential { chroot.resolve_prefix(path)? } else { chroot.resolve(path)? },
            data: data.0,
            acl: self.encoded_acl.as_deref().map_or(EncodedAcl::OPEN, EncodedAcl),
            flags: mode as i32,
            ttl_ms: match self.lifetime {
                Lifetime::Ttl(ttl) => ttl.as_millis().try_into().unwrap_or(i64::MAX),
                _ => -1,
            },
        }))
    }
}
