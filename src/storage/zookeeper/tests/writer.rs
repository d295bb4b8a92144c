//! Writes files as ZooKeeper would, while a `Tree` takes the same changes and so knows the right outcome.

use std::io::Write;

use fastrand::Rng;
use flate2::write::GzEncoder;

use crate::protocol::{Acl, EncodedAcl, Permissions, Put, path};
use crate::storage::zookeeper::compression::SNAPPY_MAGIC;
use crate::storage::zookeeper::node::{Digest, StoredStat, password_of, stored_path};
use crate::tree::{Change, Changes, NodeId, NodeKind, Record, Source, Tree, Txn};

pub struct Writer {
    pub tree: Tree,
    /// Writes as 3.4 did: no digests, and no list at the end of a session.
    pub is_old: bool,
    /// Added to each digest that is written.
    pub digest_error: u64,
    /// The payloads that are in no file yet.
    pub records: Vec<Vec<u8>>,
    /// Each ACL that a node has had; its key is its place, from 1.
    acls: Vec<Vec<u8>>,
    random: Rng,
}

impl Writer {
    pub fn new(seed: u64) -> Self {
        let acls = vec![Acl::encode_list(&[Acl::anyone(Permissions::READ)])];
        let (tree, random) = (Tree::default(), Rng::with_seed(seed));
        Self { tree, is_old: false, digest_error: 0, records: Vec::new(), acls, random }
    }

    pub fn create(&mut self, path: &str, data: &[u8], kind: NodeKind) {
        let change =
            Change::Create { path, data: Some(data), acl: EncodedAcl::OPEN, kind, wants_stat: false };
        self.change(kind.owner().unwrap_or(1), &[change]);
    }

    /// More than one change makes a multi.
    pub fn change(&mut self, session: i64, changes: &[Change]) {
        let zxid = self.tree.zxid() + 1;
        let parts: Vec<_> = changes.iter().map(|&change| self.apply_change(zxid, session, change)).collect();
        match &parts[..] {
            [(kind, body)] => self.log(session, *kind, body),
            parts => self.log(session, 14, &multi(parts)),
        }
    }

    pub fn open_session(&mut self, session: i64) {
        self.apply(
            self.tree.zxid() + 1,
            session,
            Txn::OpenSession { timeout_ms: 4000, password: password_of(session) },
        );
        self.log(session, -10, &4000_i32.to_be_bytes());
    }

    pub fn close_session(&mut self, session: i64) {
        let mut body = Vec::new();
        if !self.is_old && self.random.bool() {
            let owned = self.tree.session(session).unwrap().ephemerals();
            body.put_list(owned, |out, id| out.put_text(&self.tree.path_of(id)));
        }
        self.apply(self.tree.zxid() + 1, session, Txn::CloseSession);
        self.log(session, -11, &body);
    }

    /// Its first part has a real body, which must not be applied.
    pub fn fail_multi(&mut self, victim: &str) {
        let mut delete = Vec::new();
        delete.put_text(victim);
        self.tree.restore_zxid(self.tree.zxid() + 1);
        self.log(1, 14, &multi(&[(2, delete), (-1, (-101_i32).to_be_bytes().into())]));
    }

    pub fn reconfig(&mut self, config: &str) {
        let mut body = Vec::new();
        body.put_text(path::CONFIG);
        body.put_text(config);
        body.put_i32(-1);
        self.apply(self.tree.zxid() + 1, 1, Txn::Reconfig { config });
        self.log(1, 16, &body);
    }

    /// Few names, so that nodes are deleted and made again while a snapshot is written.
    pub fn random_steps(&mut self, count: usize) {
        let end = self.records.len() + count;
        while self.records.len() < end {
            let depth = self.random.usize(1..=3);
            let path: String = (0..depth).map(|_| ["/a", "/é"][self.random.usize(..2)]).collect();
            let session = [7, i64::MIN + 9][self.random.usize(..2)];
            let acl = Acl::encode_list(&[Acl::new(
                Permissions::ALL,
                "ip",
                format!("10.0.0.{}", self.random.u8(..)),
            )]);
            let acl = if self.random.bool() { EncodedAcl(&acl) } else { EncodedAcl::OPEN };
            let bytes = [self.random.u8(..), 0x42];
            let (path, data) = (&path[..], [None, Some(&[][..]), Some(&bytes[..])][self.random.usize(..3)]);
            let parent =
                self.tree.find(path::split(path).unwrap().0).map(|id| self.tree.node(id).meta().kind);
            let is_leaf = self.tree.find(path).map(|id| self.tree.children(id).count() == 0);
            let kinds = [
                NodeKind::Persistent,
                NodeKind::Container,
                NodeKind::Ttl { ttl_ms: 99 },
                NodeKind::Ephemeral { session },
            ];
            let create = Change::Create {
                path,
                data,
                acl,
                kind: kinds[self.random.usize(..4)],
                wants_stat: self.random.bool(),
            };
            match (is_leaf, self.random.usize(..12)) {
                _ if self.tree.session(session).is_none() => self.open_session(session),
                (_, 0) => self.close_session(session),
                (None, _) if parent.is_some_and(|kind| kind.owner().is_none()) => {
                    self.change(session, &[create])
                }
                (Some(true), 1..8) => self.change(session, &[Change::Delete { path }]),
                (Some(true), 8) => self.change(session, &[Change::Check, Change::Delete { path }, create]),
                (Some(_), 9) => self.change(session, &[Change::SetData { path, data }]),
                (Some(_), 10) => self.change(session, &[Change::SetAcl { path, acl }]),
                (Some(_), 11) => self.fail_multi(path),
                _ => {}
            }
        }
    }

    /// A log of the records so far, with room to spare.
    pub fn take_log(&mut self) -> Vec<u8> {
        let mut out = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec();
        for payload in self.records.drain(..) {
            out.put_u64(simd_adler32::adler32(&&payload[..]).into());
            out.put_bytes(&payload);
            out.put_u8(0x42);
        }
        out.extend([0; 40]);
        out
    }

    /// Takes up to `steps_max` random steps before each node.
    pub fn snapshot(&mut self, steps_max: usize) -> Vec<u8> {
        let mut out = b"ZKSN\0\0\0\x02\xff\xff\xff\xff\xff\xff\xff\xff".to_vec();
        out.put_list(self.tree.sessions(), |out, (id, session)| {
            out.put_i64(id);
            out.put_i32(session.timeout_ms);
        });
        out.put_list(self.acls.iter().enumerate(), |out, (place, list)| {
            out.put_i64(place as i64 + 1);
            out.put_raw(list);
        });
        let mut unvisited = vec![path::ROOT.to_owned()];
        while let Some(path) = unvisited.pop() {
            let steps = self.random.usize(..=steps_max);
            self.random_steps(steps);
            let Some(id) = self.tree.find(&path).filter(|_| !self.is_old || path != path::CONFIG) else {
                continue;
            };
            let node = self.tree.node(id);
            let place = self.acls.iter().position(|list| list == self.tree.acl(node).encoded().0);
            out.put_text(stored_path(&path));
            out.put_nullable_bytes(node.data());
            out.put_i64(place.map_or(-1, |place| place as i64 + 1));
            StoredStat::from_meta(node.meta()).encode(&mut out);
            let first = unvisited.len();
            unvisited.extend(self.tree.children(id).map(|child| self.tree.path_of(child)));
            unvisited[first..].sort();
        }
        out.put_text("/");
        seal(&mut out);
        if !self.is_old {
            out.put_i64(self.tree.zxid());
            out.put_i32(Digest::VERSION);
            out.put_u64(self.digest());
            seal(&mut out);
        }
        out
    }

    fn digest(&self) -> u64 {
        let paths = self.tree.subtree(NodeId::ROOT).map(|id| (self.tree.path_of(id), self.tree.node(id)));
        let counted = paths.filter(|(path, _)| !path.starts_with("/zookeeper/"));
        let crcs = counted.map(|(path, node)| {
            let stat = StoredStat::from_meta(node.meta());
            let mut bytes = [stored_path(&path).as_bytes(), node.data().unwrap_or_default()].concat();
            [stat.czxid, stat.mzxid, stat.pzxid, stat.ctime, stat.mtime]
                .into_iter()
                .for_each(|it| bytes.put_i64(it));
            [stat.version, stat.cversion, stat.aversion].into_iter().for_each(|it| bytes.put_i32(it));
            bytes.put_i64(stat.owner);
            u64::from(crc32fast::hash(&bytes))
        });
        crcs.sum::<u64>() + self.digest_error
    }

    fn apply(&mut self, zxid: i64, session: i64, txn: Txn) {
        let source = Source { session, ..Source::default() };
        self.tree.apply(&Record { zxid, time_ms: zxid * 10, boot: 0, source, txn }, &mut |_, _| {}).unwrap();
    }

    /// Gives the type and the body that ZooKeeper logs for it.
    fn apply_change(&mut self, zxid: i64, session: i64, change: Change) -> (i32, Vec<u8>) {
        let mut encoded = Vec::new();
        change.encode(&mut encoded);
        self.apply(zxid, session, Txn::Multi(Changes(&encoded)));
        if let Change::Create { acl, .. } | Change::SetAcl { acl, .. } = change
            && acl != EncodedAcl::OPEN
        {
            self.acls.push(acl.0.into());
        }
        let meta = |path| self.tree.node(self.tree.find(path).unwrap()).meta();
        let mut body = Vec::new();
        let kind = match change {
            Change::Create { path, data, acl, kind, wants_stat } => {
                body.put_text(path);
                body.put_nullable_bytes(data);
                body.put_raw(acl.0);
                if matches!(kind, NodeKind::Persistent | NodeKind::Ephemeral { .. }) {
                    body.put_bool(kind.owner().is_some());
                }
                body.put_i32(meta(path::split(path).unwrap().0).children_created as i32);
                match kind {
                    NodeKind::Container => 19,
                    NodeKind::Ttl { ttl_ms } => {
                        body.put_i64(ttl_ms);
                        21
                    }
                    _ => [1, 15][usize::from(wants_stat)],
                }
            }
            Change::Delete { path } => {
                body.put_text(path);
                [2, 20][zxid as usize % 2]
            }
            Change::SetData { path, data } => {
                body.put_text(path);
                body.put_nullable_bytes(data);
                body.put_i32(meta(path).version);
                5
            }
            Change::SetAcl { path, acl } => {
                body.put_text(path);
                body.put_raw(acl.0);
                body.put_i32(meta(path).aversion);
                7
            }
            Change::Check => {
                body.put_text(path::ROOT);
                body.put_i32(-1);
                13
            }
        };
        (kind, body)
    }

    fn log(&mut self, session: i64, kind: i32, body: &[u8]) {
        let mut payload = Vec::new();
        payload.put_i64(session);
        payload.put_i32(0);
        payload.put_i64(self.tree.zxid());
        payload.put_i64(self.tree.zxid() * 10);
        payload.put_i32(kind);
        payload.put_raw(body);
        if !self.is_old {
            payload.put_i32(Digest::VERSION);
            payload.put_u64(self.digest());
        }
        self.records.push(payload);
    }
}

fn multi(parts: &[(i32, Vec<u8>)]) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_list(parts, |out, (kind, body)| {
        out.put_i32(*kind);
        out.put_bytes(body);
    });
    out
}

fn seal(out: &mut Vec<u8>) {
    out.put_u64(simd_adler32::adler32(&&out[..]).into());
    out.put_text("/");
}

pub fn compressed(suffix: &str, bytes: &[u8]) -> Vec<u8> {
    match suffix {
        ".gz" => {
            let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
            encoder.write_all(bytes).unwrap();
            encoder.finish().unwrap()
        }
        ".snappy" => {
            let mut out = [&SNAPPY_MAGIC[..], &[0, 0, 0, 1, 0, 0, 0, 1]].concat();
            bytes
                .chunks(200)
                .for_each(|block| out.put_bytes(&snap::raw::Encoder::new().compress_vec(block).unwrap()));
            out
        }
        _ => bytes.into(),
    }
}
