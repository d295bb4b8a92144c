//! A socket that is plain or TLS, for level-triggered poll loops. It works on a blocking socket too.
//!
//! TLS holds bytes that the poller cannot see, so a loop adds two rules to those for a bare socket:
//! - while [`Stream::wants_write`], it asks for write readiness and then calls `flush`;
//! - while [`Stream::has_buffered_input`], it calls `read` without waiting for read readiness.
//!
//! Knows nothing about: frames, pollers, where certificates come from.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::TcpStream;

use rustls::Connection;

use super::tls;

/// Opens every TLS connection, and no ZooKeeper frame, four-letter word or HTTP request.
const HANDSHAKE_RECORD: u8 = 0x16;
/// The least asked of the socket in one read: a whole record of the largest size.
const READ_BYTES_MIN: usize = 17 * 1024;
/// The most decrypted per read and encrypted per write, so also the most that a stream holds back.
const BATCH_BYTES_MAX: usize = 256 * 1024;

thread_local! {
    /// rustls reads 4 KiB at a time. One large read into this buffer feeds it many times.
    static CIPHERTEXT: RefCell<Box<[u8]>> = RefCell::new(vec![0; BATCH_BYTES_MAX].into());
}

/// A TCP connection with or without TLS. `read` and `write` carry plaintext.
pub struct Stream {
    socket: TcpStream,
    tls: Option<Box<Session>>,
}

const _: () = assert!(size_of::<Stream>() <= 16);

impl Stream {
    /// A connection without TLS.
    pub fn plain(socket: TcpStream) -> Self {
        Self { socket, tls: None }
    }

    /// A connection that speaks TLS from its first byte.
    pub(super) fn tls(socket: TcpStream, connection: Connection) -> Self {
        Self { socket, tls: Some(Session::new(connection, false)) }
    }

    /// An accepted connection that speaks TLS only if the peer's first byte does.
    #[cfg(feature = "server")]
    pub(super) fn detecting(socket: TcpStream, connection: Connection) -> Self {
        Self { socket, tls: Some(Session::new(connection, true)) }
    }

    /// The socket, for the poller, its options and its addresses.
    pub fn socket(&self) -> &TcpStream {
        &self.socket
    }

    /// Whether the connection is known to use TLS.
    pub fn is_tls(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| !session.detecting)
    }

    /// Whether the handshake, or the wait for the first byte that decides on one, is still under way.
    fn is_handshaking(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.connection.is_handshaking())
    }

    /// Whether encrypted bytes wait for room in the socket. `flush` sends them, or fails with `WouldBlock`.
    pub fn wants_write(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| session.connection.wants_write())
    }

    /// Whether `read` has something to report that the poller will not announce.
    pub fn has_buffered_input(&self) -> bool {
        self.tls.as_ref().is_some_and(|session| !session.surplus.is_empty() || session.peer_closed)
    }

    /// The subject of the peer's verified certificate, as Java spells it. Known once the handshake is over.
    #[cfg(feature = "server")]
    pub fn peer_subject(&self) -> Option<String> {
        let connection = &self.tls.as_ref()?.connection;
        tls::subject_of(connection.peer_certificates().filter(|_| !connection.is_handshaking())?.first()?)
    }

    /// Takes the handshake as far as the socket allows, and says whether it is over.
    ///
    /// `read` does this too. Calling it apart lets a loop budget the signatures, or leave them to another
    /// thread.
    #[cfg(feature = "server")]
    pub fn handshake(&mut self) -> io::Result<bool> {
        match self.finish_handshake() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            outcome => outcome.map(|()| true),
        }
    }

    /// Tells a TLS peer that nothing more will come, if the socket has room. Some report a bare close.
    pub fn notify_close(&mut self) {
        if let Some(session) = self.tls.as_mut().filter(|session| !session.detecting) {
            session.connection.send_close_notify();
            let _ = session.send(&self.socket);
        }
    }

    fn finish_handshake(&mut self) -> io::Result<()> {
        self.detect()?;
        let Some(session) = &mut self.tls else { return Ok(()) };
        while session.connection.is_handshaking() {
            if session.peer_closed {
                return Err(io::Error::new(ErrorKind::UnexpectedEof, "closed during the TLS handshake"));
            }
            session.send(&self.socket)?;
            session.receive(&self.socket, &mut [])?;
        }
        Ok(())
    }

    fn detect(&mut self) -> io::Result<()> {
        if let Some(session) = self.tls.as_mut().filter(|session| session.detecting) {
            let mut first = [0];
            self.socket.peek(&mut first)?;
            session.detecting = false;
            if first != [HANDSHAKE_RECORD] {
                self.tls = None;
            }
        }
        Ok(())
    }
}

/// Leaves out buffered plaintext, which may hold a password.
impl fmt::Debug for Stream {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Stream").field("socket", &self.socket).field("is_tls", &self.is_tls()).finish()
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_handshaking() {
            self.finish_handshake()?;
        }
        match &mut self.tls {
            None => self.socket.read(buffer),
            Some(session) => session.read(&self.socket, buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.write(bytes),
            Some(session) => session.write(&self.socket, &[IoSlice::new(bytes)]),
        }
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        match &mut self.tls {
            None => self.socket.write_vectored(slices),
            Some(session) => session.write(&self.socket, slices),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |session| session.send(&self.socket))
    }
}

struct Session {
    connection: Connection,
    /// Decrypted bytes for which the caller's buffer had no room.
    surplus: VecDeque<u8>,
    detecting: bool,
    peer_closed: bool,
}

impl Session {
    fn new(mut connection: Connection, detecting: bool) -> Box<Self> {
        connection.set_buffer_limit(Some(BATCH_BYTES_MAX));
        Box::new(Self { connection, surplus: VecDeque::new(), detecting, peer_closed: false })
    }

    fn read(&mut self, socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        if !self.surplus.is_empty() {
            let len = self.surplus.read(buffer)?;
            if self.surplus.is_empty() {
                self.surplus = VecDeque::new(); // An idle connection keeps no buffer.
            }
            return Ok(len);
        }
        let mut len = 0;
        while len == 0 && !self.peer_closed && !buffer.is_empty() {
            len = self.receive(socket, buffer)?;
        }
        Ok(len)
    }

    /// Reads the socket once and decrypts all of it, into `buffer` and then into the surplus.
    fn receive(&mut self, mut socket: &TcpStream, buffer: &mut [u8]) -> io::Result<usize> {
        let decrypted = CIPHERTEXT.with_borrow_mut(|scratch| {
            let len = socket.read(&mut scratch[..buffer.len().clamp(READ_BYTES_MIN, BATCH_BYTES_MAX)])?;
            // Frames carry their length, so an end without TLS's closing alert cuts nothing unnoticed.
            self.peer_closed = len == 0;
            self.decrypt(&scratch[..len], buffer)
        });
        // A handshake reply or an alert. What cannot go now shows in `wants_write`, and fails in `flush`.
        let _ = self.send(socket);
        decrypted
    }

    fn decrypt(&mut self, mut ciphertext: &[u8], buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while !ciphertext.is_empty() && !self.peer_closed {
            self.connection.read_tls(&mut ciphertext)?;
            let state = self.connection.process_new_packets().map_err(tls::explain)?;
            self.peer_closed = state.peer_has_closed();

            let fitting = state.plaintext_bytes_to_read().min(buffer.len() - filled);
            let mut plaintext = self.connection.reader();
            plaintext.read_exact(&mut buffer[filled..filled + fitting])?;
            filled += fitting;
            let rest = state.plaintext_bytes_to_read() - fitting;
            if rest > 0 {
                io::copy(&mut plaintext.take(rest as u64), &mut self.surplus)?;
            }
        }
        Ok(filled)
    }

    /// Takes more only once earlier records have left, so that a full socket pushes back as a plain one does.
    fn write(&mut self, socket: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        if self.detecting {
            return Err(ErrorKind::WouldBlock.into());
        }
        self.send(socket)?;
        let len = self.connection.writer().write_vectored(slices)?;
        if len == 0 && slices.iter().any(|slice| !slice.is_empty()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        match self.send(socket) {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(len),
        }
    }

    fn send(&mut self, mut socket: &TcpStream) -> io::Result<()> {
        while self.connection.wants_write() {
            match self.connection.write_tls(&mut socket) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
        }
        Ok(())
    }
}
