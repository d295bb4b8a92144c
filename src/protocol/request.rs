//! Requests, in both directions: the client encodes what the server decodes.

use std::borrow::Cow;

use super::{EncodedAcl, Malformed, MultiHeader, OpCode, Put, Reader, wire_enum};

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

wire_enum! {
    /// What a watch that stays set covers.
    pub enum WatchMode {
        /// The node's data and its list of children.
        Persistent = 0,
        /// The creation, data and deletion of the node and everything below it.
        PersistentRecursive = 1,
    }
}

wire_enum! {
    /// Which of a path's watches to check or remove.
    pub enum WatcherType {
        /// The one-shot watch on its children.
        Children = 1,
        /// The one-shot watch on its data or existence.
        Data = 2,
        /// All of them.
        Any = 3,
        /// The persistent watch.
        Persistent = 4,
        /// The recursive watch.
        PersistentRecursive = 5,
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

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reconfig<'a> {
    pub joining: Option<Cow<'a, str>>,
    pub leaving: Option<Cow<'a, str>>,
    pub new_members: Option<Cow<'a, str>>,
    pub version: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SetWatches<'a> {
    /// The last zxid that the client saw.
    pub relative_zxid: i64,
    pub data: Vec<Cow<'a, str>>,
    pub exist: Vec<Cow<'a, str>>,
    pub child: Vec<Cow<'a, str>>,
    pub persistent: Vec<Cow<'a, str>>,
    pub recursive: Vec<Cow<'a, str>>,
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

    /// The node that a write is aimed at.
    pub fn changed_path(&self) -> Option<&str> {
        match self {
            Self::Create(Create { path, .. })
            | Self::Delete { path, .. }
            | Self::SetData { path, .. }
            | Self::SetAcl { path, .. } => Some(path),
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
        let mut parts = Vec::new();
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

impl<'a> Create<'a> {
    pub fn mode(&self) -> Option<CreateMode> {
        CreateMode::from_wire(self.flags)
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_text(&self.path);
        out.put_nullable_bytes(self.data);
        out.put_raw(self.acl.0);
        out.put_i32(self.flags);
        if self.opcode == OpCode::CreateTtl {
            out.put_i64(self.ttl_ms);
        }
    }

    fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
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

impl<'a> SetWatches<'a> {
    fn encode(&self, opcode: OpCode, out: &mut Vec<u8>) {
        out.put_i64(self.relative_zxid);
        let lists = [&self.data, &self.exist, &self.child, &self.persistent, &self.recursive];
        for paths in &lists[..if opcode == OpCode::SetWatches2 { 5 } else { 3 }] {
            out.put_list(*paths, |out, path| out.put_text(path));
        }
    }

    fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let relative_zxid = body.i64()?;
        let mut paths = |present| if present { body.list(Reader::text) } else { Ok(Vec::new()) };
        Ok(Self {
            relative_zxid,
            data: paths(true)?,
            exist: paths(true)?,
            child: paths(true)?,
            persistent: paths(opcode == OpCode::SetWatches2)?,
            recursive: paths(opcode == OpCode::SetWatches2)?,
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
