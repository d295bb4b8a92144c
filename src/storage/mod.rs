//! The storage.
