//! Reads the bodies of replies into the caller's types.

use super::chroot::Chroot;
use super::{Acl, ErrorCode, Identity, Result, Stat};
use crate::protocol::{EncodedAcl, Reader};

/// The body of a reply, or why there is none.
pub type Outcome<'a> = Result<Body<'a>>;

/// Makes an operation's result of its outcome.
pub type Decode<T> = fn(Outcome<'_>) -> Result<T>;

pub struct Body<'a> {
    pub reader: Reader<'a>,
    chroot: &'a Chroot,
}

impl<'a> Body<'a> {
    pub fn new(bytes: &'a [u8], chroot: &'a Chroot) -> Self {
        Self { reader: Reader::new(bytes), chroot }
    }

    pub fn stat(&mut self) -> Result<Stat> {
        Ok(Stat::decode(&mut self.reader)?)
    }

    pub fn path(&mut self) -> Result<String> {
        Ok(self.chroot.strip(&self.reader.text()?).into())
    }

    pub fn paths(&mut self) -> Result<Vec<String>> {
        Ok(self.reader.list(|reader| Ok(self.chroot.strip(&reader.text()?).into()))?)
    }

    pub fn names(&mut self) -> Result<Vec<String>> {
        Ok(self.reader.list(|reader| Ok(reader.text()?.into()))?)
    }

    pub fn data(&mut self) -> Result<Vec<u8>> {
        Ok(self.nullable_data()?.unwrap_or_default())
    }

    pub fn nullable_data(&mut self) -> Result<Option<Vec<u8>>> {
        Ok(self.reader.nullable_bytes()?.map(Vec::from))
    }

    pub fn acl(&mut self) -> Result<Vec<Acl>> {
        Ok(EncodedAcl::decode(&mut self.reader)?.entries())
    }

    pub fn identities(&mut self) -> Result<Vec<Identity>> {
        Ok(self
            .reader
            .list(|reader| Ok(Identity { scheme: reader.text()?.into(), user: reader.text()?.into() }))?)
    }

    /// Reads `first`, and the `Stat` that follows it.
    pub fn with_stat<T>(&mut self, first: fn(&mut Self) -> Result<T>) -> Result<(T, Stat)> {
        Ok((first(self)?, self.stat()?))
    }
}

pub fn nothing(outcome: Outcome) -> Result<()> {
    outcome.map(drop)
}

/// Turns one refusal into `None`.
pub fn unless<T>(absent: ErrorCode, result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.code() == Some(absent) => Ok(None),
        result => result.map(Some),
    }
}
