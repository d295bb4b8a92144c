//! Sockets, framing, outgoing buffers, TLS and SASL, shared by the client port, the peer port and the client.
//!
//! Knows nothing about: what the frames mean.

pub mod framing;
pub mod outgoing;
pub mod properties;
mod reverse_dns;
pub mod sasl;
pub mod secret;
pub mod spin;
pub mod stream;
pub mod tls;
