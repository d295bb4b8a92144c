//! What the two poll loops need from a socket, so that a simulator can stand in for the network.

use std::io::{self, IoSlice, Read, Write};
use std::sync::Arc;

use polling::{Event, PollMode, Poller};

use crate::net::stream::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Interest {
    pub read: bool,
    pub write: bool,
}

impl Interest {
    pub const READ: Self = Self { read: true, write: false };
}

/// Non-blocking, with level-triggered readiness. Dropping it closes it.
pub trait Socket: Read + Write {
    /// From now on, readiness of these kinds is reported under `key`.
    fn set_interest(&mut self, key: usize, interest: Interest) -> io::Result<()>;

    /// Whether `read` has more than readiness will report.
    fn has_buffered_input(&self) -> bool {
        false
    }

    /// Whether bytes that `write` took still wait for a `flush`.
    fn wants_write(&self) -> bool {
        false
    }

    fn is_tls(&self) -> bool {
        false
    }
}

const TAKEN: &str = "the stream is taken only as its holder ends";

pub struct PolledStream {
    /// `None` only once `into_stream` has taken it.
    stream: Option<Stream>,
    poller: Arc<Poller>,
    registered: Option<Interest>,
}

impl PolledStream {
    pub fn new(stream: Stream, poller: &Arc<Poller>) -> Self {
        Self { stream: Some(stream), poller: poller.clone(), registered: None }
    }

    /// See [`Stream::handshake`].
    pub fn handshake(&mut self) -> io::Result<bool> {
        self.stream_mut().handshake()
    }

    /// Takes the connection out of the poller, still open.
    pub fn into_stream(mut self) -> Stream {
        self.leave_poller().expect(TAKEN)
    }

    fn leave_poller(&mut self) -> Option<Stream> {
        let stream = self.stream.take()?;
        if self.registered.is_some() {
            self.poller.delete(stream.socket()).ok();
        }
        Some(stream)
    }

    fn stream(&self) -> &Stream {
        self.stream.as_ref().expect(TAKEN)
    }

    fn stream_mut(&mut self) -> &mut Stream {
        self.stream.as_mut().expect(TAKEN)
    }
}

impl Socket for PolledStream {
    #[inline]
    fn set_interest(&mut self, key: usize, interest: Interest) -> io::Result<()> {
        let event = || Event::new(key, interest.read, interest.write);
        match self.registered.replace(interest) {
            Some(registered) if registered == interest => Ok(()),
            Some(_) => self.poller.modify_with_mode(self.stream().socket(), event(), PollMode::Level),
            // SAFETY: `leave_poller` deletes the socket from the poller before it is closed.
            None => unsafe { self.poller.add_with_mode(self.stream().socket(), event(), PollMode::Level) },
        }
    }

    fn has_buffered_input(&self) -> bool {
        self.stream().has_buffered_input()
    }

    fn wants_write(&self) -> bool {
        self.stream().wants_write()
    }

    fn is_tls(&self) -> bool {
        self.stream().is_tls()
    }
}

impl Drop for PolledStream {
    fn drop(&mut self) {
        if let Some(mut stream) = self.leave_poller() {
            stream.notify_close();
        }
    }
}

impl Read for PolledStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream_mut().read(buffer)
    }
}

impl Write for PolledStream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream_mut().write(bytes)
    }

    fn write_vectored(&mut self, slices: &[IoSlice]) -> io::Result<usize> {
        self.stream_mut().write_vectored(slices)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream_mut().flush()
    }
}

/// Reads once. `Ok(None)` is the end of the stream, and an empty slice means that nothing was there.
pub fn read_some<'a>(socket: &mut impl Read, buffer: &'a mut [u8]) -> io::Result<Option<&'a [u8]>> {
    match socket.read(buffer) {
        Ok(0) => Ok(None),
        Ok(count) => Ok(Some(&buffer[..count])),
        Err(error) if is_transient(&error) => Ok(Some(&[])),
        Err(error) => Err(error),
    }
}

/// Sends what a TLS socket holds back. A full socket is no error: `wants_write` shows it.
pub fn flush_some(socket: &mut impl Write) -> io::Result<()> {
    match socket.flush() {
        Err(error) if is_transient(&error) => Ok(()),
        outcome => outcome,
    }
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
