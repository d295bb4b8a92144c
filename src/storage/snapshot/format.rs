//! A snapshot's bytes: the file header, a block of metadata, the tree's blocks and an end mark.

use std::path::PathBuf;

use bytes::Buf;
use raft::eraftpb::ConfState;

use crate::protocol::{Malformed, Put, Reader};
use crate::storage::error::{Error, Result};
use crate::storage::header::{self, HEADER_BYTES, Magic};
use crate::tree::{Loader, Tree};

const MAGIC: Magic = *b"ROOKSNAP";
/// A block's length, its checksum, and a checksum of those two.
const BLOCK_HEADER_BYTES: usize = 12;
/// In place of a length.
const END_MARK: u32 = u32::MAX;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SnapshotMeta {
    /// The last entry that the tree reflects.
    pub index: u64,
    pub term: u64,
    pub conf_state: ConfState,
    pub ensemble_id: u128,
    /// The host's own description of the members.
    pub membership: String,
    pub last_zxid: i64,
}

impl SnapshotMeta {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u64(self.index);
        out.put_u64(self.term);
        let ConfState { voters, learners, voters_outgoing, learners_next, auto_leave, .. } = &self.conf_state;
        for members in [voters, learners, voters_outgoing, learners_next] {
            out.put_list(members, |out, member| out.put_u64(*member));
        }
        out.put_bool(*auto_leave);
        out.put_raw(&self.ensemble_id.to_be_bytes());
        out.put_text(&self.membership);
        out.put_i64(self.last_zxid);
    }

    pub fn decode(reader: &mut Reader) -> std::result::Result<Self, Malformed> {
        Ok(Self {
            index: reader.u64()?,
            term: reader.u64()?,
            conf_state: ConfState {
                voters: reader.list(Reader::u64)?,
                learners: reader.list(Reader::u64)?,
                voters_outgoing: reader.list(Reader::u64)?,
                learners_next: reader.list(Reader::u64)?,
                auto_leave: reader.bool()?,
                ..ConfState::default()
            },
            ensemble_id: u128::from_be_bytes(reader.array()?),
            membership: reader.str()?.to_owned(),
            last_zxid: reader.i64()?,
        })
    }
}

/// Each block's checksum continues the last one's, so that none can be dropped, repeated or moved.
pub struct Encoder {
    /// Bytes to be written. The caller empties it.
    pub out: Vec<u8>,
    checksum: u32,
}

impl Encoder {
    pub fn new(meta: &SnapshotMeta) -> Self {
        let (mut encoder, mut block) = (Self { out: header::encode(MAGIC, [0; 3]), checksum: 0 }, Vec::new());
        meta.encode(&mut block);
        encoder.put_block(&block);
        encoder
    }

    pub fn put_block(&mut self, block: &[u8]) {
        assert!(block.len() < END_MARK as usize, "a snapshot block is too large");
        self.checksum = crc32c::crc32c_append(self.checksum, block);
        self.put_block_header(block.len() as u32);
        self.out.put_raw(block);
    }

    pub fn put_end(&mut self) {
        self.put_block_header(END_MARK);
    }

    fn put_block_header(&mut self, length: u32) {
        let start = self.out.len();
        self.out.put_u32(length);
        self.out.put_u32(self.checksum);
        self.out.put_u32(crc32c::crc32c(&self.out[start..]));
    }
}

/// Takes a snapshot in pieces of any size, and holds little more than one block at a time.
pub struct Decoder {
    path: PathBuf,
    /// Bytes that have arrived, from `offset` on. The caller adds to it.
    pub input: Vec<u8>,
    offset: u64,
    checksum: u32,
    pub meta: Option<SnapshotMeta>,
    /// `None` if only the metadata is wanted.
    loader: Option<Loader>,
    has_ended: bool,
}

impl Decoder {
    pub fn new(path: PathBuf, loader: Option<Loader>) -> Self {
        Self { path, input: Vec::new(), offset: 0, checksum: 0, meta: None, loader, has_ended: false }
    }

    /// Uses up every whole block in `input`.
    pub fn advance(&mut self) -> Result<()> {
        let (mut input, mut used) = (std::mem::take(&mut self.input), 0);
        while let Some(bytes) = self.step(&input[used..])? {
            used += bytes;
            self.offset += bytes as u64;
        }
        input.drain(..used);
        self.input = input;
        Ok(())
    }

    /// Decodes one piece and gives its size, or `None` until all of it is there.
    fn step(&mut self, bytes: &[u8]) -> Result<Option<usize>> {
        if self.offset == 0 {
            let header = bytes.get(..HEADER_BYTES);
            return header
                .map(|header| header::decode(MAGIC, header, &self.path).map(|_| HEADER_BYTES))
                .transpose();
        }
        if self.has_ended || (self.meta.is_some() && self.loader.is_none()) {
            return Ok(None);
        }
        let Some((mut header, rest)) = bytes.split_at_checked(BLOCK_HEADER_BYTES) else { return Ok(None) };
        let (length, checksum) = (header.get_u32(), header.get_u32());
        if header.get_u32() != crc32c::crc32c(&bytes[..8]) {
            return Err(self.damage("a block's header fails its checksum"));
        }
        self.has_ended = length == END_MARK;
        let Some(block) = rest.get(..if self.has_ended { 0 } else { length as usize }) else {
            return Ok(None);
        };
        self.checksum = crc32c::crc32c_append(self.checksum, block);
        if self.checksum != checksum {
            return Err(self.damage("a block fails its checksum"));
        }
        let is_sound = match (&self.meta, &mut self.loader) {
            (None, _) => {
                SnapshotMeta::decode(&mut Reader::new(block)).map(|meta| self.meta = Some(meta)).is_ok()
            }
            (Some(_), Some(loader)) => self.has_ended || loader.add_block(block).is_ok(),
            (Some(_), None) => true,
        };
        is_sound
            .then_some(Some(BLOCK_HEADER_BYTES + block.len()))
            .ok_or_else(|| self.damage("a block is malformed"))
    }

    pub fn finish(mut self) -> Result<(SnapshotMeta, Tree)> {
        match (self.meta.take(), self.loader.take()) {
            (Some(meta), Some(loader)) if self.has_ended && self.input.is_empty() => {
                Ok((meta, loader.finish().map_err(|_| self.damage("its blocks do not make a tree"))?))
            }
            _ if self.has_ended => Err(self.damage("bytes follow its end mark")),
            _ => Err(self.damage("it is cut short")),
        }
    }

    pub fn damage(&self, cause: &str) -> Error {
        Error::damaged(&self.path, self.offset, cause)
    }
}
