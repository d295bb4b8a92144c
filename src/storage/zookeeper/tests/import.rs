use std::fs;

use super::Dirs;
use super::writer::{Writer, compressed};
use crate::protocol::path;
use crate::storage::zookeeper::node::kind_of;
use crate::storage::zookeeper::{Folder, Options, import, password_of, snapshot};
use crate::tree::{NodeKind, Tree};

fn data_of<'a>(tree: &'a Tree, path: &str) -> Option<&'a [u8]> {
    tree.node(tree.find(path)?).data()
}

#[test]
fn a_fuzzy_snapshot_and_its_logs_give_the_true_tree() {
    for seed in 0..240 {
        let (dirs, mut writer) = (Dirs::new(), Writer::new(seed));
        writer.is_old = seed % 4 == 0;
        writer.random_steps(30);
        let (start, suffix) = (writer.tree.zxid(), ["", ".gz", ".snappy"][seed as usize % 3]);
        dirs.put(
            &format!("snapshot.{start:x}{suffix}"),
            compressed(suffix, &writer.snapshot(seed as usize % 25)),
        );
        dirs.put("log.1", writer.take_log());
        let next = writer.tree.zxid() + 1;
        writer.random_steps(1 + seed as usize % 5);
        dirs.put(&format!("log.{next:x}"), writer.take_log());

        let imported = dirs.import().unwrap_or_else(|error| panic!("seed {seed}: {error:#}"));
        assert_eq!(imported.tree.digest(), writer.tree.digest(), "seed {seed}");
        assert_eq!(imported.last_zxid, writer.tree.zxid());
        assert_eq!(imported.verified_zxid, (!writer.is_old).then_some(imported.last_zxid));
        assert_eq!(imported.warnings, [""; 0]);
    }
}

#[test]
fn every_earlier_state_can_be_had() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(1));
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(20);
    dirs.put("snapshot.14", writer.snapshot(6));
    dirs.put("log.1", writer.take_log());
    let folder = Folder::open(&dirs.folders.data, &dirs.folders.log, &Options::default()).unwrap();
    for zxid in 0..=writer.tree.zxid() {
        let state = folder.load(Some(zxid)).unwrap();
        assert_eq!((state.tree.zxid(), state.verified_zxid), (zxid, (zxid > 0).then_some(zxid)));
    }
}

#[test]
fn an_export_imports_as_the_same_tree() {
    let (dirs, mut writer, mut bytes) = (Dirs::new(), Writer::new(2), Vec::new());
    writer.random_steps(200);
    writer.reconfig("server.1=host:1:2");
    snapshot::write(&writer.tree, &mut bytes).unwrap();
    let mut bare = Vec::new();
    snapshot::write_for_start(&writer.tree, &mut bare).unwrap();
    assert_eq!(bare.len(), bytes.len() - (20 + 13) - (8 + 13), "it ends at the first seal");
    for bytes in [bytes, bare] {
        dirs.put(&format!("snapshot.{:x}", writer.tree.zxid()), bytes);
        let imported = dirs.import().unwrap();
        assert_eq!((imported.tree.digest(), imported.warnings), (writer.tree.digest(), vec![]));
    }
}

#[test]
fn a_snapshot_of_zookeepers_without_any_log_gets_a_warning() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(2));
    writer.random_steps(20);
    dirs.put("snapshot.14", writer.snapshot(0));
    assert!(dirs.import().unwrap().warnings[0].contains("is dataLogDir right?"));
}

#[test]
fn epochs_reconfigs_and_quotas_carry_over() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(3));
    dirs.put("snapshot.0", writer.snapshot(0));
    for path in [
        "/q",
        "/zookeeper/quota/q",
        "/zookeeper/quota/q/zookeeper_limits",
        "/zookeeper/quota/q/zookeeper_stats",
    ] {
        writer.create(path, b"", NodeKind::Persistent);
    }
    writer.tree.restore_zxid(3 << 32);
    writer.create("/q/child", b"12345", NodeKind::Persistent);
    writer.reconfig("version=1");
    dirs.put("log.1", writer.take_log());
    assert_eq!(dirs.import().unwrap().epoch, 3);
    dirs.put("currentEpoch", "5\r\n");
    let imported = dirs.import().unwrap();
    assert_eq!((imported.epoch, imported.last_zxid), (5, 0x3_0000_0002));
    assert_eq!(data_of(&imported.tree, "/zookeeper/quota/q/zookeeper_stats"), Some(&b"count=2,bytes=5"[..]));
    assert_eq!(data_of(&imported.tree, path::CONFIG), Some(&b"version=1"[..]));
}

#[test]
fn an_ephemeral_without_a_session_is_dropped() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(4));
    writer.is_old = true;
    writer.open_session(7);
    writer.create("/locks", b"", NodeKind::Persistent);
    writer.create("/locks/one", b"", NodeKind::Ephemeral { session: 7 });
    let mut bytes = writer.snapshot(0);
    // Session 7 becomes session 8, under a fresh seal.
    bytes[27] = 8;
    let end = bytes.len() - 13;
    let checksum = simd_adler32::adler32(&&bytes[..end]);
    bytes[end + 4..end + 8].copy_from_slice(&checksum.to_be_bytes());
    dirs.put("snapshot.3", bytes);
    let imported = dirs.import().unwrap();
    assert!(imported.tree.find("/locks").is_some() && imported.tree.find("/locks/one").is_none());
    assert!(imported.warnings[0].contains("session is gone"));
}

#[test]
fn only_no_files_at_all_is_nothing_to_import() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(5));
    assert!(import(&dirs.folders.data, &dirs.folders.log, &Options::default()).unwrap().is_none());
    writer.random_steps(10);
    dirs.put("log.1", writer.take_log());
    assert!(dirs.refusal().contains("snapshot.trust.empty"));
    let trusting = Options { trust_empty: true, ..Options::default() };
    assert_eq!(dirs.import_with(&trusting).unwrap().tree.digest(), writer.tree.digest());
    fs::rename(dirs.path("log.1"), dirs.folders.data.join("version-2/log.1")).unwrap();
    assert!(dirs.refusal().contains("wrong folder"));
}

#[test]
fn passwords_and_owners_are_read_as_zookeeper_reads_them() {
    assert_eq!(
        u128::from_be_bytes(password_of(0x0100_0053_2192_0000)),
        0x1c1b_cbdf_79e4_3ad6_5ac9_e455_eadf_ea5f
    );
    let (ttl, old_ttl) = (0xff << 56 | 500, i64::MIN | 500);
    assert_eq!(kind_of(ttl, |_| false, false), NodeKind::Ttl { ttl_ms: 500 });
    assert_eq!(kind_of(ttl, |_| true, false), NodeKind::Ephemeral { session: ttl });
    assert_eq!(kind_of(old_ttl, |_| false, true), NodeKind::Ttl { ttl_ms: 500 });
    assert_eq!(kind_of(old_ttl, |_| false, false), NodeKind::Ephemeral { session: old_ttl });
}
