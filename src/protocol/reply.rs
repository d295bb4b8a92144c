//! The headers of replies, and watch notifications.

use std::borrow::Cow;

use super::{ErrorCode, Malformed, OpCode, Put, Reader, wire_enum, xid};

/// Starts every reply. A body follows only if `error` is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: i32,
    pub zxid: i64,
    pub error: i32,
}

impl ReplyHeader {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(self.xid);
        out.put_i64(self.zxid);
        out.put_i32(self.error);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { xid: reader.i32()?, zxid: reader.i64()?, error: reader.i32()? })
    }
}

/// Precedes each part of a multi, in requests and replies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiHeader {
    pub opcode: i32,
    pub done: bool,
    pub error: i32,
}

impl MultiHeader {
    pub const END: Self = Self { opcode: -1, done: true, error: -1 };
    /// The opcode of a part whose body is an error code.
    pub const FAILED: i32 = -1;

    pub fn result(opcode: OpCode) -> Self {
        Self { opcode: opcode as i32, done: false, error: 0 }
    }

    /// Writes a whole failed part. `None` marks one that was valid but was not carried out.
    pub fn encode_failure(code: Option<ErrorCode>, out: &mut Vec<u8>) {
        let error = code.map_or(0, |code| code as i32);
        Self { opcode: Self::FAILED, done: false, error }.encode(out);
        out.put_i32(error);
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(self.opcode);
        out.put_bool(self.done);
        out.put_i32(self.error);
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { opcode: reader.i32()?, done: reader.bool()?, error: reader.i32()? })
    }
}

wire_enum! {
    /// What happened to a watched node.
    pub enum EventType {
        /// The node was created.
        NodeCreated = 1,
        /// The node was deleted.
        NodeDeleted = 2,
        /// The node's data was set.
        NodeDataChanged = 3,
        /// A child was created or deleted.
        NodeChildrenChanged = 4,
    }
}

/// The body of a reply whose xid is [`xid::NOTIFICATION`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification<'a> {
    pub kind: EventType,
    pub path: Cow<'a, str>,
}

impl<'a> Notification<'a> {
    const STATE_CONNECTED: i32 = 3;

    /// Writes the reply header too.
    pub fn encode(&self, zxid: i64, out: &mut Vec<u8>) {
        ReplyHeader { xid: xid::NOTIFICATION, zxid, error: 0 }.encode(out);
        out.put_i32(self.kind as i32);
        out.put_i32(Self::STATE_CONNECTED);
        out.put_text(&self.path);
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = EventType::from_wire(reader.i32()?).ok_or(Malformed)?;
        reader.i32()?;
        Ok(Self { kind, path: reader.text()? })
    }
}
