//! What can go wrong with a call.

use crate::protocol::{ErrorCode, Malformed};

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server refused the request, and changed nothing.
    #[error(transparent)]
    Refused(ErrorCode),
    /// The server refused one operation of a multi, and so carried out none.
    #[error("operation {index} of the multi failed: {code}")]
    Multi {
        /// The operation's place in the list, from 0.
        index: usize,
        /// Why it was refused.
        code: ErrorCode,
    },
    /// The connection ended before the reply came. A write may or may not have taken effect.
    #[error("connection lost")]
    ConnectionLoss,
    /// The request's timeout passed. A write may have taken effect, or may yet.
    #[error("request timed out")]
    Timeout,
    /// The session has ended, and its ephemeral nodes go with it. Only a new client can go on.
    #[error("session expired")]
    SessionExpired,
    /// The credentials were refused or missing, for the reason given. Only a new client can go on.
    #[error("authentication failed: {0}")]
    AuthFailed(String),
    /// The client was closed.
    #[error("the client is closed")]
    Closed,
    /// Too many requests are waiting, and this one was not sent. Only `.await` fails so; the rest wait.
    #[error("too many requests are waiting")]
    QueueFull,
    /// No node can have this path. Nothing was sent.
    #[error("{0:?} is not a valid path")]
    InvalidPath(String),
    /// The request is over [`Options::request_bytes_max`](super::Options::request_bytes_max), and was not sent.
    #[error("a request of {bytes} bytes is over the limit of {bytes_max} (jute.maxbuffer)")]
    TooLarge {
        /// The size of the request.
        bytes: usize,
        /// The limit.
        bytes_max: usize,
    },
    /// No server gave a session in time. The text tells how the last attempt failed.
    #[error("cannot connect: {0}")]
    Connect(String),
    /// The connect string or a setting cannot be used, for the reason given.
    #[error("{0}")]
    Config(String),
    /// The reply, or the data of a recipe's node, is not in the expected form.
    #[error("the server's reply is not in the expected form")]
    Malformed,
    /// The server answered with an error code that ZooKeeper 3.9 does not have.
    #[error("the server answered with the unknown error code {0}")]
    UnknownCode(i32),
}

impl Error {
    /// The server's reason, if it refused the request or a part of it.
    pub fn code(&self) -> Option<ErrorCode> {
        match self {
            Self::Refused(code) | Self::Multi { code, .. } => Some(*code),
            _ => None,
        }
    }

    /// Whether the request may have taken effect though no reply came. The session may still be alive.
    pub fn is_outcome_unknown(&self) -> bool {
        matches!(self, Self::ConnectionLoss | Self::Timeout)
    }

    pub(super) fn from_wire(code: i32) -> Self {
        match ErrorCode::from_wire(code) {
            Some(ErrorCode::SessionExpired) => Self::SessionExpired,
            Some(code @ (ErrorCode::AuthFailed | ErrorCode::SessionClosedRequireAuth)) => {
                let refused = code == ErrorCode::AuthFailed;
                Self::AuthFailed(if refused {
                    "the server refused the credentials".into()
                } else {
                    code.to_string()
                })
            }
            Some(code) => Self::Refused(code),
            None => Self::UnknownCode(code),
        }
    }
}

impl From<ErrorCode> for Error {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

impl From<Malformed> for Error {
    fn from(_: Malformed) -> Self {
        Self::Malformed
    }
}
