//! Requests, in both directions: the client encodes what the server decodes.

use std::borrow::Cow;

use super::{
    Create, EncodedAcl, Malformed, MultiHeader, OpCode, Put, Reader, SetWatches, WatchMode, WatcherType,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub xid: i32,
    pub opcode: i32,
}

impl RequestHeader {
    pub fn decode(reader: &mut Reader) -> Result<Self, Malformed> {
        Ok(Self { xid: reader.i32()?, opcode: reader.i32()? })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reconfig<'a> {
    pub joining: Option<Cow<'a, str>>,
    pub leaving: Option<Cow<'a, str>>,
    pub new_members: Option<Cow<'a, str>>,
    pub version: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Create(Create<'a>),
    Delete { path: Cow<'a, str>, version: i32 },
    SetData { path: Cow<'a, str>, data: Option<&'a [u8]>, version: i32 },
    SetAcl { path: Cow<'a, str>, acl: EncodedAcl<'a>, version: i32 },
    Check { path: Cow<'a, str>, version: i32 },
    Multi(Vec<Request<'a>>),
    Reconfig(Box<Reconfig<'a>>),
    Sync { path: Cow<'a, str> },
    CloseSession,
    Exists { path: Cow<'a, str>, watch: bool },
    GetData { path: Cow<'a, str>, watch: bool },
    GetChildren { path: Cow<'a, str>, watch: bool, with_stat: bool },
    GetAcl { path: Cow<'a, str> },
    GetAllChildrenNumber { path: Cow<'a, str> },
    GetEphemerals { prefix: Cow<'a, str> },
    MultiRead(Vec<Request<'a>>),
    AddWatch { path: Cow<'a, str>, mode: WatchMode },
    CheckWatches { path: Cow<'a, str>, kind: WatcherType },
    RemoveWatches { path: Cow<'a, str>, kind: WatcherType },
    SetWatches(Box<SetWatches<'a>>),
    Auth { scheme: Cow<'a, str>, credentials: &'a [u8] },
    Sasl { token: &'a [u8] },
    WhoAmI,
    Ping,
}

impl<'a> Request<'a> {
    pub fn opcode(&self) -> OpCode {
        match self {
            Self::Create(create) => create.opcode,
            Self::Delete { .. } => OpCode::Delete,
            Self::SetData { .. } => OpCode::SetData,
            Self::SetAcl { .. } => OpCode::SetAcl,
            Self::Check { .. } => OpCode::Check,
            Self::Multi(_) => OpCode::Multi,
            Self::Reconfig(_) => OpCode::Reconfig,
            Self::Sync { .. } => OpCode::Sync,
            Self::CloseSession => OpCode::CloseSession,
            Self::Exists { .. } => OpCode::Exists,
            Self::GetData { .. } => OpCode::GetData,
            Self::GetChildren { with_stat: false, .. } => OpCode::GetChildren,
            Self::GetChildren { with_stat: true, .. } => OpCode::GetChildren2,
            Self::GetAcl { .. } => OpCode::GetAcl,
            Self::GetAllChildrenNumber { .. } => OpCode::GetAllChildrenNumber,
            Self::GetEphemerals { .. } => OpCode::GetEphemerals,
            Self::MultiRead(_) => OpCode::MultiRead,
            Self::AddWatch { .. } => OpCode::AddWatch,
            Self::CheckWatches { .. } => OpCode::CheckWatches,
            Self::RemoveWatches { .. } => OpCode::RemoveWatches,
            // The older form wherever it is enough, for servers that know no other.
            Self::SetWatches(set) if set.persistent.is_empty() && set.recursive.is_empty() => {
                OpCode::SetWatches
            }
            Self::SetWatches(_) => OpCode::SetWatches2,
            Self::Auth { .. } => OpCode::Auth,
            Self::Sasl { .. } => OpCode::Sasl,
            Self::WhoAmI => OpCode::WhoAmI,
            Self::Ping => OpCode::Ping,
        }
    }

    /// A multi's parts, or else the request alone.
    pub fn parts(&self) -> &[Self] {
        if let Self::Multi(parts) = self { parts } else { std::slice::from_ref(self) }
    }

    /// The list that a write would store.
    pub fn acl(&self) -> Option<EncodedAcl<'a>> {
        match self {
            Self::Create(Create { acl, .. }) | Self::SetAcl { acl, .. } => Some(*acl),
            _ => None,
        }
    }

    /// The node that a write or a check is aimed at.
    pub fn target(&self) -> Option<&str> {
        match self {
            Self::Create(Create { path, .. })
            | Self::Delete { path, .. }
            | Self::SetData { path, .. }
            | Self::SetAcl { path, .. }
            | Self::Check { path, .. } => Some(path),
            _ => None,
        }
    }

    /// Writes a whole frame: length, header and body.
    pub fn encode(&self, xid: i32, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            out.put_i32(xid);
            out.put_i32(self.opcode() as i32);
            self.encode_body(out);
        });
    }

    fn encode_body(&self, out: &mut Vec<u8>) {
        match self {
            Self::Create(create) => create.encode(out),
            Self::Delete { path, version } | Self::Check { path, version } => {
                out.put_text(path);
                out.put_i32(*version);
            }
            Self::SetData { path, data, version } => {
                out.put_text(path);
                out.put_nullable_bytes(*data);
                out.put_i32(*version);
            }
            Self::SetAcl { path, acl, version } => {
                out.put_text(path);
                out.put_raw(acl.0);
                out.put_i32(*version);
            }
            Self::Multi(parts) | Self::MultiRead(parts) => {
                for part in parts {
                    MultiHeader { opcode: part.opcode() as i32, done: false, error: -1 }.encode(out);
                    part.encode_body(out);
                }
                MultiHeader::END.encode(out);
            }
            Self::Reconfig(reconfig) => reconfig.encode(out),
            Self::Exists { path, watch }
            | Self::GetData { path, watch }
            | Self::GetChildren { path, watch, .. } => {
                out.put_text(path);
                out.put_bool(*watch);
            }
            Self::Sync { path }
            | Self::GetAcl { path }
            | Self::GetAllChildrenNumber { path }
            | Self::GetEphemerals { prefix: path } => out.put_text(path),
            Self::AddWatch { path, mode } => {
                out.put_text(path);
                out.put_i32(*mode as i32);
            }
            Self::CheckWatches { path, kind } | Self::RemoveWatches { path, kind } => {
                out.put_text(path);
                out.put_i32(*kind as i32);
            }
            Self::SetWatches(set) => set.encode(self.opcode(), out),
            Self::Auth { scheme, credentials } => {
                out.put_i32(0);
                out.put_text(scheme);
                out.put_bytes(credentials);
            }
            Self::Sasl { token } => out.put_bytes(token),
            Self::CloseSession | Self::WhoAmI | Self::Ping => {}
        }
    }

    /// Reads the body that follows a header with this opcode.
    pub fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let watcher_type = |body: &mut Reader| WatcherType::from_wire(body.i32()?).ok_or(Malformed);
        Ok(match opcode {
            OpCode::Create | OpCode::Create2 | OpCode::CreateContainer | OpCode::CreateTtl => {
                Self::Create(Create::decode(opcode, body)?)
            }
            OpCode::Delete => Self::Delete { path: body.text()?, version: body.i32()? },
            OpCode::SetData => {
                Self::SetData { path: body.text()?, data: body.nullable_bytes()?, version: body.i32()? }
            }
            OpCode::SetAcl => {
                Self::SetAcl { path: body.text()?, acl: EncodedAcl::decode(body)?, version: body.i32()? }
            }
            OpCode::Check => Self::Check { path: body.text()?, version: body.i32()? },
            OpCode::Multi => Self::Multi(Self::decode_parts(body, |part| {
                part.is_create() || matches!(part, OpCode::Delete | OpCode::SetData | OpCode::Check)
            })?),
            OpCode::MultiRead => Self::MultiRead(Self::decode_parts(body, |part| {
                matches!(part, OpCode::GetData | OpCode::GetChildren)
            })?),
            OpCode::Reconfig => Self::Reconfig(Box::new(Reconfig::decode(body)?)),
            OpCode::Sync => Self::Sync { path: body.text()? },
            OpCode::CloseSession => Self::CloseSession,
            OpCode::Exists => Self::Exists { path: body.text()?, watch: body.bool()? },
            OpCode::GetData => Self::GetData { path: body.text()?, watch: body.bool()? },
            OpCode::GetChildren | OpCode::GetChildren2 => {
                let with_stat = opcode == OpCode::GetChildren2;
                Self::GetChildren { path: body.text()?, watch: body.bool()?, with_stat }
            }
            OpCode::GetAcl => Self::GetAcl { path: body.text()? },
            OpCode::GetAllChildrenNumber => Self::GetAllChildrenNumber { path: body.text()? },
            OpCode::GetEphemerals => {
                Self::GetEphemerals { prefix: body.nullable_text()?.unwrap_or_default() }
            }
            OpCode::AddWatch => Self::AddWatch {
                path: body.text()?,
                mode: WatchMode::from_wire(body.i32()?).ok_or(Malformed)?,
            },
            OpCode::CheckWatches => Self::CheckWatches { path: body.text()?, kind: watcher_type(body)? },
            OpCode::RemoveWatches => Self::RemoveWatches { path: body.text()?, kind: watcher_type(body)? },
            OpCode::SetWatches | OpCode::SetWatches2 => {
                Self::SetWatches(Box::new(SetWatches::decode(opcode, body)?))
            }
            OpCode::Auth => {
                body.i32()?;
                let scheme = body.nullable_text()?.unwrap_or_default();
                Self::Auth { scheme, credentials: body.nullable_bytes()?.unwrap_or_default() }
            }
            OpCode::Sasl => Self::Sasl { token: body.nullable_bytes()?.unwrap_or_default() },
            OpCode::WhoAmI => Self::WhoAmI,
            OpCode::Ping => Self::Ping,
        })
    }

    fn decode_parts(body: &mut Reader<'a>, allowed: fn(OpCode) -> bool) -> Result<Vec<Self>, Malformed> {
        const USUAL_PARTS: usize = 12;
        let mut parts = Vec::with_capacity(USUAL_PARTS);
        loop {
            let header = MultiHeader::decode(body)?;
            if header.done {
                return Ok(parts);
            }
            let opcode =
                OpCode::from_wire(header.opcode).filter(|&opcode| allowed(opcode)).ok_or(Malformed)?;
            let part = Self::decode(opcode, body)?;
            // Alone these two have codes of their own; inside a multi ZooKeeper fails to read them.
            if let Self::Create(create) = &part
                && (create.mode().is_none() || create.acl.is_null())
            {
                return Err(Malformed);
            }
            parts.push(part);
        }
    }
}

impl<'a> Reconfig<'a> {
    fn encode(&self, out: &mut Vec<u8>) {
        for list in [&self.joining, &self.leaving, &self.new_members] {
            out.put_nullable_bytes(list.as_deref().map(str::as_bytes));
        }
        out.put_i64(self.version);
    }

    fn decode(body: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(Self {
            joining: body.nullable_text()?,
            leaving: body.nullable_text()?,
            new_members: body.nullable_text()?,
            version: body.i64()?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> Vec<Request<'static>> {
        let path = || Cow::from("/é");
        let create = Create {
            opcode: OpCode::CreateTtl,
            path: path(),
            data: None,
            acl: EncodedAcl::OPEN,
            flags: 5,
            ttl_ms: 9,
        };
        let watches = SetWatches { relative_zxid: 7, recursive: vec![path()], ..SetWatches::default() };
        vec![
            Request::Multi(vec![Request::Create(create), Request::Check { path: path(), version: 3 }]),
            Request::MultiRead(vec![Request::GetData { path: path(), watch: false }]),
            Request::SetData { path: path(), data: Some(b""), version: -1 },
            Request::SetWatches(Box::new(watches)),
            Request::Reconfig(Box::new(Reconfig { leaving: Some("3".into()), ..Reconfig::default() })),
            Request::Auth { scheme: "digest".into(), credentials: b"u:p" },
        ]
    }

    #[test]
    fn requests_round_trip_and_no_prefix_decodes() {
        for request in samples() {
            let mut body = Vec::new();
            request.encode_body(&mut body);
            assert_eq!(Request::decode(request.opcode(), &mut Reader::new(&body)).as_ref(), Ok(&request));
            for cut in 0..body.len() {
                assert_eq!(Request::decode(request.opcode(), &mut Reader::new(&body[..cut])), Err(Malformed));
            }
        }
    }
}
