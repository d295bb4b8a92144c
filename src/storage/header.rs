//! The 64 bytes that begin every file: a magic, the format's version, three numbers and a checksum.

use std::path::Path;

use super::error::{Error, Result};
use super::folder::File;
use crate::protocol::{Malformed, Put, Reader};

pub const HEADER_BYTES: usize = 64;
const CHECKED_BYTES: usize = HEADER_BYTES - 4;
const VERSION: u32 = 1;

pub type Magic = [u8; 8];

pub fn encode(magic: Magic, numbers: [u64; 3]) -> Vec<u8> {
    let mut bytes = magic.to_vec();
    bytes.put_u32(VERSION);
    numbers.into_iter().for_each(|number| bytes.put_u64(number));
    bytes.resize(CHECKED_BYTES, 0);
    bytes.put_u32(crc32c::crc32c(&bytes));
    bytes
}

pub fn decode(magic: Magic, bytes: &[u8], path: &Path) -> Result<[u64; 3]> {
    let fields = || {
        let mut reader = Reader::new(bytes);
        let checked = reader.take(CHECKED_BYTES)?;
        let is_intact = reader.u32()? == crc32c::crc32c(checked);
        let mut reader = Reader::new(checked);
        if !is_intact || reader.array()? != magic {
            return Err(Malformed);
        }
        Ok((reader.u32()?, [reader.u64()?, reader.u64()?, reader.u64()?]))
    };
    match fields() {
        Ok((VERSION, numbers)) => Ok(numbers),
        Ok((version, _)) => Err(Error::Mismatch(format!(
            "{} has format version {version} and this Rookery reads version {VERSION}; \
             run the release that wrote it",
            path.display()
        ))),
        Err(Malformed) => Err(Error::damaged(path, 0, "its header is cut short or fails its checksum")),
    }
}

pub fn read(magic: Magic, file: &File) -> Result<[u64; 3]> {
    decode(magic, &file.read(0, file.size()?.min(HEADER_BYTES as u64))?, &file.path)
}
