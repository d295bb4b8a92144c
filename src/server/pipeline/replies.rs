//! A batch of replies and events on its way from Final to a poll loop.

use bytes::Bytes;

use super::ConnectionId;

/// Above this many unsent bytes, a connection's reads wait for its client to catch up.
pub const UNSENT_BYTES_BUDGET: usize = 4 << 20;

/// Why a connection was closed: for the log, and for the counts by reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, thiserror::Error)]
pub enum CloseReason {
    #[error("the client hung up")]
    ClientHungUp,
    #[error("the socket failed")]
    SocketFailed,
    #[error("the client closed its session")]
    SessionClosed,
    #[error("its session has expired, or the password is wrong")]
    SessionExpired,
    #[error("its session moved to another connection")]
    SessionMoved,
    #[error("nothing arrived for a whole session timeout")]
    Silent,
    #[error("no handshake was completed in time")]
    HandshakeTimedOut,
    #[error("the client has seen a later zxid than this server has")]
    ClientAhead,
    #[error("it sent a frame length that is negative or over jute.maxbuffer")]
    BadLength,
    #[error("it sent a malformed frame")]
    Malformed,
    #[error("it sent an unknown operation")]
    UnknownOperation,
    #[error("authentication failed or is required")]
    AuthFailed,
    #[error("its TLS handshake failed")]
    TlsFailed,
    #[error("it asked for an ensemble that ensembleAuthName does not list")]
    WrongEnsemble,
    #[error("maxClientCnxns is reached for its address")]
    TooManyFromAddress,
    #[error("maxCnxns is reached")]
    TooManyConnections,
    #[error("the connection throttle has no token")]
    ConnectionThrottled,
    #[error("too many requests of closed connections still wait")]
    Backlogged,
    #[error("largeRequestMaxBytes is reached")]
    LargeRequestBudget,
    #[error("a stale request of its was dropped")]
    StaleRequest,
    #[error("it holds buffers that it does not drain, and the server is short of room")]
    SlowClient,
    #[error("this server takes no sessions now, or only read-only ones")]
    NotServing,
    #[error("the leader has not confirmed its session in time")]
    Unconfirmed,
    #[error("this member caught up by snapshot, and so missed its events")]
    SnapshotInstalled,
    #[error("its four-letter word was answered")]
    WordAnswered,
    #[error("an operator closed it")]
    ByOperator,
    #[error("the server is stopping")]
    Stopping,
}

pub enum Piece {
    /// Up to this offset in the batch's bytes, from where the last such piece ended.
    Copied {
        end: usize,
    },
    Shared(Bytes),
    /// Once all before it has been written.
    Close(CloseReason),
}

pub struct Part {
    pub connection: ConnectionId,
    pub piece: Piece,
    /// Requests that this part completes.
    pub answered: u32,
    pub frames: u32,
}

#[derive(Default)]
pub struct Replies {
    pub bytes: Vec<u8>,
    pub parts: Vec<Part>,
}

impl Replies {
    /// An empty batch sized like the last, so that it seldom has to grow.
    pub fn with_room_of(last: &Self) -> Self {
        const BYTES_MAX: usize = 256 << 10;
        Self {
            bytes: Vec::with_capacity(last.bytes.len().min(BYTES_MAX)),
            parts: Vec::with_capacity(last.parts.len().min(1024)),
        }
    }

    /// Gives `connection` the bytes from the last call's `end` up to this one.
    #[inline]
    pub fn assign(&mut self, connection: ConnectionId, end: usize, answered: u32, frames: u32) {
        let piece = Piece::Copied { end };
        match self.parts.last_mut() {
            Some(last) if last.connection == connection && matches!(last.piece, Piece::Copied { .. }) => {
                last.piece = piece;
                last.answered += answered;
                last.frames += frames;
            }
            _ => self.parts.push(Part { connection, piece, answered, frames }),
        }
    }

    pub fn push(&mut self, connection: ConnectionId, piece: Piece) {
        self.parts.push(Part { connection, piece, answered: 0, frames: 0 });
    }
}
