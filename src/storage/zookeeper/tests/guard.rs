use std::fs;
use std::sync::Arc;

use super::Dirs;
use super::writer::Writer;
use crate::storage::zookeeper::{Options, record_export, record_import};
use crate::storage::{check_unchanged, lock, plant, seed};

fn imported(writer: &mut Writer) -> Dirs {
    let dirs = Dirs::new();
    dirs.put("snapshot.0", writer.snapshot(0));
    writer.random_steps(200);
    let records = writer.records.clone();
    dirs.put("log.1", [writer.take_log(), vec![0; 50_000]].concat());
    writer.records = records;
    lock(&dirs.folders).unwrap();
    record_import(&dirs.folders).unwrap();
    dirs
}

fn refusal(dirs: &Dirs) -> String {
    check_unchanged(&dirs.folders).unwrap_err().to_string()
}

#[test]
fn purging_is_fine_but_a_new_or_grown_file_is_not() {
    let mut writer = Writer::new(1);
    let dirs = imported(&mut writer);
    check_unchanged(&dirs.folders).unwrap();

    dirs.put("snapshot.c8", writer.snapshot(0));
    assert!(refusal(&dirs).contains("snapshot.c8"));
    fs::remove_file(dirs.path("snapshot.c8")).unwrap();

    let size = fs::metadata(dirs.path("log.1")).unwrap().len() as usize;
    writer.random_steps(1);
    let mut grown = writer.take_log();
    grown.resize(size, 0);
    dirs.put("log.1", grown);
    assert!(refusal(&dirs).contains("log.1"));

    fs::remove_dir_all(dirs.folders.log.join("version-2")).unwrap();
    check_unchanged(&dirs.folders).unwrap();
}

#[test]
fn data_that_appears_beside_a_server_that_started_empty_is_refused() {
    let dirs = Dirs::new();
    lock(&dirs.folders).unwrap();
    record_import(&dirs.folders).unwrap();
    dirs.put("snapshot.0", Writer::new(2).snapshot(0));
    assert!(refusal(&dirs).contains("two histories"));
}

#[test]
fn zookeeper_running_on_an_export_elsewhere_is_noticed() {
    let mut writer = Writer::new(3);
    let dirs = imported(&mut writer);
    let out = dirs.home.path().join("out/version-2");
    fs::create_dir_all(&out).unwrap();
    fs::write(out.join("snapshot.c8"), writer.snapshot(0)).unwrap();
    record_export(&dirs.folders, &out.join("snapshot.c8")).unwrap();
    check_unchanged(&dirs.folders).unwrap();
    fs::write(out.join("log.c9"), writer.take_log()).unwrap();
    assert!(refusal(&dirs).contains("has run on an export"));
}

#[test]
fn a_planted_seed_outranks_zookeepers_files_until_they_change() {
    let mut writer = Writer::new(4);
    let (dirs, options) = (imported(&mut writer), Options::default());
    let first = seed(&dirs.folders, &options).unwrap();
    assert_eq!((first.epoch, first.zxid), (0, 200));

    let other = Writer::new(5).tree;
    plant(&dirs.folders, 0, &first.tree).unwrap();
    assert!(plant(&dirs.folders, 0, &other).unwrap().join("seed").exists());
    let second = seed(&dirs.folders, &options).unwrap();
    assert!(second.epoch > u32::MAX.into() && second.tree.digest() == other.digest());

    dirs.put("log.c9", writer.take_log());
    assert!(seed(&dirs.folders, &options).is_err());
}

#[test]
fn what_zookeeper_writes_during_an_import_is_noticed() {
    let mut writer = Writer::new(6);
    let dirs = imported(&mut writer);
    let (late, bytes) = (dirs.path("snapshot.c8"), writer.snapshot(0));
    let write_once_the_tree_is_read = move |file: &std::path::Path, _| {
        if file.ends_with("snapshot.0") {
            fs::write(&late, &bytes).unwrap();
        }
    };
    let options = Options { progress: Some(Arc::new(write_once_the_tree_is_read)), ..Options::default() };
    seed(&dirs.folders, &options).unwrap();
    assert!(refusal(&dirs).contains("snapshot.c8"));
}

#[test]
fn a_restore_that_stops_between_two_seeds_never_starts_on_older_files() {
    let mut writer = Writer::new(7);
    let dirs = imported(&mut writer);
    plant(&dirs.folders, 0, &writer.tree).unwrap();
    let own = dirs.folders.data.join("rookery");
    fs::rename(own.join("seed"), own.join("seed.old")).unwrap();
    assert!(seed(&dirs.folders, &Options::default()).err().unwrap().to_string().contains("interrupted"));
    plant(&dirs.folders, 0, &writer.tree).unwrap();
    assert!(seed(&dirs.folders, &Options::default()).unwrap().epoch > u32::MAX.into());
}
