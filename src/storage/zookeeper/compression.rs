//! The wrappings that a snapshot file may have. Its suffix picks one.

use std::io::{self, Cursor, Read};
use std::path::Path;

use flate2::read::GzDecoder;

/// snappy-java's own stream, which is not the standard snappy framing.
pub const SNAPPY_MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// ZooKeeper writes blocks of 32 KiB.
const SNAPPY_BLOCK_BYTES_MAX: usize = 4 << 20;

pub fn unwrapped<'a>(path: &Path, mut file: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    Ok(match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("gz") => Box::new(GzDecoder::new(file)),
        Some("snappy") => {
            let mut header = [0; 16];
            file.read_exact(&mut header)?;
            if !header.starts_with(SNAPPY_MAGIC) {
                return Err(io::Error::other("it does not start like a snappy stream"));
            }
            Box::new(Snappy { file, packed: Vec::new(), block: Cursor::default() })
        }
        _ => Box::new(file),
    })
}

struct Snappy<R> {
    file: R,
    packed: Vec<u8>,
    block: Cursor<Vec<u8>>,
}

impl<R: Read> Snappy<R> {
    fn read_packed(&mut self, count: usize) -> io::Result<usize> {
        self.packed.clear();
        self.file.by_ref().take(count as u64).read_to_end(&mut self.packed)
    }

    /// False at the end of the stream.
    fn next_block(&mut self) -> io::Result<bool> {
        let bounded = |length| match length {
            ..=SNAPPY_BLOCK_BYTES_MAX => Ok(length),
            _ => Err(io::Error::other(format!("a snappy block claims {length} bytes"))),
        };
        if self.read_packed(4)? == 0 {
            return Ok(false);
        }
        let length = self.packed[..].try_into().or(Err(io::ErrorKind::UnexpectedEof))?;
        let length = bounded(u32::from_be_bytes(length) as usize)?;
        if self.read_packed(length)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        bounded(snap::raw::decompress_len(&self.packed)?)?;
        self.block = Cursor::new(snap::raw::Decoder::new().decompress_vec(&self.packed)?);
        Ok(true)
    }
}

impl<R: Read> Read for Snappy<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.position() == self.block.get_ref().len() as u64 && self.next_block()? {}
        self.block.read(buffer)
    }
}
