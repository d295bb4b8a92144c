//! Transactions: the outcomes that the log holds, in place of the requests that led to them.

use super::NodeKind;
use crate::protocol::{EncodedAcl, ErrorCode, Malformed, Password, Put, Reader};

/// One step on one node. Paths are final and ACLs are expanded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    Create {
        path: &'a str,
        data: Option<&'a [u8]>,
        acl: EncodedAcl<'a>,
        kind: NodeKind,
        /// Whether the client's reply carries a `Stat`.
        wants_stat: bool,
    },
    Delete {
        path: &'a str,
    },
    SetData {
        path: &'a str,
        data: Option<&'a [u8]>,
    },
    SetAcl {
        path: &'a str,
        acl: EncodedAcl<'a>,
    },
    /// A version check that held. It keeps its place among a multi's results.
    Check,
}

/// The encoded parts of a multi.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Changes<'a>(pub &'a [u8]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Txn<'a> {
    Change(Change<'a>),
    Multi(Changes<'a>),
    /// A write that Prep refused. Its answer rests on the changes before it, so it waits for them.
    Refused(ErrorCode),
    MultiRefused {
        parts: u32,
        failed_part: u32,
        code: ErrorCode,
    },
    Sync {
        path: &'a str,
    },
    OpenSession {
        timeout_ms: i32,
        password: Password,
    },
    /// The record's connection becomes the session's owner.
    ResumeSession {
        timeout_ms: i32,
    },
    /// Deletes the session's ephemerals too, however many.
    CloseSession,
    /// The new text of `/zookeeper/config`.
    Reconfig {
        config: &'a str,
    },
}

// Stored in logs: never renumber.
const CREATE: u8 = 1;
const DELETE: u8 = 2;
const SET_DATA: u8 = 3;
const SET_ACL: u8 = 4;
const CHECK: u8 = 5;
const MULTI: u8 = 6;
const REFUSED: u8 = 7;
const MULTI_REFUSED: u8 = 8;
const SYNC: u8 = 9;
const OPEN_SESSION: u8 = 10;
const RESUME_SESSION: u8 = 11;
const CLOSE_SESSION: u8 = 12;
const RECONFIG: u8 = 13;

impl<'a> Change<'a> {
    pub fn path(&self) -> Option<&'a str> {
        match *self {
            Self::Create { path, .. }
            | Self::Delete { path }
            | Self::SetData { path, .. }
            | Self::SetAcl { path, .. } => Some(path),
            Self::Check => None,
        }
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Create { path, data, acl, kind, wants_stat } => {
                out.put_u8(CREATE);
                out.put_text(path);
                out.put_nullable_bytes(data);
                out.put_nullable_bytes((acl != EncodedAcl::OPEN).then_some(acl.0));
                kind.encode(out);
                out.put_bool(wants_stat);
            }
            Self::Delete { path } => {
                out.put_u8(DELETE);
                out.put_text(path);
            }
            Self::SetData { path, data } => {
                out.put_u8(SET_DATA);
                out.put_text(path);
                out.put_nullable_bytes(data);
            }
            Self::SetAcl { path, acl } => {
                out.put_u8(SET_ACL);
                out.put_text(path);
                out.put_bytes(acl.0);
            }
            Self::Check => out.put_u8(CHECK),
        }
    }

    #[inline]
    fn decode(tag: u8, reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match tag {
            CREATE => Self::Create {
                path: reader.str()?,
                data: reader.nullable_bytes()?,
                acl: reader.nullable_bytes()?.map_or(EncodedAcl::OPEN, EncodedAcl),
                kind: NodeKind::decode(reader)?,
                wants_stat: reader.bool()?,
            },
            DELETE => Self::Delete { path: reader.str()? },
            SET_DATA => Self::SetData { path: reader.str()?, data: reader.nullable_bytes()? },
            SET_ACL => Self::SetAcl { path: reader.str()?, acl: EncodedAcl(reader.bytes()?) },
            CHECK => Self::Check,
            _ => return Err(Malformed),
        })
    }
}

impl<'a> Changes<'a> {
    pub fn iter(self) -> impl Iterator<Item = Result<Change<'a>, Malformed>> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || reader.u8().ok().map(|tag| Change::decode(tag, &mut reader)))
    }
}

impl<'a> Txn<'a> {
    /// Adds the path of each change, in order. A check has the empty one.
    pub fn add_paths(&self, paths: &mut Vec<&'a [u8]>) {
        let path_of = |change: Change<'a>| change.path().unwrap_or_default().as_bytes();
        match *self {
            Self::Change(change) => paths.push(path_of(change)),
            Self::Multi(changes) => paths.extend(changes.iter().map_while(Result::ok).map(path_of)),
            _ => {}
        }
    }

    pub(super) fn encode(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Change(change) => change.encode(out),
            Self::Multi(changes) => {
                out.put_u8(MULTI);
                out.put_bytes(changes.0);
            }
            Self::Refused(code) => {
                out.put_u8(REFUSED);
                out.put_i32(code as i32);
            }
            Self::MultiRefused { parts, failed_part, code } => {
                out.put_u8(MULTI_REFUSED);
                out.put_u32(parts);
                out.put_u32(failed_part);
                out.put_i32(code as i32);
            }
            Self::Sync { path } => {
                out.put_u8(SYNC);
                out.put_text(path);
            }
            Self::OpenSession { timeout_ms, password } => {
                out.put_u8(OPEN_SESSION);
                out.put_i32(timeout_ms);
                out.put_raw(&password);
            }
            Self::ResumeSession { timeout_ms } => {
                out.put_u8(RESUME_SESSION);
                out.put_i32(timeout_ms);
            }
            Self::CloseSession => out.put_u8(CLOSE_SESSION),
            Self::Reconfig { config } => {
                out.put_u8(RECONFIG);
                out.put_text(config);
            }
        }
    }

    pub(super) fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let code = |reader: &mut Reader| ErrorCode::from_wire(reader.i32()?).ok_or(Malformed);
        Ok(match reader.u8()? {
            MULTI => Self::Multi(Changes(reader.bytes()?)),
            REFUSED => Self::Refused(code(reader)?),
            MULTI_REFUSED => {
                Self::MultiRefused { parts: reader.u32()?, failed_part: reader.u32()?, code: code(reader)? }
            }
            SYNC => Self::Sync { path: reader.str()? },
            OPEN_SESSION => Self::OpenSession { timeout_ms: reader.i32()?, password: reader.array()? },
            RESUME_SESSION => Self::ResumeSession { timeout_ms: reader.i32()? },
            CLOSE_SESSION => Self::CloseSession,
            RECONFIG => Self::Reconfig { config: reader.str()? },
            tag => Self::Change(Change::decode(tag, reader)?),
        })
    }
}
