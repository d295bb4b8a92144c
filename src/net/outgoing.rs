//! Bytes that wait for room in a socket.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, IoSlice, Write};
use std::mem;

use bytes::{Buf, Bytes};

const SLICES_PER_WRITE: usize = 64;

/// A queue of small pieces, which are copied together, and large ones, which are shared.
/// Once drained it holds no buffer, so an idle connection costs nothing here.
#[derive(Debug, Default)]
pub struct Outgoing {
    outgoing_buffers: VecDeque<Bytes>,
    /// The newest bytes, still growing. They follow all of `outgoing_buffers`.
    tail: Vec<u8>,
    queued_bytes: usize,
}

impl Outgoing {
    pub fn len(&self) -> usize {
        self.queued_bytes + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The buffer to append small pieces to.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    #[cfg(any(test, feature = "server"))]
    pub fn push_shared(&mut self, bytes: Bytes) {
        self.seal_tail();
        self.queued_bytes += bytes.len();
        self.outgoing_buffers.push_back(bytes);
    }

    /// Writes until the queue is empty, the socket is full or `bytes_max` is passed. Gives the count.
    pub fn write_to(&mut self, socket: &mut impl Write, bytes_max: usize) -> io::Result<usize> {
        let mut total = 0;
        while !self.is_empty() && total < bytes_max {
            match self.write_once(socket) {
                Ok(0) => return Err(ErrorKind::WriteZero.into()),
                Ok(written) => {
                    total += written;
                    self.advance(written);
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error),
            }
        }
        Ok(total)
    }

    fn write_once(&self, socket: &mut impl Write) -> io::Result<usize> {
        if self.outgoing_buffers.is_empty() {
            return socket.write(&self.tail);
        }
        let pieces = self.outgoing_buffers.iter().map(|bytes| &bytes[..]).chain([&self.tail[..]]);
        socket.write_vectored(&pieces.take(SLICES_PER_WRITE).map(IoSlice::new).collect::<Vec<_>>())
    }

    fn advance(&mut self, mut written: usize) {
        if written == self.len() {
            *self = Self::default();
            return;
        }
        self.seal_tail();
        self.queued_bytes -= written;
        while let Some(sent) = self.outgoing_buffers.pop_front_if(|front| front.len() <= written) {
            written -= sent.len();
        }
        if let Some(front) = self.outgoing_buffers.front_mut() {
            front.advance(written);
        }
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.queued_bytes += self.tail.len();
            self.outgoing_buffers.push_back(mem::take(&mut self.tail).into());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Trickle(Vec<u8>, usize);

    impl Write for Trickle {
        fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
            self.0.write(&bytes[..bytes.len().min(self.1)])
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    #[test]
    fn pieces_leave_in_order_through_short_writes() {
        for size in 1..12 {
            let (mut outgoing, mut socket) = (Outgoing::default(), Trickle(Vec::new(), size));
            outgoing.tail().extend(b"one ");
            outgoing.push_shared(Bytes::from_static(b"two "));
            outgoing.write_to(&mut socket, 1).unwrap();
            outgoing.tail().extend(b"three");
            outgoing.write_to(&mut socket, usize::MAX).unwrap();
            assert_eq!(socket.0, b"one two three");
            assert!(outgoing.is_empty());
        }
    }
}
