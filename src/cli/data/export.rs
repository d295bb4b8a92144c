//! `export`: the way back to ZooKeeper.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tempfile::NamedTempFile;

use super::source::{Invocation, moment_flags};
use super::timeline::Author;
use crate::cli::{Command, Outcome};
use crate::storage::zookeeper::{self, Folder};
use crate::storage::{self, Folders};
use crate::tree::{NodeId, NodeKind, Tree};

pub const EXPORT: Command = Command {
    name: "data export",
    arguments: "SOURCE OUT [FLAGS]",
    summary: "Write OUT/version-2/, from which ZooKeeper starts with the same tree.",
    example: "rookery data export conf/zoo.cfg /var/tmp/for-zookeeper",
    run: export,
};

fn export(args: &[String]) -> Outcome {
    let run = Invocation::parse(&EXPORT, moment_flags(), args)?;
    let (moment, source, out) = (run.moment()?, run.source(0)?, Path::new(&run.flags.free[1]));
    if out.ends_with(Folder::NAME) {
        return Err(EXPORT.misuse("OUT is the folder above version-2, where ZooKeeper's dataDir points"));
    }
    let (folders, target) = (&source.folders, out.join(Folder::NAME));
    let timeline = source.timeline(&run.console)?;
    let is_ours = timeline.author() == Author::Rookery;
    let in_place =
        is_ours && out.canonicalize().is_ok_and(|out| folders.data.canonicalize().is_ok_and(|it| it == out));
    // In place, the server must not go on, and so the files are read again once that is sure.
    let lock = in_place.then(|| storage::lock(folders)).transpose()?;
    let timeline = if in_place { source.timeline(&run.console)? } else { timeline };
    if !in_place {
        require_empty(&target)?;
    }
    run.warn_if_forked(&source, &*timeline);
    let tree = timeline.state_at(moment)?.tree;
    run.console.doing(format_args!("writing {} nodes", tree.node_count()));
    let snapshot = target.join(format!("snapshot.{:x}", tree.zxid()));
    let failed = || format!("cannot write {}", snapshot.display());
    let draft = write_draft(&tree, out).with_context(failed)?;
    for aside in if in_place { set_aside(folders)? } else { Vec::new() } {
        run.console.note(format_args!("ZooKeeper's former files are in {}.", aside.display()));
    }
    publish(draft, &snapshot).with_context(failed)?;
    if is_ours && let Err(error) = zookeeper::record_export(folders, &snapshot) {
        run.console.note(format_args!(
            "Warning: a later start cannot tell whether ZooKeeper ran on this: {error:#}"
        ));
    }
    drop(lock);
    let (nodes, zxid) = (tree.node_count(), format!("{:#x}", tree.zxid()));
    let json = || json!({ "file": snapshot.to_string_lossy(), "nodes": nodes, "zxid": zxid });
    run.console
        .result(format_args!("Exported {nodes} nodes as of zxid {zxid} to {}", snapshot.display()), json)?;
    advise(&run, &tree);
    run.finish()
}

fn require_empty(folder: &Path) -> Result<()> {
    ensure!(
        !fs::read_dir(folder).is_ok_and(|mut files| files.next().is_some()),
        "{} is not empty, and ZooKeeper would mix its files with the export; name a new folder",
        folder.display()
    );
    Ok(())
}

fn write_draft(tree: &Tree, out: &Path) -> io::Result<NamedTempFile> {
    fs::create_dir_all(out)?;
    let draft = NamedTempFile::new_in(out)?;
    zookeeper::snapshot::write_for_start(tree, draft.as_file())?;
    draft.as_file().sync_all().map(|()| draft)
}

fn publish(draft: NamedTempFile, snapshot: &Path) -> io::Result<()> {
    snapshot.parent().map(fs::create_dir_all).transpose()?;
    draft.persist(snapshot)?;
    snapshot.ancestors().skip(1).take(2).try_for_each(|folder| File::open(folder)?.sync_all())
}

/// ZooKeeper's old logs and epochs must go too, or it would replay them over the export.
fn set_aside(folders: &Folders) -> Result<Vec<PathBuf>> {
    let name = |number| format!("{}.aside.{number}", Folder::NAME);
    let is_free = |name: &String| !folders.data.join(name).exists() && !folders.log.join(name).exists();
    let name = (1..).map(name).find(is_free).expect("the numbers do not end");
    let mut moved = Vec::new();
    for folder in [&folders.log, &folders.data] {
        let (old, aside) = (folder.join(Folder::NAME), folder.join(&name));
        if old.exists() {
            let rename = || fs::rename(&old, &aside).and_then(|()| File::open(folder)?.sync_all());
            rename().with_context(|| format!("cannot move {} to {}", old.display(), aside.display()))?;
            moved.push(aside);
        }
    }
    Ok(moved)
}

pub fn has_ttl_nodes(tree: &Tree) -> bool {
    tree.reapable_after(NodeId::ROOT).any(|id| matches!(tree.node(id).meta().kind, NodeKind::Ttl { .. }))
}

fn advise(run: &Invocation, tree: &Tree) {
    if has_ttl_nodes(tree) {
        run.console
            .note("There are TTL nodes: ZooKeeper needs extendedTypesEnabled=true, or it deletes them.");
    }
    let lapsing =
        tree.sessions().filter(|&(id, session)| session.password != zookeeper::password_of(id)).count();
    if lapsing > 0 {
        run.console.note(format_args!(
            "Sessions that were opened on Rookery, which will expire on ZooKeeper with their ephemerals: {lapsing}"
        ));
    }
}
