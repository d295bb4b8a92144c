//! Frames: writing one, reading them in order, and judging what lies past the last.
//!
//! A frame begins with its segment's id, which is random and secret, and its checksum covers its offset.
//! So neither a client's data nor what a recycled file held before can pass for a frame.

use bytes::{Buf, Bytes, BytesMut};

use crate::storage::error::{Error, Result};
use crate::storage::folder::File;
use crate::storage::header::HEADER_BYTES;

/// The segment's id (8 bytes), a checksum (4), the frame's number (4) and its body's length (8).
pub const FRAME_HEADER_BYTES: usize = 24;
const CHECKED_FROM: usize = 12;
/// No header straddles two sectors, and a search for frames need not try every byte.
const ALIGN_BYTES: usize = 32;
const READ_AHEAD_BYTES_MIN: u64 = 4 << 10;
const READ_AHEAD_BYTES_MAX: u64 = 256 << 10;

/// Where a frame is, or will be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: u64,
    pub number: u32,
}

impl Position {
    pub const FIRST: Self = Self { offset: HEADER_BYTES as u64, number: 0 };

    pub fn after(self, frame_bytes: usize) -> Self {
        Self { offset: self.offset + frame_bytes as u64, number: self.number.wrapping_add(1) }
    }
}

fn checksum(segment_id: u64, offset: u64, frame: &[u8]) -> u32 {
    let place = u128::from(segment_id) << 64 | u128::from(offset);
    crc32c::crc32c_append(crc32c::crc32c(&place.to_be_bytes()), &frame[CHECKED_FROM..])
}

/// Finishes a frame whose body follows room for the header.
pub fn seal(frame: &mut Vec<u8>, segment_id: u64, at: Position) {
    let body_bytes = (frame.len() - FRAME_HEADER_BYTES) as u64;
    frame.resize(frame.len().next_multiple_of(ALIGN_BYTES), 0);
    frame[..8].copy_from_slice(&segment_id.to_be_bytes());
    frame[12..16].copy_from_slice(&at.number.to_be_bytes());
    frame[16..24].copy_from_slice(&body_bytes.to_be_bytes());
    let checksum = checksum(segment_id, at.offset, frame);
    frame[8..12].copy_from_slice(&checksum.to_be_bytes());
}

struct Header {
    checksum: u32,
    number: u32,
    body_bytes: u64,
}

impl Header {
    fn parse(mut bytes: &[u8], segment_id: u64) -> Option<Self> {
        (bytes.len() >= FRAME_HEADER_BYTES && bytes.get_u64() == segment_id).then(|| Self {
            checksum: bytes.get_u32(),
            number: bytes.get_u32(),
            body_bytes: bytes.get_u64(),
        })
    }

    fn frame_bytes(&self) -> u64 {
        (self.body_bytes.min(u64::MAX / 2) + FRAME_HEADER_BYTES as u64).next_multiple_of(ALIGN_BYTES as u64)
    }
}

/// Reads a segment's frames in order.
pub struct Frames {
    pub file: File,
    pub next: Position,
    segment_id: u64,
    file_bytes: u64,
    /// The file's bytes from `next` on.
    buffer: BytesMut,
    read_ahead_bytes: u64,
}

impl Frames {
    pub fn new(file: File, segment_id: u64, next: Position) -> Result<Self> {
        let (file_bytes, buffer) = (file.size()?, BytesMut::new());
        Ok(Self { file, next, segment_id, file_bytes, buffer, read_ahead_bytes: READ_AHEAD_BYTES_MIN })
    }

    /// The next body, or `None` if no valid frame is there.
    pub fn read(&mut self) -> Result<Option<Bytes>> {
        self.fill(FRAME_HEADER_BYTES as u64)?;
        let Some(header) = Header::parse(&self.buffer, self.segment_id) else { return Ok(None) };
        if header.number != self.next.number || !self.fill(header.frame_bytes())? {
            return Ok(None);
        }
        let frame_bytes = header.frame_bytes() as usize;
        if header.checksum != checksum(self.segment_id, self.next.offset, &self.buffer[..frame_bytes]) {
            return Ok(None);
        }
        let mut frame = self.buffer.split_to(frame_bytes);
        frame.advance(FRAME_HEADER_BYTES);
        frame.truncate(header.body_bytes as usize);
        self.next = self.next.after(frame_bytes);
        Ok(Some(frame.freeze()))
    }

    /// The next body, where one is known to have been flushed.
    pub fn require(&mut self) -> Result<Bytes> {
        self.read()?.ok_or_else(|| self.damage("a flushed frame is missing or fails its checksum"))
    }

    pub fn damage(&self, cause: &str) -> Error {
        Error::damaged(&self.file.path, self.next.offset, cause)
    }

    /// Buffers at least `wanted` bytes, if the file has them.
    fn fill(&mut self, wanted: u64) -> Result<bool> {
        let (held, left) = (self.buffer.len(), self.file_bytes.saturating_sub(self.next.offset));
        if (held as u64) < wanted && wanted <= left {
            self.buffer.resize(wanted.max(self.read_ahead_bytes).min(left) as usize, 0);
            self.file.read_at(&mut self.buffer[held..], self.next.offset + held as u64)?;
            self.read_ahead_bytes = (self.read_ahead_bytes * 4).min(READ_AHEAD_BYTES_MAX);
        }
        Ok(wanted <= left)
    }

    /// Whether a valid frame is at this place now, whatever was there before.
    fn is_valid_at(&mut self, at: Position) -> Result<bool> {
        let resume = std::mem::replace(&mut self.next, at);
        self.buffer.clear();
        let is_valid = self.read()?.is_some();
        self.buffer.clear();
        self.next = resume;
        Ok(is_valid)
    }

    /// Once `read` has given `None`: where the remains of a torn flush end, if there are any.
    ///
    /// A flush starts only when the last is durable, so a valid later frame proves damage.
    pub fn find_tear(&mut self) -> Result<Option<u64>> {
        let (bad, mut torn_until) = (self.next, None);
        let mut buffer = vec![0; self.file_bytes.min(READ_AHEAD_BYTES_MAX) as usize];
        for start in (bad.offset..self.file_bytes).step_by(READ_AHEAD_BYTES_MAX as usize) {
            let chunk = &mut buffer[..(self.file_bytes - start).min(READ_AHEAD_BYTES_MAX) as usize];
            self.file.read_at(chunk, start)?;
            for (offset, slot) in (start..).step_by(ALIGN_BYTES).zip(chunk.chunks(ALIGN_BYTES)) {
                let Some(header) = Header::parse(slot, self.segment_id) else { continue };
                // Frames 0 and 1 become durable together, so neither vouches for the other.
                let later = Position { offset, number: header.number };
                if later.number > bad.number.max(1) && self.is_valid_at(later)? {
                    // Beside a running server, the bad frame may have been half written when it was read.
                    return match self.is_valid_at(bad)? {
                        true => Ok(None),
                        false => Err(self.damage("a frame fails its checksum, and later frames are intact")),
                    };
                }
                torn_until = torn_until.max(Some((offset + header.frame_bytes()).min(self.file_bytes)));
            }
        }
        Ok(torn_until)
    }
}
