//! Every operation of the protocol, each written once: the request to send and how to read its reply.

use super::options::Credentials;
use super::queue::{Command, Effect};
use super::reply::{self, Body, Decode};
use super::watches::WatchKind;
use super::{
    Acl, Call, Client, CreateOptions, Data, ErrorCode, Op, Result, Stat, WatchMode, Watcher, WatcherType,
};
use crate::protocol::{ANY_VERSION, EncodedAcl, Reconfig, Request, path};

/// One of the identities that a connection holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// How it was proved: `ip`, `digest`, `sasl` or `x509`.
    pub scheme: String,
    /// The address, user name or subject.
    pub user: String,
}

/// A change to an ensemble's members. Lists are separated by commas, and a member is written as in
/// `server.4=host:2888:3888:participant;2181`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemberChange<'a> {
    /// Adds some members and removes others. Either list may be empty.
    Incremental {
        /// The members to add or alter.
        joining: &'a str,
        /// The ids of those to remove.
        leaving: &'a str,
    },
    /// Names all of the new members.
    Replace(&'a str),
}

/// Reads. Those that return a `Call<_, true>` can also [`watch`](Call::watch).
impl Client {
    /// A node's data and `Stat`.
    pub fn get<'a>(&'a self, path: &'a str) -> Call<'a, (Vec<u8>, Stat), true> {
        self.call(self.data_request(path), |body| body?.with_stat(Body::data))
    }

    /// Like [`get`](Self::get), but tells [`Data::NULL`] from empty data.
    pub fn get_nullable<'a>(&'a self, path: &'a str) -> Call<'a, (Option<Vec<u8>>, Stat), true> {
        self.call(self.data_request(path), |body| body?.with_stat(Body::nullable_data))
    }

    /// A node's `Stat`, or `None` if it is missing. A watch is set either way.
    pub fn exists<'a>(&'a self, path: &'a str) -> Call<'a, Option<Stat>, true> {
        let request = self.shared().chroot.resolve(path).map(|path| Request::Exists { path, watch: false });
        self.call(request, |body| reply::unless(ErrorCode::NoNode, body.and_then(|mut body| body.stat())))
    }

    /// The names of a node's children, in no order.
    pub fn children<'a>(&'a self, path: &'a str) -> Call<'a, Vec<String>, true> {
        self.call(self.children_request(path, false), |body| body?.names())
    }

    /// The names of a node's children, and the node's own `Stat`.
    pub fn children_with_stat<'a>(&'a self, path: &'a str) -> Call<'a, (Vec<String>, Stat), true> {
        self.call(self.children_request(path, true), |body| body?.with_stat(Body::names))
    }

    /// How many nodes lie below a node, at any depth.
    pub fn count_descendants<'a>(&'a self, path: &'a str) -> Call<'a, usize> {
        let request = self.shared().chroot.resolve(path).map(|path| Request::GetAllChildrenNumber { path });
        self.call(request, |body| Ok(body?.reader.u32()? as usize))
    }

    /// The paths of this session's ephemeral nodes that start with `prefix`.
    pub fn ephemerals<'a>(&'a self, prefix: &'a str) -> Call<'a, Vec<String>> {
        let request =
            self.shared().chroot.resolve_prefix(prefix).map(|prefix| Request::GetEphemerals { prefix });
        self.call(request, |body| body?.paths())
    }

    /// A node's access control list and `Stat`.
    pub fn get_acl<'a>(&'a self, path: &'a str) -> Call<'a, (Vec<Acl>, Stat)> {
        let request = self.shared().chroot.resolve(path).map(|path| Request::GetAcl { path });
        self.call(request, |body| body?.with_stat(Body::acl))
    }

    /// Has the server catch up with the leader, so that later reads see every write finished before now.
    pub fn sync<'a>(&'a self, path: &'a str) -> Call<'a, ()> {
        self.call(self.shared().chroot.resolve(path).map(|path| Request::Sync { path }), reply::nothing)
    }

    pub(super) fn data_request<'a>(&self, path: &'a str) -> Result<Request<'a>> {
        Ok(Request::GetData { path: self.shared().chroot.resolve(path)?, watch: false })
    }

    pub(super) fn children_request<'a>(&self, path: &'a str, with_stat: bool) -> Result<Request<'a>> {
        Ok(Request::GetChildren { path: self.shared().chroot.resolve(path)?, watch: false, with_stat })
    }

    pub(super) fn call<'a, T: Send + 'static, const WATCHABLE: bool>(
        &'a self,
        request: Result<Request<'a>>,
        decode: Decode<T>,
    ) -> Call<'a, T, WATCHABLE> {
        Call::new(self.shared(), request, decode)
    }
}

/// Writes. Given a `version`, each fails unless the node is at it; `None` matches any.
impl Client {
    /// Creates a node, and gives its path, which is longer than `path` if it is sequential, and its `Stat`.
    pub fn create<'a>(
        &'a self,
        path: &'a str,
        data: impl Into<Data<'a>>,
        options: &'a CreateOptions,
    ) -> Call<'a, (String, Stat)> {
        self.write(Op::create(path, data, options), |body| body?.with_stat(Body::path))
    }

    /// Replaces a node's data, and gives its new `Stat`.
    pub fn set<'a>(
        &'a self,
        path: &'a str,
        data: impl Into<Data<'a>>,
        version: impl Into<Option<i32>>,
    ) -> Call<'a, Stat> {
        self.write(Op::set(path, data, version), |body| body?.stat())
    }

    /// Deletes a node that has no children.
    pub fn delete<'a>(&'a self, path: &'a str, version: impl Into<Option<i32>>) -> Call<'a, ()> {
        self.write(Op::delete(path, version), reply::nothing)
    }

    /// Replaces a node's access control list. The version is the list's own, [`Stat::aversion`].
    pub fn set_acl<'a>(
        &'a self,
        path: &'a str,
        acl: &[Acl],
        version: impl Into<Option<i32>>,
    ) -> Call<'a, Stat> {
        let version = version.into().unwrap_or(ANY_VERSION);
        let request = self.shared().chroot.resolve(path).map(|path| Request::SetAcl {
            path,
            acl: EncodedAcl(&[]),
            version,
        });
        self.call(request, |body| body?.stat()).with_acl(Acl::encode_list(acl))
    }

    fn write<'a, T: Send + 'static>(&'a self, op: Op<'a>, decode: Decode<T>) -> Call<'a, T> {
        self.call(op.request(&self.shared().chroot), decode)
    }
}

/// Watches that stay set, and removing watches.
impl Client {
    /// Tells `watcher` of every change that `mode` covers, whether or not the node exists yet.
    /// The watch is restored after a reconnection, but changes made while disconnected are not reported.
    pub fn add_watch<'a>(&'a self, path: &'a str, mode: WatchMode, watcher: &Watcher) -> Call<'a, ()> {
        let kind = match mode {
            WatchMode::Persistent => WatchKind::Persistent,
            WatchMode::PersistentRecursive => WatchKind::Recursive,
        };
        let path = self.shared().chroot.resolve(path);
        let effect = path.as_ref().ok().map(|path| Effect::Watch {
            path: path.to_string(),
            kind,
            watcher: watcher.clone(),
        });
        self.call(path.map(|path| Request::AddWatch { path, mode }), reply::nothing).with_effect(effect)
    }

    /// Whether the server holds a watch of this kind on the path for this client.
    pub fn check_watches<'a>(&'a self, path: &'a str, kind: WatcherType) -> Call<'a, bool> {
        let request = self.shared().chroot.resolve(path).map(|path| Request::CheckWatches { path, kind });
        self.call(request, |body| Ok(reply::unless(ErrorCode::NoWatcher, body)?.is_some()))
    }

    /// Removes every watch of this kind from the path. Fails with [`ErrorCode::NoWatcher`] if there is none.
    pub fn remove_watches<'a>(&'a self, path: &'a str, kind: WatcherType) -> Call<'a, ()> {
        let path = self.shared().chroot.resolve(path);
        let effect = path.as_ref().ok().map(|path| Effect::Unwatch { path: path.to_string(), kind });
        self.call(path.map(|path| Request::RemoveWatches { path, kind }), reply::nothing).with_effect(effect)
    }

    /// Like [`remove_watches`](Self::remove_watches), but in the client alone, so it needs no connection.
    pub fn forget_watches(&self, path: &str, kind: WatcherType) -> Result<()> {
        let path = self.shared().chroot.resolve(path)?.into();
        self.shared().queue.command(Command::ForgetWatches { path, kind });
        Ok(())
    }

    /// Takes one watcher off a path and leaves the others, with or without a connection.
    /// Events that have already arrived are still delivered.
    pub fn remove_watcher(&self, path: &str, watcher: &Watcher) -> Result<()> {
        let path = self.shared().chroot.resolve(path)?.into();
        let queue = &self.shared().queue;
        queue.command(Command::RemoveWatcher { path, watcher: watcher.clone(), last_xid: queue.last_xid() });
        Ok(())
    }
}

/// Identities and the ensemble.
impl Client {
    /// Presents credentials such as `("digest", "user:password")`, now and on every later connection.
    /// If the server refuses them, the client ends in [`State::AuthFailed`](super::State::AuthFailed).
    pub fn add_auth<'a>(
        &'a self,
        scheme: &'a str,
        credentials: &'a (impl AsRef<[u8]> + ?Sized),
    ) -> Call<'a, ()> {
        let credentials = credentials.as_ref();
        let effect = Effect::Authenticate(Credentials { scheme: scheme.into(), secret: credentials.into() });
        self.call(Ok(Request::Auth { scheme: scheme.into(), credentials }), reply::nothing)
            .with_effect(Some(effect))
    }

    /// The identities that the server knows this connection by.
    pub fn who_am_i(&self) -> Call<'_, Vec<Identity>> {
        self.call(Ok(Request::WhoAmI), |body| body?.identities())
    }

    /// The ensemble's members, as the text of `/zookeeper/config`, whatever the chroot.
    pub fn config(&self) -> Call<'_, (Vec<u8>, Stat), true> {
        self.call(Ok(Request::GetData { path: path::CONFIG.into(), watch: false }), |body| {
            body?.with_stat(Body::data)
        })
    }

    /// Changes the ensemble's members, if their list is at `version` or none is given. Gives the new list.
    pub fn reconfig<'a>(
        &'a self,
        change: MemberChange<'a>,
        version: Option<i64>,
    ) -> Call<'a, (Vec<u8>, Stat)> {
        let list = |text: &'a str| (!text.is_empty()).then(|| text.into());
        let mut reconfig = Reconfig { version: version.unwrap_or(ANY_VERSION.into()), ..Reconfig::default() };
        match change {
            MemberChange::Incremental { joining, leaving } => {
                (reconfig.joining, reconfig.leaving) = (list(joining), list(leaving));
            }
            MemberChange::Replace(members) => reconfig.new_members = Some(members.into()),
        }
        self.call(Ok(Request::Reconfig(Box::new(reconfig))), |body| body?.with_stat(Body::data))
    }
}
