//! What a flush costs, and reading the log and snapshots back in each of the ways there are.

use std::sync::Arc;

use super::*;

#[test]
fn a_flush_is_one_write_and_one_sync_and_a_commit_alone_is_free() {
    for force_sync in [true, false] {
        let mut host = Host::formed(1, |options| options.force_sync = force_sync);
        let before = host.disk.operations();
        host.append(10);
        host.append(10);
        host.flush().unwrap();
        host.log().set_commit(3);
        host.log().flush().unwrap();
        let per_flush = 1 + u64::from(force_sync);
        assert_eq!(host.disk.operations() - before, per_flush);
        host.log().seal().unwrap();
        host.log().seal().unwrap();
        let reach_notes = u64::from(force_sync);
        assert_eq!(host.disk.operations() - before, 2 * per_flush + reach_notes);
    }
}

#[test]
fn only_applied_entries_beyond_the_tail_leave_memory() {
    let mut host = Host::formed(1, |_| {});
    (0..30).for_each(|_| host.append(100));
    host.flush().unwrap();
    let is_in_memory = |log: &Log, index| matches!(log.entries(index, index + 1, 0), Entries::InMemory(_));
    assert!(is_in_memory(host.log(), 2));
    host.log().set_applied(10);
    assert!(!is_in_memory(host.log(), 10) && is_in_memory(host.log(), 11));
    host.log().set_applied(31);
    assert!(!is_in_memory(host.log(), 28) && is_in_memory(host.log(), 31));
    host.check_all().unwrap();
}

#[test]
fn a_start_does_not_read_the_log_before_the_snapshot() {
    let mut host = Host::formed(1, |_| {});
    host.write(60, 100);
    host.snapshot().unwrap();
    host.stop();
    let oldest = &files(&host.disk, "/log", "log.")[1];
    host.disk.flip_bit(oldest, 1000 * 8);
    assert_eq!((host.start().unwrap(), host.log().first_index()), (61, 2));
    host.check_read(30, 62, u64::MAX).unwrap();
    assert_damaged(host.check_all().unwrap_err(), oldest);
}

#[test]
fn a_snapshot_travels_in_chunks_and_replaces_the_log() {
    let (mut leader, mut follower) = (Host::formed(1, |_| {}), Host::formed(2, |_| {}));
    leader.write(20, 10);
    let mut tree = tree_at(21);
    for number in 0..40 {
        tree.restore_node(&format!("/{number}"), Some(&[number; 30_000]), EncodedAcl::OPEN, Meta::default())
            .unwrap();
    }
    let file = Staged::write(leader.log().store(), meta_at(21, 1), tree.freeze()).unwrap().keep().unwrap();
    leader.log().add_snapshot(file);
    follower.write(3, 10);

    let outgoing = leader.log().send_snapshot().unwrap().unwrap();
    let mut incoming = Incoming::new(follower.log().store()).unwrap();
    for offset in (0..outgoing.bytes).step_by(70_001) {
        incoming.add_chunk(&outgoing.read_chunk(offset, 70_001).unwrap()).unwrap();
    }
    let (staged, received) = incoming.finish().unwrap();
    assert_eq!((staged.meta(), received.digest()), (&outgoing.meta, tree.digest()));
    follower.log().reset_to(staged).unwrap();
    follower.disk.lose_power();

    let Opened { log, snapshot } = open(&follower.disk.shared(), &folders(), Options::tiny(3)).unwrap();
    assert_eq!(
        (log.first_index(), log.last_index(), log.term(21), log.hard_state().commit),
        (22, 21, Some(1), 21)
    );
    assert_eq!(snapshot.unwrap().1.digest(), tree.digest());
}

#[test]
fn history_shows_what_the_log_does_and_changes_nothing() {
    for seed in 0..20 {
        let mut host = Host::formed(seed, |options| options.retention.schedule = Schedule::Never);
        host.work(80).unwrap();
        let operations = host.disk.operations();
        let history = History::open(&host.disk.shared(), &folders()).unwrap().unwrap();
        let stretch = history.stretches.last().unwrap();
        let entries: Vec<_> = stretch.entries_from(0).map(Result::unwrap).collect();
        assert!(entries.iter().eq(host.flushed.entries.values()), "seed {seed}");
        assert!(stretch.commit_index >= host.flushed.hard_state.commit && history.damage.is_empty());
        for file in &history.snapshots {
            let (meta, tree) = history.load_snapshot(file.index).unwrap();
            assert_eq!(
                (&meta, tree.digest()),
                (&history.snapshot_meta(file.index).unwrap(), tree_at(file.index).digest())
            );
            let stretch = history.stretch_after(&meta).unwrap();
            assert!(
                stretch
                    .entries_from(meta.index + 1)
                    .map(|entry| entry.unwrap().index)
                    .eq(meta.index + 1..=stretch.last_index())
            );
        }
        assert_eq!(host.disk.operations(), operations);
    }
    assert!(History::open(&SimulatedDisk::new(0).shared(), &folders()).unwrap().is_none());
}

#[test]
fn history_reads_up_to_damage() {
    let mut host = Host::formed(1, |_| {});
    host.write(60, 100);
    host.stop();
    let segments = files(&host.disk, "/log", "log.");
    host.disk.flip_bit(&segments[2], 1000 * 8);
    let history = History::open(&host.disk.shared(), &folders()).unwrap().unwrap();
    let mut entries: Vec<_> = history.stretches.last().unwrap().entries_from(0).collect();
    assert_damaged(entries.pop().unwrap().unwrap_err(), &segments[2]);
    assert!(entries.len() > 10);

    host.disk.remove(&segments[2]).unwrap();
    let history = History::open(&host.disk.shared(), &folders()).unwrap().unwrap();
    assert_eq!(
        (history.stretches.len(), history.damage.len(), &history.damage[0].file),
        (2, 1, &segments[2])
    );
}

#[test]
fn history_finds_no_damage_beside_a_busy_writer() {
    let home = tempfile::tempdir().unwrap();
    let folders = Folders { data: home.path().into(), log: home.path().into() };
    let disk: Arc<dyn Disk> = Arc::new(RealDisk);
    let options = Options { force_sync: false, segment_bytes: 64 << 10, ..Options::tiny(1) };
    let mut log = open(&disk, &folders, options).unwrap().log;
    log.reset_to(stage(&log, 1, 1).unwrap()).unwrap();
    let writer = std::thread::spawn(move || {
        for index in 2..3000 {
            log.append(&[entry(index, 1, vec![index as u8; 700])]);
            log.flush().unwrap();
            log.spare_job().map(SpareJob::run).transpose().unwrap();
        }
    });
    loop {
        let has_finished = writer.is_finished();
        let history = History::open(&disk, &folders).unwrap().unwrap();
        assert_eq!(history.damage, []);
        let stretch = history.stretches.last().unwrap();
        let mut newest = stretch.entries_from(stretch.last_index().saturating_sub(100)).map(Result::unwrap);
        assert!(newest.all(|entry| entry.data == vec![entry.index as u8; 700]));
        if has_finished {
            assert_eq!((stretch.first_index(), stretch.last_index()), (2, 2999));
            break;
        }
    }
}
