//! The error codes of replies.

use super::{Malformed, wire_enum};

wire_enum! {
    /// Why a server refused a request.
    #[derive(thiserror::Error)]
    #[non_exhaustive]
    pub enum ErrorCode {
        /// The server failed in a way that has no code of its own.
        #[error("system error")]
        SystemError = -1,
        /// An earlier operation of the same multi failed.
        #[error("an earlier operation of the multi failed")]
        RuntimeInconsistency = -2,
        /// The request could not be decoded.
        #[error("malformed request")]
        MarshallingError = -5,
        /// The server lacks this operation or has it turned off.
        #[error("operation not implemented")]
        Unimplemented = -6,
        /// A path, mode or other argument is not valid.
        #[error("arguments are not valid")]
        BadArguments = -8,
        /// The server does not know the session.
        #[error("unknown session")]
        UnknownSession = -12,
        /// No quorum of the new members is connected and up to date.
        #[error("no quorum of the new members is connected")]
        NewConfigNoQuorum = -13,
        /// An earlier reconfiguration has not finished.
        #[error("another reconfiguration is in progress")]
        ReconfigInProgress = -14,
        /// The node, or its parent, does not exist.
        #[error("node does not exist")]
        NoNode = -101,
        /// The ACL does not allow the operation.
        #[error("insufficient permission")]
        NoAuth = -102,
        /// The node is not at the expected version.
        #[error("version does not match")]
        BadVersion = -103,
        /// The parent is ephemeral.
        #[error("ephemeral nodes cannot have children")]
        NoChildrenForEphemerals = -108,
        /// The node exists already.
        #[error("node already exists")]
        NodeExists = -110,
        /// The node has children.
        #[error("node is not empty")]
        NotEmpty = -111,
        /// The session has ended.
        #[error("session expired")]
        SessionExpired = -112,
        /// The ACL is empty, or names an unknown scheme or a malformed id.
        #[error("ACL is not valid")]
        InvalidAcl = -114,
        /// The credentials were refused.
        #[error("authentication failed")]
        AuthFailed = -115,
        /// The session was resumed on another connection.
        #[error("session moved")]
        SessionMoved = -118,
        /// The server is in read-only mode.
        #[error("the server is read-only")]
        NotReadOnly = -119,
        /// A local session cannot own ephemeral nodes.
        #[error("ephemeral node on a local session")]
        EphemeralOnLocalSession = -120,
        /// There is no such watch.
        #[error("no such watch")]
        NoWatcher = -121,
        /// The server has `reconfigEnabled=false`.
        #[error("reconfiguration is disabled")]
        ReconfigDisabled = -123,
        /// The server requires authentication before any request.
        #[error("the server requires authentication")]
        SessionClosedRequireAuth = -124,
        /// A hard quota would be passed.
        #[error("quota exceeded")]
        QuotaExceeded = -125,
        /// The request waited too long in an overloaded server, and was not carried out.
        #[error("request throttled")]
        Throttled = -127,
    }
}

impl From<Malformed> for ErrorCode {
    fn from(_: Malformed) -> Self {
        Self::MarshallingError
    }
}
