//! What the shell and the load tool share: how to reach a server, and pipelined work on whole subtrees.
//!
//! Built on the client's public API. Knows nothing about: what is printed.

mod ahead;
mod delete;
mod properties;
mod target;
mod walk;

pub use ahead::ahead;
pub use delete::{DELETE_BATCH, delete_tree};
pub use properties::{client_properties, client_tls, read_properties};
pub use target::Target;
pub use walk::{Node, Walk};

use crate::client::Error;

/// A failed call, and the node that it was about.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {error}")]
pub struct NodeError {
    pub path: String,
    pub error: Error,
}

pub trait At<T> {
    fn at(self, path: &str) -> Result<T, NodeError>;
}

impl<T> At<T> for Result<T, Error> {
    fn at(self, path: &str) -> Result<T, NodeError> {
        self.map_err(|error| NodeError { path: path.to_owned(), error })
    }
}
