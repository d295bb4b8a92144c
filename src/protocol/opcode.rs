//! The operations that a client may send.

use super::wire_enum;

wire_enum! {
    /// Opcode 20, the reaper's delete, is left out on purpose: it skips ACLs.
    pub enum OpCode {
        Create = 1,
        Delete = 2,
        Exists = 3,
        GetData = 4,
        SetData = 5,
        GetAcl = 6,
        SetAcl = 7,
        GetChildren = 8,
        Sync = 9,
        Ping = 11,
        GetChildren2 = 12,
        Check = 13,
        Multi = 14,
        Create2 = 15,
        Reconfig = 16,
        CheckWatches = 17,
        RemoveWatches = 18,
        CreateContainer = 19,
        CreateTtl = 21,
        MultiRead = 22,
        Auth = 100,
        SetWatches = 101,
        Sasl = 102,
        GetEphemerals = 103,
        GetAllChildrenNumber = 104,
        SetWatches2 = 105,
        AddWatch = 106,
        WhoAmI = 107,
        CloseSession = -11,
    }
}

impl OpCode {
    pub fn is_create(self) -> bool {
        matches!(self, Self::Create | Self::Create2 | Self::CreateContainer | Self::CreateTtl)
    }

    /// Whether the operation takes its place in the leader's order, as `sync` does too.
    pub fn is_write(self) -> bool {
        use OpCode::{CloseSession, Delete, Multi, Reconfig, SetAcl, SetData, Sync};
        self.is_create() || matches!(self, Delete | SetData | SetAcl | Multi | Reconfig | Sync | CloseSession)
    }
}
