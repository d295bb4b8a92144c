use std::fs;
use std::io::{self, Read};

use super::Dirs;
use super::writer::{Writer, compressed};
use crate::storage::zookeeper::Options;
use crate::storage::zookeeper::compression::SNAPPY_MAGIC;
use crate::storage::zookeeper::snapshot::SnapshotReader;

fn flipped(bytes: &[u8], place: usize) -> Vec<u8> {
    let mut copy = bytes.to_vec();
    copy[place] ^= 1 << (place % 8);
    copy
}

#[test]
fn a_cut_or_flipped_snapshot_is_refused_or_unharmed() {
    for suffix in ["", ".gz", ".snappy"] {
        let (dirs, mut writer) = (Dirs::new(), Writer::new(1));
        writer.random_steps(8);
        let (name, bytes) = (format!("snapshot.8{suffix}"), compressed(suffix, &writer.snapshot(0)));
        let mut unharmed = 0;
        for damaged in (0..bytes.len()).flat_map(|place| [bytes[..place].to_vec(), flipped(&bytes, place)]) {
            dirs.put(&name, damaged);
            match dirs.import() {
                Err(error) => assert!(format!("{error:#}").contains(&name), "{error:#}"),
                Ok(imported) => {
                    assert_eq!(imported.tree.digest(), writer.tree.digest());
                    unharmed += 1;
                }
            }
        }
        // A cut after the first seal leaves what 3.5 writes, and a compressed stream has bits that mean nothing.
        assert!(
            if suffix.is_empty() { unharmed == 1 } else { unharmed < bytes.len() / 10 },
            "{suffix}: {unharmed}"
        );
    }
}

#[test]
fn a_cut_log_gives_its_whole_records_and_a_flipped_one_an_error() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(2));
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(8);
    let sizes = writer.records.iter().map(|payload| payload.len() + 13);
    let ends: Vec<_> = sizes.scan(16, |end, size| Some(*end + size).inspect(|&next| *end = next)).collect();
    let bytes = writer.take_log();
    for place in 0..ends[7] {
        let whole = ends.iter().filter(|&&end| end <= place).count() as i64;
        for zeros in [0, 2000] {
            dirs.put("log.1", [&bytes[..place], &vec![0; zeros]].concat());
            match dirs.import() {
                Ok(imported) => assert_eq!(imported.last_zxid, whole, "cut at {place}"),
                Err(error) => assert!(place < 4, "cut at {place}: {error:#}"),
            }
        }
        dirs.put("log.1", flipped(&bytes, place));
        match place {
            // The rest of the header means nothing.
            4..16 => assert_eq!(dirs.import().unwrap().last_zxid, 8),
            _ => assert!(dirs.refusal().contains("log.1"), "flip at {place}"),
        }
    }
}

#[test]
fn a_gap_is_refused_unless_a_snapshot_covers_it() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(3));
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(4);
    dirs.put("log.1", writer.take_log());
    writer.random_steps(4);
    writer.records.clear();
    let snapshot = writer.snapshot(0);
    writer.random_steps(4);
    dirs.put("log.9", writer.take_log());
    let refusal = dirs.refusal();
    assert!(refusal.contains("after zxid 0x4 comes 0x9") && refusal.contains("log.9"), "{refusal}");
    dirs.put("snapshot.8", snapshot);
    assert_eq!(dirs.import().unwrap().tree.digest(), writer.tree.digest());
}

#[test]
fn an_older_snapshot_stands_in_only_if_the_logs_reach_as_far() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(4));
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(9);
    dirs.put("snapshot.9", &writer.snapshot(0)[..100]);
    dirs.put("log.1", writer.take_log());
    let imported = dirs.import().unwrap();
    assert_eq!(imported.tree.digest(), writer.tree.digest());
    assert!(imported.warnings[0].contains("snapshot.9: it is cut short"));
    fs::remove_file(dirs.path("log.1")).unwrap();
    assert!(dirs.refusal().contains("older files reach only zxid 0x0"));
}

#[test]
fn a_digest_that_differs_is_refused_unless_waived() {
    let (dirs, mut writer) = (Dirs::new(), Writer::new(5));
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(5);
    writer.digest_error = 1;
    writer.random_steps(5);
    dirs.put("log.1", writer.take_log());
    assert!(dirs.refusal().contains("from zxid 0x6 on"));
    let waived = dirs.import_with(&Options { ignore_digests: true, ..Options::default() }).unwrap();
    assert_eq!((waived.verified_zxid, waived.warnings.len()), (Some(5), 1));
}

/// What any decoder may be made to put out: a short start, and then one byte without end.
#[test]
fn an_endless_stream_is_refused_after_a_bounded_read() {
    const LIMIT: u64 = 1 << 30;
    let (none, endless) = (&[0; 4][..], &i32::MAX.to_be_bytes()[..]);
    let starts = [vec![endless], vec![none, endless], vec![none, none, endless], vec![none, none, none]];
    for (start, filler) in starts.iter().flat_map(|start| [(start, 0), (start, 1), (start, 0x7f)]) {
        let start = [&b"ZKSN\0\0\0\x02\0\0\0\0\0\0\0\0"[..], &start.concat()].concat();
        let mut stream = start.chain(io::repeat(filler)).take(LIMIT);
        let outcome = SnapshotReader::open(&mut stream, &Options::default()).and_then(|mut reader| {
            while reader.next_node()?.is_some() {}
            Ok(())
        });
        assert!(outcome.is_err() && LIMIT - stream.limit() <= 65 << 20, "{start:?} {filler}");
    }
}

#[test]
fn a_snappy_block_cannot_claim_gigabytes() {
    let dirs = Dirs::new();
    dirs.put("snapshot.1.snappy", [&SNAPPY_MAGIC[..], &[0; 8], b"\0\0\0\x05\xff\xff\xff\xff\x07"].concat());
    assert!(dirs.refusal().contains("a snappy block claims"));
}

#[test]
fn the_acl_table_holds_at_most_eight_of_the_largest_records() {
    let ints = |values: &[i32]| values.iter().flat_map(|value| value.to_be_bytes()).collect::<Vec<_>>();
    // The version, the database's id, no sessions, and nine lists.
    let (header, id) = ([b"ZKSN", &ints(&[2, -1, -1, 0, 9])[..]].concat(), vec![0; (64 << 20) - 24]);
    let mut source: Box<dyn Read> = Box::new(&header[..]);
    for key in 0..8 {
        // A key, one entry, its permissions, an empty scheme and the length of its id.
        let start = io::Cursor::new(ints(&[0, key, 1, 31, 0, id.len() as i32]));
        source = Box::new(source.chain(start).chain(&id[..]));
    }
    let mut empty_list = io::Cursor::new(ints(&[0, 8, 0]));
    let refusal = SnapshotReader::open(source.chain(&mut empty_list), &Options::default()).err().unwrap();
    assert_eq!(refusal.to_string(), "its ACL table is too large");
    assert_eq!(empty_list.position(), 12, "the first eight fit");
}
