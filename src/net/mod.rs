//! The net.
pub mod stream;
