//! What can go wrong, in the kinds that a caller must tell apart.

use std::io;
use std::path::{Path, PathBuf};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    #[error(
        "{} is in use by another server; stop that one, or give each its own dataDir and dataLogDir",
        .0.display()
    )]
    Locked(PathBuf),
    /// Intact data that this server must not use. Only an operator can decide.
    #[error("{0}")]
    Mismatch(String),
    /// Data that was once durable is gone. A member can set its folders aside and refetch.
    #[error(
        "{0}; `rookery data check` shows what can still be read, and `rookery data restore` goes on from \
         that or from a backup (see docs/storage.md)"
    )]
    Damaged(Damage),
    /// The file was purged between planning a read and making it.
    #[error("that part of the log has been purged")]
    Purged,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {offset}: {cause}", file.display())]
pub struct Damage {
    pub file: PathBuf,
    pub offset: u64,
    pub cause: String,
}

impl Error {
    pub(super) fn damaged(file: &Path, offset: u64, cause: impl Into<String>) -> Self {
        Self::Damaged(Damage { file: file.to_owned(), offset, cause: cause.into() })
    }
}

/// Turns "no such file" into `None`.
pub(super) fn if_present<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::Io { error, .. }) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
