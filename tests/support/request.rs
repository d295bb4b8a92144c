//! Requests, encoded by hand so that a fault in Rookery's own codec cannot hide itself.

pub const PERSISTENT: i32 = 0;
pub const EPHEMERAL: i32 = 1;
pub const SEQUENTIAL: i32 = 2;

/// Fields in ZooKeeper's encoding, one after another.
#[derive(Clone, Default)]
pub struct Record(pub Vec<u8>);

impl Record {
    pub fn raw(mut self, bytes: &[u8]) -> Self {
        self.0.extend_from_slice(bytes);
        self
    }

    pub fn int(self, value: i32) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn long(self, value: i64) -> Self {
        self.raw(&value.to_be_bytes())
    }

    pub fn flag(self, value: bool) -> Self {
        self.raw(&[value.into()])
    }

    pub fn buffer(self, bytes: impl AsRef<[u8]>) -> Self {
        self.int(bytes.as_ref().len() as i32).raw(bytes.as_ref())
    }

    pub fn list(self, items: &[impl AsRef<[u8]>]) -> Self {
        items.iter().fold(self.int(items.len() as i32), Self::buffer)
    }

    /// An ACL that gives anyone these permissions.
    pub fn acl(self, permissions: i32) -> Self {
        self.int(1).int(permissions).buffer("world").buffer("anyone")
    }
}

/// A request from its opcode on. The connection adds the length and the xid.
pub fn op(opcode: i32) -> Record {
    Record::default().int(opcode)
}

pub fn create_as(opcode: i32, path: &str, data: impl AsRef<[u8]>, flags: i32) -> Record {
    op(opcode).buffer(path).buffer(data).acl(31).int(flags)
}

pub fn create(path: &str, data: impl AsRef<[u8]>) -> Record {
    create_as(1, path, data, PERSISTENT)
}

pub fn ephemeral(path: &str) -> Record {
    create_as(1, path, "", EPHEMERAL)
}

pub fn container(path: &str) -> Record {
    create_as(19, path, "", 4)
}

pub fn with_ttl(path: &str, ttl_ms: i64) -> Record {
    create_as(21, path, "", 5).long(ttl_ms)
}

pub fn delete(path: &str) -> Record {
    op(2).buffer(path).int(-1)
}

pub fn exists(path: &str, watch: bool) -> Record {
    op(3).buffer(path).flag(watch)
}

pub fn get(path: &str, watch: bool) -> Record {
    op(4).buffer(path).flag(watch)
}

pub fn set(path: &str, data: impl AsRef<[u8]>) -> Record {
    set_at(path, data, -1)
}

pub fn set_at(path: &str, data: impl AsRef<[u8]>, version: i32) -> Record {
    op(5).buffer(path).buffer(data).int(version)
}

pub fn set_acl(path: &str, permissions: i32) -> Record {
    op(7).buffer(path).acl(permissions).int(-1)
}

pub fn children(path: &str) -> Record {
    op(8).buffer(path).flag(false)
}

pub fn sync() -> Record {
    sync_at("/")
}

pub fn sync_at(path: &str) -> Record {
    op(9).buffer(path)
}

pub fn ping() -> Record {
    op(11)
}

pub fn multi(parts: impl IntoIterator<Item = Record>) -> Record {
    compound(14, parts)
}

pub fn multi_read(parts: impl IntoIterator<Item = Record>) -> Record {
    compound(22, parts)
}

fn compound(opcode: i32, parts: impl IntoIterator<Item = Record>) -> Record {
    let add = |all: Record, part: Record| all.raw(&part.0[..4]).flag(false).int(-1).raw(&part.0[4..]);
    parts.into_iter().fold(op(opcode), add).int(-1).flag(true).int(-1)
}

/// Each list is separated by commas, and may be empty.
pub fn reconfig(joining: &str, leaving: &str) -> Record {
    let or_null =
        |record: Record, list: &str| if list.is_empty() { record.int(-1) } else { record.buffer(list) };
    [joining, leaving, ""].into_iter().fold(op(16), or_null).long(-1)
}

pub fn check_watches(path: &str, kind: i32) -> Record {
    op(17).buffer(path).int(kind)
}

pub fn remove_watches(path: &str, kind: i32) -> Record {
    op(18).buffer(path).int(kind)
}

pub fn digest_auth(credentials: &str) -> Record {
    op(100).int(0).buffer("digest").buffer(credentials)
}

pub fn restore_data_watches(seen_zxid: i64, paths: &[String]) -> Record {
    op(101).long(seen_zxid).list(paths).int(0).int(0)
}

pub fn ephemerals(prefix: &str) -> Record {
    op(103).buffer(prefix)
}

pub fn count_descendants(path: &str) -> Record {
    op(104).buffer(path)
}

pub fn watch_persistently(path: &str) -> Record {
    op(106).buffer(path).int(0)
}

pub fn watch_recursively(path: &str) -> Record {
    op(106).buffer(path).int(1)
}

pub fn close_session() -> Record {
    op(-11)
}
