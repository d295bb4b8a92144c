//! Tests of TLS through real files and loopback sockets.

mod interop;
mod stores;
mod streams;
mod verification;

use std::io;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use super::testing::{Identity, StoreFolder};
use super::{Role, Tls};
use crate::net::stream::Stream;

/// The calling end and the accepted end, neither of which blocks.
fn sockets() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let pair = (TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0);
    for socket in [&pair.0, &pair.1] {
        socket.set_nonblocking(true).unwrap();
        socket.set_nodelay(true).unwrap();
    }
    pair
}

/// Repeats `step` until it gives a value.
fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(value) = step() {
            return value;
        }
        assert!(Instant::now() < deadline, "no progress");
        std::thread::yield_now();
    }
}

/// Gives the first error of either end.
fn shake(mut client: Stream, mut server: Stream) -> io::Result<(Stream, Stream)> {
    let mut step = || io::Result::Ok(client.handshake()? & server.handshake()?);
    until(|| step().map(|done| done.then_some(())).transpose())?;
    Ok((client, server))
}

fn connect(client: &Tls, server: &Tls, host: &str) -> io::Result<(Stream, Stream)> {
    let (calling, accepted) = sockets();
    shake(client.connect(calling, host, Ipv4Addr::LOCALHOST.into())?, server.accept(accepted)?)
}

fn load(role: Role, own: &Identity, trusted: &Identity, more: &[(&str, &str)]) -> Tls {
    StoreFolder::new(own, trusted).load(role, more).unwrap()
}

/// A client and a server, `localhost`, who trust each other.
fn trusting_pair() -> (Tls, Tls) {
    let root = Identity::root("root");
    (
        load(Role::Client, &root.issue("ann"), &root, &[]),
        load(Role::Server, &root.issue("localhost"), &root, &[]),
    )
}

#[track_caller]
fn assert_fails<T, E: ToString>(outcome: Result<T, E>, expected: &str) {
    let message = outcome.err().map_or("no error".to_owned(), |error| error.to_string());
    assert!(message.contains(expected), "{message:?} lacks {expected:?}");
}
