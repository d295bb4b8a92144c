//! Moves bytes to and from one server at a time, without blocking.
//!
//! Knows nothing about: frames or sessions.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use polling::{Event, Events, PollMode, Poller};
use socket2::{Domain, Socket, Type};

use crate::net::outgoing::Outgoing;
use crate::net::stream::Stream;
use crate::net::tls::Tls;

/// The most written before replies get a turn.
const WRITE_BYTES_PER_TURN: usize = 1 << 20;

pub trait Transport: Send {
    /// Starts to connect. `name` is what the server's certificate must show.
    fn open(&mut self, name: &str, address: SocketAddr) -> io::Result<()>;

    fn close(&mut self);

    /// Sends what there is room for, and gives the count.
    fn send(&mut self, outgoing: &mut Outgoing) -> io::Result<usize>;

    /// Gives 0 if nothing has arrived. The end of the stream is an error.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;

    /// Sleeps until there is wanted input, room for what `send` left, or a wake-up; at most until `deadline`.
    fn wait(&mut self, deadline: Instant, wants_input: bool) -> io::Result<()>;
}

/// TCP, with or without TLS.
pub struct Tcp {
    poller: Arc<Poller>,
    ready: Events,
    tls: Option<Tls>,
    stream: Option<Stream>,
    connecting: bool,
    has_unsent: bool,
    polls_for: Event,
}

impl Tcp {
    pub fn new(poller: Arc<Poller>, tls: Option<Tls>) -> Self {
        let (ready, polls_for) = (Events::new(), Event::none(0));
        Self { poller, ready, tls, stream: None, connecting: false, has_unsent: false, polls_for }
    }

    /// The stream, once TCP's own handshake is over.
    fn connected(&mut self) -> io::Result<Option<&mut Stream>> {
        let stream = self.stream.as_mut().ok_or(ErrorKind::NotConnected)?;
        if self.connecting {
            stream.socket().take_error()?.map_or(Ok(()), Err)?;
            self.connecting = stream.socket().peer_addr().is_err();
        }
        Ok((!self.connecting).then_some(stream))
    }
}

impl Transport for Tcp {
    fn open(&mut self, name: &str, address: SocketAddr) -> io::Result<()> {
        self.close();
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.set_tcp_nodelay(true)?;
        match socket.connect(&address.into()) {
            Err(error) if !is_in_progress(&error) => return Err(error),
            _ => {}
        }
        let stream = match &self.tls {
            Some(tls) => {
                if let Err(error) = tls.reload() {
                    log::warn!("keeping the old TLS stores: {error}");
                }
                tls.connect(socket.into(), name, address.ip())?
            }
            None => Stream::plain(socket.into()),
        };
        // SAFETY: `close` takes the socket out of the poller before dropping it, and `Drop` calls `close`.
        unsafe { self.poller.add_with_mode(stream.socket(), Event::readable(0), PollMode::Level)? };
        (self.stream, self.connecting, self.polls_for) = (Some(stream), true, Event::readable(0));
        Ok(())
    }

    fn close(&mut self) {
        if let Some(mut stream) = self.stream.take() {
            stream.notify_close();
            let _ = self.poller.delete(stream.socket());
        }
    }

    fn send(&mut self, outgoing: &mut Outgoing) -> io::Result<usize> {
        self.has_unsent = true;
        let Some(stream) = self.connected()? else { return Ok(0) };
        let sent = outgoing.write_to(stream, WRITE_BYTES_PER_TURN)?;
        unless_blocked(stream.flush())?;
        self.has_unsent = !outgoing.is_empty();
        Ok(sent)
    }

    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(stream) = self.connected()? else { return Ok(0) };
        match unless_blocked(stream.read(buffer))? {
            Some(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "the server closed the connection")),
            count => Ok(count.unwrap_or(0)),
        }
    }

    fn wait(&mut self, deadline: Instant, wants_input: bool) -> io::Result<()> {
        if let Some(stream) = &self.stream {
            if !wants_input {
                // A reset is reported unasked, again and again, and no read will find it.
                stream.socket().take_error()?.map_or(Ok(()), Err)?;
            } else if stream.has_buffered_input() {
                return Ok(());
            }
            let wanted = Event::new(0, wants_input, self.has_unsent || stream.wants_write());
            if wanted != self.polls_for {
                self.poller.modify_with_mode(stream.socket(), wanted, PollMode::Level)?;
                self.polls_for = wanted;
            }
        }
        self.ready.clear();
        self.poller.wait_deadline(&mut self.ready, deadline).map(drop)
    }
}

impl Drop for Tcp {
    fn drop(&mut self) {
        self.close();
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

fn is_in_progress(error: &io::Error) -> bool {
    error.raw_os_error() == Some(rustix::io::Errno::INPROGRESS.raw_os_error())
}
