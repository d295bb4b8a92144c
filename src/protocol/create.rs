//! The body of a create, and the kinds of node that it can ask for.

use std::borrow::Cow;

use super::{EncodedAcl, Malformed, OpCode, Put, Reader, wire_enum};

wire_enum! {
    /// The `flags` of a create.
    pub enum CreateMode {
        Persistent = 0,
        Ephemeral = 1,
        PersistentSequential = 2,
        EphemeralSequential = 3,
        Container = 4,
        Ttl = 5,
        TtlSequential = 6,
    }
}

impl CreateMode {
    pub fn is_sequential(self) -> bool {
        matches!(self, Self::PersistentSequential | Self::EphemeralSequential | Self::TtlSequential)
    }

    pub fn is_ephemeral(self) -> bool {
        matches!(self, Self::Ephemeral | Self::EphemeralSequential)
    }

    pub fn has_ttl(self) -> bool {
        matches!(self, Self::Ttl | Self::TtlSequential)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Create<'a> {
    /// One of the four create opcodes. All but `Create` ask for a `Stat` in the reply.
    pub opcode: OpCode,
    pub path: Cow<'a, str>,
    pub data: Option<&'a [u8]>,
    pub acl: EncodedAcl<'a>,
    /// A [`CreateMode`], unchecked: a bad one has its own error code.
    pub flags: i32,
    /// On the wire only with `CreateTtl`; -1 otherwise.
    pub ttl_ms: i64,
}

impl<'a> Create<'a> {
    pub fn mode(&self) -> Option<CreateMode> {
        CreateMode::from_wire(self.flags)
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        out.put_text(&self.path);
        out.put_nullable_bytes(self.data);
        out.put_raw(self.acl.0);
        out.put_i32(self.flags);
        if self.opcode == OpCode::CreateTtl {
            out.put_i64(self.ttl_ms);
        }
    }

    pub(super) fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            opcode,
            path: body.text()?,
            data: body.nullable_bytes()?,
            acl: EncodedAcl::decode(body)?,
            flags: body.i32()?,
            ttl_ms: if opcode == OpCode::CreateTtl { body.i64()? } else { -1 },
        })
    }
}
