//! One of ZooKeeper's log files: its records, and the difference between a torn tail and damage.
//!
//! ZooKeeper takes any record without its end mark for the end of the file, and so drops in silence all that
//! follows a damaged length. Here a tail is torn only if nothing but zeros comes after it.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};

use anyhow::{Result, bail, ensure};
use simd_adler32::Adler32;

use super::Options;
use crate::protocol::Reader;

pub const MAGIC: &[u8; 4] = b"ZKLG";
pub const END_MARK: u8 = 0x42;
const HEADER_BYTES: usize = 16;
/// The checksum and the length.
const PREFIX_BYTES: usize = 12;

pub struct LogReader<R> {
    source: BufReader<R>,
    record: Vec<u8>,
    record_bytes_max: usize,
    /// Where the last whole record ends.
    pub offset: u64,
    /// Whether the file ended in a part of a record.
    pub torn: bool,
}

impl<R: Read + Seek> LogReader<R> {
    pub fn open(source: R, options: &Options) -> Result<Self> {
        let source = BufReader::with_capacity(256 << 10, source);
        let record_bytes_max = options.record_bytes_max();
        let mut log = Self { source, record: Vec::new(), record_bytes_max, offset: 0, torn: false };
        log.read(HEADER_BYTES)?;
        log.offset = log.record.len() as u64;
        // A crash can leave a new file with a part of its header, or none.
        let is_log = log.record.iter().zip(MAGIC).all(|(found, expected)| found == expected);
        ensure!(
            is_log || is_zeros(&log.record) && log.only_zeros_remain()?,
            "it does not start like a ZooKeeper log"
        );
        Ok(log)
    }

    /// The next record's payload.
    pub fn next(&mut self) -> Result<Option<&[u8]>> {
        let whole = self.read_record().or_else(|_| {
            // A running ZooKeeper may have written here since, which a second look tells from damage.
            self.source.seek(SeekFrom::Start(self.offset))?;
            self.read_record()
        })?;
        if !whole {
            return Ok(None);
        }
        self.offset += self.record.len() as u64;
        Ok(Some(&self.record[PREFIX_BYTES..self.record.len() - 1]))
    }

    /// False at the end of the log.
    fn read_record(&mut self) -> Result<bool> {
        self.record.clear();
        if self.read(PREFIX_BYTES)? {
            let prefix = &mut Reader::new(&self.record);
            let (checksum, length) = (prefix.u64()?, prefix.u32()? as usize);
            ensure!(length <= self.record_bytes_max, "a record claims {length} bytes");
            let complete = self.read(length + 1)?;
            let body = &self.record[PREFIX_BYTES..];
            if complete && length > 0 && body[length] == END_MARK {
                ensure!(
                    u64::from(simd_adler32::adler32(&&body[..length])) == checksum,
                    "a checksum does not match"
                );
                return Ok(true);
            }
            ensure!(!ends_early(body, checksum), "a record's length is wrong");
            if complete && (body[length] != 0 || !self.only_zeros_remain()?) {
                bail!("a record is broken, and more follows it");
            }
        }
        self.torn = !is_zeros(&self.record);
        Ok(false)
    }

    /// Appends to the record; false if the file ends first.
    fn read(&mut self, count: usize) -> io::Result<bool> {
        Ok(self.source.by_ref().take(count as u64).read_to_end(&mut self.record)? == count)
    }

    fn only_zeros_remain(&mut self) -> io::Result<bool> {
        loop {
            let arrived = self.source.fill_buf()?;
            if arrived.is_empty() || !is_zeros(arrived) {
                return Ok(arrived.is_empty());
            }
            let count = arrived.len();
            self.source.consume(count);
        }
    }
}

/// Whether a whole record with this checksum lies at the start of `body`.
fn ends_early(body: &[u8], checksum: u64) -> bool {
    let mut sum = Adler32::new();
    body.split_inclusive(|&byte| byte == END_MARK).filter_map(|piece| piece.strip_suffix(&[END_MARK])).any(
        |piece| {
            sum.write(piece);
            let matches = u64::from(sum.finish()) == checksum;
            sum.write(&[END_MARK]);
            matches
        },
    )
}

fn is_zeros(bytes: &[u8]) -> bool {
    // Without an early exit this runs on whole vectors, and a log ends in megabytes of zeros.
    bytes.iter().fold(0, |all, byte| all | byte) == 0
}
