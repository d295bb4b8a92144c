//! Turns the caller's paths into the server's, and back.

use std::borrow::Cow;

use super::{Error, Result};
use crate::protocol::path;

/// The node that the caller sees as `/`. Empty if that is the server's root.
#[derive(Debug, Default)]
pub struct Chroot(String);

impl Chroot {
    pub fn new(root: &str) -> Result<Self> {
        match root {
            "" | path::ROOT => Ok(Self::default()),
            _ if path::is_valid(root) => Ok(Self(root.into())),
            _ => Err(Error::Config(format!("the connect string's chroot {root:?} is not a valid path"))),
        }
    }

    /// The server's path for a whole path of the caller's.
    pub fn resolve<'a>(&self, path: &'a str) -> Result<Cow<'a, str>> {
        if !path::is_valid(path) {
            return Err(Error::InvalidPath(path.into()));
        }
        Ok(if path == path::ROOT && !self.0.is_empty() { self.0.clone().into() } else { self.prepend(path) })
    }

    /// The same for the start of a path, which may end in a slash.
    pub fn resolve_prefix<'a>(&self, prefix: &'a str) -> Result<Cow<'a, str>> {
        if !path::is_valid(&[prefix, "0"].concat()) {
            return Err(Error::InvalidPath(prefix.into()));
        }
        Ok(self.prepend(prefix))
    }

    /// The caller's path for one of the server's. `/zookeeper/config` may lie outside, and stays as it is.
    pub fn strip<'a>(&self, path: &'a str) -> &'a str {
        match path.strip_prefix(&self.0) {
            Some("") => path::ROOT,
            Some(below) if below.starts_with('/') => below,
            _ => path,
        }
    }

    fn prepend<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if self.0.is_empty() { path.into() } else { [&self.0, path].concat().into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_inside_the_chroot() {
        let chroot = Chroot::new("/zoo").unwrap();
        assert_eq!(chroot.resolve("/").unwrap(), "/zoo");
        assert_eq!(chroot.resolve_prefix("/").unwrap(), "/zoo/");
        assert_eq!(chroot.resolve("keeper"), Err(Error::InvalidPath("keeper".into())));
        assert_eq!(
            ["/zoo", "/zoo/a", path::CONFIG].map(|path| chroot.strip(path)),
            ["/", "/a", path::CONFIG]
        );
    }
}
