//! Sockets, framing and outgoing buffers, shared by the client port, the peer port and the client.
//!
//! Knows nothing about: what the frames mean.

pub mod framing;
pub mod outgoing;
pub mod spin;
pub mod stream;
