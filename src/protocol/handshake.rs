//! The first message in each direction, which opens or resumes a session.

use super::{Malformed, Put, Reader};

pub const PASSWORD_BYTES: usize = 16;
pub type Password = [u8; PASSWORD_BYTES];

const PROTOCOL_VERSION: i32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    pub last_zxid_seen: i64,
    pub timeout_ms: i32,
    /// 0 asks for a new session.
    pub session: i64,
    pub password: &'a [u8],
    /// Older clients leave this byte out, and then expect none in the reply.
    pub read_only: Option<bool>,
}

impl<'a> ConnectRequest<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(PROTOCOL_VERSION);
        out.put_i64(self.last_zxid_seen);
        out.put_i32(self.timeout_ms);
        out.put_i64(self.session);
        out.put_bytes(self.password);
        out.extend(self.read_only.map(u8::from));
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        reader.i32()?;
        Ok(Self {
            last_zxid_seen: reader.i64()?,
            timeout_ms: reader.i32()?,
            session: reader.i64()?,
            password: reader.nullable_bytes()?.unwrap_or_default(),
            read_only: reader.bool().ok(),
        })
    }
}

/// A timeout and session of 0 mean that the session has expired, or the password was wrong.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct ConnectReply {
    pub timeout_ms: i32,
    pub session: i64,
    pub password: Password,
    /// Whether the server is in read-only mode.
    pub read_only: Option<bool>,
}

impl ConnectReply {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_i32(PROTOCOL_VERSION);
        out.put_i32(self.timeout_ms);
        out.put_i64(self.session);
        out.put_bytes(&self.password);
        out.extend(self.read_only.map(u8::from));
    }

    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        reader.i32()?;
        Ok(Self {
            timeout_ms: reader.i32()?,
            session: reader.i64()?,
            password: reader.bytes()?.try_into().or(Err(Malformed))?,
            read_only: reader.bool().ok(),
        })
    }
}
