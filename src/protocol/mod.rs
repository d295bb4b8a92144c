//! ZooKeeper's wire format, shared by the server and the client.
//!
//! Knows nothing about: sockets, the tree, time. Decoding borrows from the frame and never panics.
// Each side uses one direction of every message, so a client-only build leaves half of this unused.
#![cfg_attr(not(feature = "server"), allow(dead_code, unused_imports))]

mod acl;
mod codec;
mod create;
mod error;
mod handshake;
mod opcode;
pub mod path;
pub mod quota;
mod reply;
mod request;
mod stat;
mod watch;

pub use acl::{Acl, EncodedAcl, Permissions, digest_id};
pub use codec::{Malformed, Put, Reader};
pub use create::{Create, CreateMode};
pub use error::ErrorCode;
pub use handshake::{ConnectReply, ConnectRequest, PASSWORD_BYTES, Password};
pub use opcode::OpCode;
pub use reply::{MultiHeader, ReplyHeader};
pub use request::{Reconfig, Request, RequestHeader};
pub use stat::Stat;
pub use watch::{EventType, Notification, SetWatches, WatchMode, WatcherType};

/// The xids that name a kind of message instead of counting requests.
pub mod xid {
    pub const NOTIFICATION: i32 = -1;
    pub const PING: i32 = -2;
    pub const AUTH: i32 = -4;
    pub const SET_WATCHES: i32 = -8;
}

/// The expected version that matches every version.
pub const ANY_VERSION: i32 = -1;

/// ZooKeeper's default `jute.maxbuffer`: the longest frame that a stock client or server takes.
pub const DEFAULT_FRAME_BYTES_MAX: usize = 0xf_ffff;

/// The ZooKeeper release whose behaviour Rookery matches.
pub const ZOOKEEPER_VERSION: &str = "3.9.5";

/// Declares an enum whose values travel as an `int`, with `from_wire` to read one.
macro_rules! wire_enum {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$doc:meta])* $variant:ident = $value:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i32)]
        pub enum $name { $($(#[$doc])* $variant = $value,)+ }

        impl $name {
            pub(crate) fn from_wire(value: i32) -> Option<Self> {
                match value {
                    $($value => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }
    };
}
use wire_enum;
