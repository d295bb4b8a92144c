//! Watches: their kinds, the request that restores them, and their notifications.

use std::borrow::Cow;

use super::{Malformed, OpCode, Put, Reader, ReplyHeader, wire_enum, xid};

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

impl<'a> SetWatches<'a> {
    pub(super) fn encode(&self, opcode: OpCode, out: &mut Vec<u8>) {
        out.put_i64(self.relative_zxid);
        let mut put = |paths: &[Cow<str>]| out.put_list(paths, |out, path| out.put_text(path));
        put(&self.data);
        put(&self.exist);
        put(&self.child);
        if opcode == OpCode::SetWatches2 {
            put(&self.persistent);
            put(&self.recursive);
        }
    }

    pub(super) fn decode(opcode: OpCode, body: &mut Reader<'a>) -> Result<Self, Malformed> {
        let mut watches = Self {
            relative_zxid: body.i64()?,
            data: body.list(Reader::text)?,
            exist: body.list(Reader::text)?,
            child: body.list(Reader::text)?,
            ..Self::default()
        };
        if opcode == OpCode::SetWatches2 {
            watches.persistent = body.list(Reader::text)?;
            watches.recursive = body.list(Reader::text)?;
        }
        Ok(watches)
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
        out.put_echoed_path(&self.path);
    }

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let kind = EventType::from_wire(reader.i32()?).ok_or(Malformed)?;
        reader.i32()?;
        Ok(Self { kind, path: reader.text()? })
    }
}
