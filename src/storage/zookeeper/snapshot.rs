//! ZooKeeper's snapshot format, on any stream: sessions, the ACL table, nodes, and seals.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, bail, ensure};
use simd_adler32::Adler32;

use super::Options;
use super::node::{Digest, StoredStat, stored_path};
use crate::protocol::{EncodedAcl, Put, Reader, path};
use crate::tree::{NodeId, Tree};

const MAGIC: &[u8; 4] = b"ZKSN";
/// Ends the nodes and each seal. No node has it as its path, because the root's is empty.
const END: &str = "/";
const OPEN_ACL_KEY: i64 = -1;
const SEAL_BYTES: usize = 13;
const BUFFER_BYTES: usize = 256 << 10;
/// The ACL table may be as large as this many records.
const ACL_TABLE_RECORDS_MAX: usize = 8;

/// What precedes the nodes.
#[derive(Default)]
pub(super) struct Tables {
    /// Each session's timeout in milliseconds.
    pub sessions: BTreeMap<i64, i32>,
    acls: HashMap<i64, Box<[u8]>, ahash::RandomState>,
}

pub(super) struct StoredNode<'a> {
    pub path: &'a str,
    pub data: Option<&'a [u8]>,
    /// `None` if it was set after the table was written. The log then has it.
    pub acl: Option<EncodedAcl<'a>>,
    pub stat: StoredStat,
}

/// The digest of the tree at one zxid, as ZooKeeper recorded it.
#[derive(Clone, Copy)]
pub(super) struct Checkpoint {
    pub zxid: i64,
    pub digest: u64,
}

/// Reads in three steps: `open`, `next_node` until there is none, and `finish`, which alone proves the rest.
pub(super) struct SnapshotReader<R> {
    tables: Tables,
    input: Input<R>,
    has_root: bool,
}

impl<R: Read> SnapshotReader<R> {
    pub fn open(source: R, options: &Options) -> Result<Self> {
        let mut input = Input {
            source: BufReader::with_capacity(BUFFER_BYTES, source),
            record: Vec::new(),
            record_bytes_max: options.record_bytes_max(),
            checksum: Adler32::new(),
        };
        ensure!(input.take(16)?.starts_with(MAGIC), "it does not start like a ZooKeeper snapshot");
        let mut tables = Tables::default();
        for _ in 0..input.count()? {
            let mut entry = Reader::new(input.next_record().take(12)?);
            ensure!(tables.sessions.insert(entry.i64()?, entry.i32()?).is_none(), "a session comes twice");
        }
        let mut table_bytes = 0;
        for _ in 0..input.count()? {
            let key = Reader::new(input.next_record().take(8)?).i64()?;
            for _ in 0..input.count()? {
                input.take(4)?;
                input.buffer()?;
                input.buffer()?;
            }
            table_bytes += input.record.len();
            ensure!(
                table_bytes / ACL_TABLE_RECORDS_MAX <= input.record_bytes_max,
                "its ACL table is too large"
            );
            ensure!(tables.acls.insert(key, input.record[8..].into()).is_none(), "an ACL key comes twice");
        }
        Ok(Self { tables, input, has_root: false })
    }

    pub fn next_node(&mut self) -> Result<Option<(StoredNode<'_>, &Tables)>> {
        if self.input.next_record().buffer()? == END.as_bytes() {
            return Ok(None);
        }
        self.input.buffer()?;
        self.input.take(8 + StoredStat::BYTES)?;
        let reader = &mut Reader::new(&self.input.record);
        let path = reader.str().context("a node's path is not text")?;
        let (data, key, stat) = (reader.nullable_bytes()?, reader.i64()?, StoredStat::decode(reader)?);
        match std::mem::replace(&mut self.has_root, true) {
            true => ensure!(path.starts_with('/'), "a node's path is not absolute"),
            false => ensure!(path.is_empty(), "its first node is not the root"),
        }
        let acl = match key {
            OPEN_ACL_KEY => Some(EncodedAcl::OPEN),
            _ => self.tables.acls.get(&key).map(|list| EncodedAcl(list)),
        };
        let path = if path.is_empty() { path::ROOT } else { path };
        Ok(Some((StoredNode { path, data, acl, stat }, &self.tables)))
    }

    /// Checks the seals, and gives the digest from when the snapshot ended, if there is one.
    pub fn finish(mut self) -> Result<(Tables, Option<Checkpoint>)> {
        self.input.seal()?;
        // The digest and the last zxid are both optional and unmarked, so only the length tells them apart.
        let mut rest = Vec::new();
        self.input.source.take(256).read_to_end(&mut rest)?;
        let Input { record, record_bytes_max, checksum, .. } = self.input;
        let mut input = Input { source: BufReader::new(&rest[..]), record, record_bytes_max, checksum };
        let mut checkpoint = None;
        if rest.len() > 8 + SEAL_BYTES {
            let zxid = Reader::new(input.take(8)?).i64()?;
            match Reader::new(input.take(4)?).i32()? {
                ..Digest::VERSION => _ = input.buffer()?,
                version => {
                    let digest = Reader::new(input.take(8)?).u64()?;
                    checkpoint =
                        (version == Digest::VERSION && zxid != 0).then_some(Checkpoint { zxid, digest });
                }
            }
            input.seal()?;
        }
        if !input.source.fill_buf()?.is_empty() {
            input.take(8)?;
            input.seal()?;
        }
        ensure!(input.source.fill_buf()?.is_empty(), "more follows its last seal");
        Ok((self.tables, checkpoint))
    }
}

pub(super) fn is_cut_short(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::UnexpectedEof)
}

/// Gathers the fields of one record at a time, and sums all that has passed.
struct Input<R> {
    source: BufReader<R>,
    record: Vec<u8>,
    record_bytes_max: usize,
    checksum: Adler32,
}

impl<R: Read> Input<R> {
    fn next_record(&mut self) -> &mut Self {
        self.checksum.write(&self.record);
        self.record.clear();
        self
    }

    fn take(&mut self, count: usize) -> Result<&[u8]> {
        let (start, end) = (self.record.len(), self.record.len() + count);
        ensure!(end <= self.record_bytes_max, "a record claims more than {} bytes", self.record_bytes_max);
        while self.record.len() < end {
            let arrived = self.source.fill_buf()?;
            let used = arrived.len().min(end - self.record.len());
            if used == 0 {
                bail!(io::Error::new(io::ErrorKind::UnexpectedEof, "it is cut short"));
            }
            self.record.extend_from_slice(&arrived[..used]);
            self.source.consume(used);
        }
        Ok(&self.record[start..])
    }

    /// A count or a length, with null as 0.
    fn count(&mut self) -> Result<usize> {
        let count = Reader::new(self.take(4)?).i32()?;
        ensure!(count >= -1, "a length is negative");
        Ok(count.max(0) as usize)
    }

    fn buffer(&mut self) -> Result<&[u8]> {
        let length = self.count()?;
        self.take(length)
    }

    fn seal(&mut self) -> Result<()> {
        let expected = seal(self.next_record().checksum.finish());
        ensure!(self.take(SEAL_BYTES)? == expected, "its checksum does not match");
        Ok(())
    }
}

fn seal(checksum: u32) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u64(checksum.into());
    out.put_text(END);
    out
}

/// Writes the tree as ZooKeeper 3.9 does by default, which is the form that its `restore` command takes.
pub fn write(tree: &Tree, sink: impl Write) -> io::Result<()> {
    let mut out = write_nodes(tree, sink)?;
    // Zxid 0 turns the comparison off: the digest would depend on the charset of the JVM that reads it.
    out.pending.put_i64(0);
    out.pending.put_i32(Digest::VERSION);
    out.pending.put_u64(0);
    out.seal()?;
    out.pending.put_i64(tree.zxid());
    out.seal()?;
    out.finish()
}

/// Writes a snapshot that ZooKeeper starts from whatever its settings, and so has no optional part: with
/// `digest.enabled=false`, 3.9 would take the digest for the last zxid and refuse the file.
pub fn write_for_start(tree: &Tree, sink: impl Write) -> io::Result<()> {
    write_nodes(tree, sink)?.finish()
}

fn write_nodes<W: Write>(tree: &Tree, sink: W) -> io::Result<Output<W>> {
    let mut out = Output { sink, pending: Vec::new(), checksum: Adler32::new() };
    out.pending.put_raw(MAGIC);
    out.pending.put_i32(2);
    out.pending.put_i64(-1);
    let sessions: BTreeMap<_, _> = tree.sessions().map(|(id, session)| (id, session.timeout_ms)).collect();
    out.pending.put_list(sessions, |out, (id, timeout_ms)| {
        out.put_i64(id);
        out.put_i32(timeout_ms);
    });
    let mut keys = HashMap::<_, _, ahash::RandomState>::default();
    for acl in tree.subtree(NodeId::ROOT).map(|id| tree.acl(tree.node(id))).filter(|acl| !acl.is_open()) {
        let next = keys.len() as i64 + 1;
        keys.entry(acl.encoded().0).or_insert(next);
    }
    out.pending.put_list(&keys, |out, (list, &key)| {
        out.put_i64(key);
        out.put_raw(list);
    });
    for id in tree.subtree(NodeId::ROOT) {
        let node = tree.node(id);
        out.pending.put_text(stored_path(&tree.path_of(id)));
        out.pending.put_nullable_bytes(node.data());
        out.pending.put_i64(keys.get(tree.acl(node).encoded().0).copied().unwrap_or(OPEN_ACL_KEY));
        StoredStat::from_meta(node.meta()).encode(&mut out.pending);
        if out.pending.len() >= BUFFER_BYTES {
            out.drain()?;
        }
    }
    out.pending.put_text(END);
    out.seal()?;
    Ok(out)
}

struct Output<W> {
    sink: W,
    pending: Vec<u8>,
    checksum: Adler32,
}

impl<W: Write> Output<W> {
    fn finish(mut self) -> io::Result<()> {
        self.drain()?;
        self.sink.flush()
    }

    fn drain(&mut self) -> io::Result<()> {
        self.checksum.write(&self.pending);
        self.sink.write_all(&self.pending)?;
        self.pending.clear();
        Ok(())
    }

    fn seal(&mut self) -> io::Result<()> {
        self.drain()?;
        self.pending.put_raw(&seal(self.checksum.finish()));
        Ok(())
    }
}
