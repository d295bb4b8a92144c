//! Cuts a byte stream into length-prefixed frames.

use std::mem;

/// A frame announced a length that is negative or over the limit. Before a handshake, these four bytes
/// may be a four-letter word.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a frame of {} bytes is not allowed", i32::from_be_bytes(self.0))]
pub struct BadLength(pub [u8; 4]);

/// A frame's body, borrowed from the input unless it arrived in pieces.
type Frame<'a> = std::borrow::Cow<'a, [u8]>;

/// Remembers the one frame that a read cut off. Between frames it holds no memory.
#[derive(Debug, Default)]
pub struct Framer {
    len_buffer: [u8; 4],
    len_filled: usize,
    incoming_buffer: Vec<u8>,
}

impl Framer {
    /// Takes the next whole frame off the front of `input`, or keeps all of `input` and gives `None`.
    #[inline]
    pub fn next<'a>(
        &mut self,
        input: &mut &'a [u8],
        bytes_max: usize,
    ) -> Result<Option<Frame<'a>>, BadLength> {
        if self.len_filled == 0
            && let Some((length, rest)) = input.split_first_chunk()
            && let Some((frame, rest)) = rest.split_at_checked(checked(*length, bytes_max)?)
        {
            *input = rest;
            return Ok(Some(Frame::Borrowed(frame)));
        }
        Ok(self.assemble(input, bytes_max)?.map(Frame::Owned))
    }

    /// What has arrived of an unfinished frame.
    #[cfg(feature = "server")]
    pub fn held_bytes(&self) -> usize {
        self.len_filled + self.incoming_buffer.len()
    }

    fn assemble(&mut self, input: &mut &[u8], bytes_max: usize) -> Result<Option<Vec<u8>>, BadLength> {
        let piece = take_up_to(input, 4 - self.len_filled);
        self.len_buffer[self.len_filled..][..piece.len()].copy_from_slice(piece);
        self.len_filled += piece.len();
        if self.len_filled < 4 {
            return Ok(None);
        }
        let length = checked(self.len_buffer, bytes_max)?;
        self.incoming_buffer.extend_from_slice(take_up_to(input, length - self.incoming_buffer.len()));
        if self.incoming_buffer.len() < length {
            return Ok(None);
        }
        self.len_filled = 0;
        Ok(Some(mem::take(&mut self.incoming_buffer)))
    }
}

fn checked(length: [u8; 4], bytes_max: usize) -> Result<usize, BadLength> {
    usize::try_from(i32::from_be_bytes(length))
        .ok()
        .filter(|&bytes| bytes <= bytes_max)
        .ok_or(BadLength(length))
}

fn take_up_to<'a>(input: &mut &'a [u8], count: usize) -> &'a [u8] {
    let (piece, rest) = input.split_at(count.min(input.len()));
    *input = rest;
    piece
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn frames_survive_every_size_of_read() {
        let stream = b"\0\0\0\x03abc\0\0\0\0\0\0\0\x05hello";
        for size in 1..=stream.len() {
            let (mut framer, mut frames) = (Framer::default(), Vec::new());
            for mut piece in stream.chunks(size) {
                while let Some(frame) = framer.next(&mut piece, 5).unwrap() {
                    frames.push(frame.into_owned());
                }
            }
            assert_eq!(frames, [&b"abc"[..], b"", b"hello"]);
        }
    }

    #[test]
    fn a_bad_length_is_refused_before_its_body() {
        for length in [*b"ruok", [0xff; 4], [0, 0, 0, 6]] {
            assert_eq!(Framer::default().next(&mut &length[..], 5), Err(BadLength(length)));
        }
    }
}
