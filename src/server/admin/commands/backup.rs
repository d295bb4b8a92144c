//! `snapshot` and `restore`, in ZooKeeper's file format.
//!
//! A restore does what `rookery data restore` does, around a restart within the process. So it is on disk, ends
//! every session, and never serves beside members that have the old history.

use std::fs::{self, DirBuilder, File};
use std::io::Seek;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use crossbeam_channel::{Sender, bounded};
use serde_json::json;

use super::{Answer, Call};
use crate::server::admin::facts::Inspector;
use crate::server::admin::http::{Body, Refusal, Status};
use crate::server::pipeline::ToSync;
use crate::server::shared::Shared;
use crate::server::threads::wait_until;
use crate::server::wiring::Report;
use crate::storage::{Disk, History, RealDisk, SnapshotFile, zookeeper};
use crate::tree::{Loader, Tree};

const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(600);
/// Under `dataDir`. The name is fixed, so that the next restore clears what a crash left.
const UPLOAD_FOLDER: &str = "rookery-upload";
/// What ZooKeeper's format adds to each node's path and data.
const NODE_BYTES: u64 = 76;

/// Asks the server to start again with this tree.
pub struct Restore {
    pub tree: Box<Tree>,
    /// Hears the zxid that the new history starts from.
    pub done: Sender<Result<i64, String>>,
}

/// With its last zxid.
fn newest_snapshot(shared: &Shared) -> Result<(SnapshotFile, i64)> {
    let history = History::open(&(Arc::new(RealDisk) as Arc<dyn Disk>), &shared.config.folders())?;
    let (file, history) =
        history.and_then(|it| Some((*it.snapshots.last()?, it))).context("there is no snapshot")?;
    Ok((file, history.snapshot_meta(file.index)?.last_zxid))
}

pub fn last_snapshot(call: &mut Call) -> Answer {
    let (file, zxid) = newest_snapshot(&call.inspector.shared)?;
    Ok(json!({ "zxid": format!("{zxid:x}"), "timestamp": file.written_ms / 1000 }))
}

pub fn snapshot(call: &mut Call) -> Answer {
    let (shared, admin) = (&call.inspector.shared, &call.inspector.shared.config.admin);
    if !admin.snapshot_enabled {
        return Err(Status::UNAVAILABLE.because("admin.snapshot.enabled is false"));
    }
    let is_rested = |last: &Instant| last.elapsed() >= admin.rate_limit_interval / 1000;
    let Some(mut last) =
        call.inspector.desk.last_snapshot.try_lock().filter(|it| it.as_ref().is_none_or(is_rested))
    else {
        shared.metrics.snapshot_rate_limited_count.add(1);
        return Err(Status::TOO_MANY.because("another snapshot is being taken, or has just been"));
    };
    *last = Some(Instant::now());
    let (zxid, bytes) =
        if call.request.parameter("streaming").is_some_and(|it| it.eq_ignore_ascii_case("false")) {
            snapshot_in_place(shared)?
        } else {
            let (zxid, file, bytes) =
                export(call.inspector).inspect_err(|_| shared.metrics.snapshot_error_count.add(1))?;
            call.file = Some(Body::File(file, bytes));
            (zxid, bytes)
        };
    call.headers = vec![("last_zxid", format!("{zxid:#x}")), ("snapshot_size", bytes.to_string())];
    Ok(json!({}))
}

/// Has the server write a snapshot of its own, unless its newest is current.
fn snapshot_in_place(shared: &Shared) -> Result<(i64, u64)> {
    let (index, metrics) = (shared.applied_index.load(SeqCst), &shared.metrics);
    let (errors, attempts) =
        (metrics.snapshot_error_count.get(), || metrics.snapshottime.0.lock().tally.count);
    loop {
        let (before, (file, zxid)) = (attempts(), newest_snapshot(shared)?);
        if file.index >= index {
            return Ok((zxid, file.bytes));
        }
        shared.send(ToSync::TakeSnapshot);
        if !wait_until(SNAPSHOT_PATIENCE, || attempts() > before)
            || metrics.snapshot_error_count.get() > errors
        {
            return Err(anyhow!("the snapshot was not written; see the server's log"));
        }
    }
}

/// The file has no name, so nothing is left behind. A copy of the tree is held until it is written.
fn export(inspector: &Inspector) -> Result<(i64, File, u64), Refusal> {
    let (shared, live) = (&inspector.shared, inspector.shared.tree.read());
    let (bytes, frozen) = (live.path_and_data_bytes() + live.node_count() as u64 * NODE_BYTES, live.freeze());
    drop(live);
    require_room(inspector, bytes)?;
    let mut loader = Loader::default();
    frozen.write_blocks(|block| loader.add_block(block))?;
    let (tree, mut file) = (loader.finish()?, tempfile::tempfile_in(&shared.config.data_dir)?);
    zookeeper::snapshot::write(&tree, &file).context("cannot write the snapshot under dataDir")?;
    let bytes = file.stream_position()?;
    file.rewind()?;
    Ok((tree.zxid(), file, bytes))
}

/// A full disk stops the server. Half of the free space is left for its log, and for the copy that a restore makes.
fn require_room(inspector: &Inspector, bytes: u64) -> Result<(), Refusal> {
    let Some(disk) = inspector.disks().next().filter(|it| bytes > it.free_bytes / 2) else { return Ok(()) };
    let (setting, free) = (disk.setting, disk.free_bytes);
    Err(Status::NO_ROOM
        .because(format_args!("{bytes} bytes are over half of the {free} that are free under {setting}")))
}

pub fn restore(call: &mut Call) -> Answer {
    let (shared, admin) = (&call.inspector.shared, &call.inspector.shared.config.admin);
    if !admin.restore_enabled {
        return Err(Status::UNAVAILABLE.because("admin.restore.enabled is false"));
    }
    if admin.restored_at.is_some_and(|at| at.elapsed() < admin.rate_limit_interval) {
        shared.metrics.restore_rate_limited_count.add(1);
        return Err(
            Status::TOO_MANY.because("the last restore was less than admin.rateLimiterIntervalInMS ago")
        );
    }
    // Until then it cannot tell which zxids clients have seen.
    if shared.applied_index.load(SeqCst) == 0 {
        let reason = "this server has loaded no data yet; wait, or stop it and use `rookery data restore`";
        return Err(Status::UNAVAILABLE.because(reason));
    }
    let is_restoring = &call.inspector.desk.is_restoring;
    if is_restoring.swap(true, SeqCst) {
        return Err(Status::CONFLICT.because("another restore is under way"));
    }
    let folder = shared.config.data_dir.join(UPLOAD_FOLDER);
    fs::remove_dir_all(&folder).ok();
    let received = receive_tree(call, &folder);
    fs::remove_dir_all(&folder).ok();
    let tree = Box::new(received.inspect_err(|_| {
        shared.metrics.restore_error_count.add(1);
        is_restoring.store(false, SeqCst);
    })?);
    let (last_zxid, (done, outcome)) = (tree.zxid(), bounded(1));
    call.inspector.reports.send(Report::Restore(Restore { tree, done })).ok();
    let zxid = outcome.recv().context("the server is stopping")?.map_err(|it| Status::FAILED.because(it))?;
    let mut fields = json!({ "last_zxid": last_zxid, "new_zxid": zxid });
    if shared.config.is_ensemble() {
        fields["next_step"] = "restore every other member; this one serves nothing until then".into();
    }
    Ok(fields)
}

fn receive_tree(call: &mut Call, folder: &Path) -> Result<Tree, Refusal> {
    require_room(call.inspector, call.request.body_length()?)?;
    let files = folder.join(zookeeper::Folder::NAME);
    DirBuilder::new().recursive(true).mode(0o700).create(&files)?;
    call.request.copy_body(&mut File::create(files.join("snapshot.0"))?)?;
    let imported = zookeeper::import(folder, folder, &call.inspector.shared.config.import_options());
    let imported = imported.and_then(|it| it.context("it is empty")).map_err(|error| {
        Status::BAD_REQUEST
            .because(format_args!("the body is not an uncompressed snapshot: {}", error.root_cause()))
    })?;
    Ok(imported.tree)
}
