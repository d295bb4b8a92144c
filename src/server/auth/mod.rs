//! Who a connection is, and what an ACL lets it do.
//!
//! Knows nothing about: sockets, the pipeline.

mod acl;
mod identities;

pub use acl::{EXPANDED_BYTES_MAX, expansion_bound, normalise, permits};
pub use identities::{Identities, Scheme};
