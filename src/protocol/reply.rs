//! The headers of replies.

use super::{ErrorCode, Malformed, OpCode, Put, Reader};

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
