//! A request that is ready to go, and the ways to take its result.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::events::Batch;
use super::handle::Shared;
use super::queue::{Completion, Effect, Packet, WhenFull};
use super::reply::Decode;
use super::watches::WatchKind;
use super::{Pending, Result, Watcher};
use crate::protocol::{EncodedAcl, Request};

/// A request that has not gone yet. [`wait`](Self::wait), [`then`](Self::then), [`send`](Self::send) and
/// `.await` each send it. A client's requests take effect in the order in which they were sent.
///
/// While the client's queue is full, `.await` fails with [`QueueFull`](super::Error::QueueFull), because it
/// must not block an executor. The other three wait for room.
///
/// ```
/// # use rookery::client::{Client, Result};
/// # let server = rookery::server::TestServer::start()?;
/// # let client = Client::connect(&server.address())?;
/// let names = client.children("/zookeeper").wait()?;
///
/// let paths = names.iter().map(|name| format!("/zookeeper/{name}"));
/// let in_flight: Vec<_> = paths.map(|path| client.exists(&path).send()).collect();
/// for pending in in_flight {
///     assert!(pending.wait()?.is_some());
/// }
///
/// client.children("/").then(|names| println!("{names:?}"));
///
/// async fn count(client: &Client) -> Result<usize> {
///     Ok(client.children("/").await?.len())
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use = "nothing is sent until `wait`, `then`, `send` or `.await`"]
pub struct Call<'a, T, const WATCHABLE: bool = false> {
    shared: &'a Arc<Shared>,
    request: Result<Request<'a>>,
    /// A `SetAcl`'s list, which the request cannot own.
    encoded_acl: Option<Vec<u8>>,
    decode: Decode<T>,
    effect: Option<Box<Effect>>,
    timeout: Option<Duration>,
}

impl<'a, T: Send + 'static, const WATCHABLE: bool> Call<'a, T, WATCHABLE> {
    pub(super) fn new(shared: &'a Arc<Shared>, request: Result<Request<'a>>, decode: Decode<T>) -> Self {
        Self { shared, request, encoded_acl: None, decode, effect: None, timeout: shared.request_timeout }
    }

    /// Has the send thread change its own state when the reply comes.
    pub(super) fn with_effect(self, effect: Option<Effect>) -> Self {
        Self { effect: effect.map(Box::new), ..self }
    }

    pub(super) fn with_acl(self, encoded_acl: Vec<u8>) -> Self {
        Self { encoded_acl: Some(encoded_acl), ..self }
    }

    /// Fails the call with [`Timeout`](super::Error::Timeout) if it has no reply this long after it is sent.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Sends the request and blocks until its result is there. This works inside a watcher or a callback too.
    pub fn wait(self) -> Result<T> {
        self.send().wait()
    }

    /// Sends the request and returns at once, so that many can be on their way together.
    pub fn send(self) -> Pending<T> {
        self.send_or(WhenFull::Wait)
    }

    /// Sends the request, and gives its result to `callback` on the client's event thread.
    /// Callbacks and watchers run one at a time, in the order in which the server answered.
    pub fn then(self, callback: impl FnOnce(Result<T>) + Send + 'static) {
        let decode = self.decode;
        self.submit(Completion::Callback(Box::new(move |outcome| callback(decode(outcome)))), WhenFull::Wait);
    }

    fn send_or(self, when_full: WhenFull) -> Pending<T> {
        let (pending, slot) = Pending::new(self.decode);
        self.submit(Completion::Waiter(slot), when_full);
        pending
    }

    fn submit(self, completion: Completion, when_full: WhenFull) {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        let packet = Packet { xid: 0, deadline, completion: Some(completion), effect: self.effect };
        let mut request = self.request;
        if let (Ok(Request::SetAcl { acl, .. }), Some(encoded)) = (&mut request, &self.encoded_acl) {
            *acl = EncodedAcl(encoded);
        }
        let refused = match request {
            Ok(request) => self.shared.queue.push(&request, packet, when_full),
            Err(error) => Err((packet, error)),
        };
        if let Err((mut packet, error)) = refused {
            let mut batch = Batch::default();
            packet.complete(Err(error), &self.shared.chroot, &mut batch);
            self.shared.deliver(&mut batch);
        }
    }
}

impl<'a, T> Call<'a, T, true> {
    /// Also sets a watch, which tells `watcher` once of the next change to what was read.
    /// A call that fails sets none.
    pub fn watch(self, watcher: &Watcher) -> Call<'a, T> {
        let Self { shared, mut request, encoded_acl, decode, timeout, .. } = self;
        let set = |path: &Cow<str>, watch: &mut bool, kind| {
            *watch = true;
            Some(Box::new(Effect::Watch { path: path.to_string(), kind, watcher: watcher.clone() }))
        };
        let effect = match &mut request {
            Ok(Request::Exists { path, watch }) => set(path, watch, WatchKind::Exist),
            Ok(Request::GetData { path, watch }) => set(path, watch, WatchKind::Data),
            Ok(Request::GetChildren { path, watch, .. }) => set(path, watch, WatchKind::Child),
            _ => None,
        };
        Call { shared, request, encoded_acl, decode, effect, timeout }
    }
}

impl<T: Send + 'static, const WATCHABLE: bool> IntoFuture for Call<'_, T, WATCHABLE> {
    type Output = Result<T>;
    type IntoFuture = Pending<T>;

    fn into_future(self) -> Pending<T> {
        self.send_or(WhenFull::Refuse)
    }
}

impl<T, const WATCHABLE: bool> fmt::Debug for Call<'_, T, WATCHABLE> {
    // The request itself may hold credentials.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_tuple("Call").field(&self.request.as_ref().map(Request::opcode)).finish()
    }
}
