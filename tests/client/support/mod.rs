//! Servers, a proxy that breaks connections, and ways to wait.

pub mod proxy;

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use proxy::Proxy;
use rookery::client::{Client, CreateOptions, Options, Pending, State};

use crate::shared::server::{Kind, Server};
pub use crate::shared::{PATIENCE, eventually};

/// For the tests that wait for a session to time out.
pub const SHORT_SESSION: Duration = Duration::from_secs(4);

static SHARED: LazyLock<Server> = LazyLock::new(|| Server::new(Kind::chosen()).started());

pub fn options() -> Options {
    Options::new().session_timeout(Duration::from_secs(60)).connect_timeout(PATIENCE)
}

/// A test's own subtree of the shared server, which its clients see as the root.
pub struct Sandbox {
    pub root: String,
}

impl Sandbox {
    pub fn new() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        let sandbox = Self { root: format!("/test-{}", NEXT.fetch_add(1, Ordering::Relaxed)) };
        create(&sandbox.outside(), &sandbox.root);
        sandbox
    }

    pub fn hosts(&self) -> String {
        format!("{}{}", SHARED.address(), self.root)
    }

    pub fn client(&self) -> Client {
        options().connect(&self.hosts()).unwrap()
    }

    /// A client with no chroot.
    pub fn outside(&self) -> Client {
        options().connect(&SHARED.address()).unwrap()
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(SHARED.address())
    }

    pub fn proxied(&self, options: Options) -> (Client, Proxy) {
        let proxy = self.proxy();
        (options.connect(&format!("{}{}", proxy.address(), self.root)).unwrap(), proxy)
    }

    /// Ends a client's session on the server, while the proxy keeps the client from noticing.
    pub fn expire(&self, client: &Client, proxy: &Proxy) {
        proxy.refuse();
        options().resume(client.session_key()).connect(&self.hosts()).unwrap().close().wait().unwrap();
        proxy.open();
    }
}

/// Options whose changes of state go to the channel.
pub fn reporting(options: Options) -> (Options, Receiver<State>) {
    let (sender, states) = mpsc::channel();
    (options.on_state(move |state| _ = sender.send(state)), states)
}

#[track_caller]
pub fn create(client: &Client, path: &str) {
    client.create(path, "", &CreateOptions::PERSISTENT).wait().unwrap();
}

#[track_caller]
pub fn children(client: &Client, path: &str) -> Vec<String> {
    let mut names = client.children(path).wait().unwrap();
    names.sort();
    names
}

#[track_caller]
pub fn next<T>(receiver: &Receiver<T>) -> T {
    receiver.recv_timeout(PATIENCE).unwrap()
}

#[track_caller]
pub fn take<T, const N: usize>(receiver: &Receiver<T>) -> [T; N] {
    std::array::from_fn(|_| next(receiver))
}

/// Returns once the event thread has run everything that the server had sent before now.
pub fn settle(client: &Client) {
    let (sender, done) = mpsc::channel();
    client.sync("/").then(move |result| sender.send(result).unwrap());
    next(&done).unwrap();
}

pub fn waker(wake: impl Fn() + Send + Sync + 'static) -> Waker {
    struct Function<F>(F);
    impl<F: Fn()> Wake for Function<F> {
        fn wake(self: Arc<Self>) {
            self.0();
        }
    }
    Arc::new(Function(wake)).into()
}

/// Has the send thread run `wake`, as the waker of the call that is given back.
pub fn on_send_thread(
    client: &Client,
    proxy: &Proxy,
    wake: impl Fn() + Send + Sync + 'static,
) -> Pending<()> {
    proxy.fall_silent();
    let mut pending = client.sync("/").send();
    assert!(Pin::new(&mut pending).poll(&mut Context::from_waker(&waker(wake))).is_pending());
    proxy.open();
    pending
}
