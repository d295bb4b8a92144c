//! The stages between a decoded request and its reply.
//!
//! Writes go Throttle → Prep → Sync → Final. Reads go straight to Final, which alone orders what a client
//! receives. Each stage is a plain struct that implements `Stage`; `server::threads` gives it a thread.
//! Knows nothing about: sockets, threads, how a report is shown.

pub mod final_stage;
pub mod prep;
mod replies;
mod requests;
pub mod sync;
pub mod throttle;

pub use final_stage::ToFinal;
pub use prep::ToPrep;
pub use replies::{CloseReason, Part, Piece, Replies, UNSENT_BYTES_BUDGET};
pub use requests::{Client, ConnectionId, Flow, Op, Pending, Requests, SessionClaim};
pub use sync::ToSync;
pub use throttle::ToThrottle;
