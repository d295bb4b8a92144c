//! `backup`, `restore` and `recover`.
//!
//! The last two start a new history, which no client may take for the old one. So they end every session, and
//! make the zxid leap past any that a client can have seen. The server then forms anew, with a new ensemble id.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use getopts::Options;
use jiff::Timestamp;
use serde_json::json;

use super::source::{Invocation, Source, moment_flags};
use super::timeline::{Author, State};
use crate::cli::{Command, Failure, Outcome};
use crate::storage;
use crate::tree::Tree;

pub const BACKUP: Command = Command {
    name: "data backup",
    arguments: "SOURCE OUT [FLAGS]",
    summary: "Copy the tree into a new folder, while the server runs.",
    example: "rookery data backup conf/zoo.cfg /backups/monday",
    run: backup,
};

pub const RESTORE: Command = Command {
    name: "data restore",
    arguments: "zoo.cfg [SOURCE] [FLAGS]",
    summary: "Make a stopped server start from a backup, or from an earlier moment. It ends every session.",
    example: "rookery data restore conf/zoo.cfg /backups/monday",
    run: restore,
};

pub const RECOVER: Command = Command {
    name: "data recover",
    arguments: "zoo.cfg [FLAGS]",
    summary: "Make the stopped survivors of a lost quorum form a new ensemble. It ends every session.",
    example: "rookery data recover conf/zoo.cfg",
    run: recover,
};

fn backup(args: &[String]) -> Outcome {
    let run = Invocation::parse(&BACKUP, moment_flags(), args)?;
    let out = Path::new(&run.flags.free[1]);
    if out
        .read_dir()
        .is_ok_and(|mut files| files.any(|file| file.is_ok_and(|it| it.file_name() != "lost+found")))
    {
        return Err(BACKUP.misuse(format!("{} is not empty; name a new folder", out.display())));
    }
    let State { tree, epoch } = run.state()?;
    run.console.doing(format_args!("writing {} nodes", tree.node_count()));
    storage::save_backup(out, epoch, &tree)?;
    let (nodes, zxid) = (tree.node_count(), format!("{:#x}", tree.zxid()));
    let json = || json!({ "folder": out.to_string_lossy(), "nodes": nodes, "zxid": zxid });
    run.console
        .result(format_args!("Backed up {nodes} nodes as of zxid {zxid} to {}", out.display()), json)?;
    run.finish()
}

fn restore(args: &[String]) -> Outcome {
    let run = Invocation::parse(&RESTORE, moment_flags(), args)?;
    let moment = run.moment()?;
    let names_files =
        run.flags.free.len() > 1 || run.flags.opts_present(&["zookeeper".into(), "ignore-digests".into()]);
    if moment.is_none() && !names_files {
        return Err(RESTORE.misuse("name a backup, or a moment with --at or --before"));
    }
    let server = stopped_server(&run, &RESTORE)?;
    let source = run.source(run.flags.free.len() - 1)?;
    let timeline = source.timeline(&run.console)?;
    run.warn_if_forked(&source, &*timeline);
    let tree = timeline.state_at(moment)?.tree;
    // The server's own files may be gone or unreadable. The clock then tells one restore from the next.
    let own = server.timeline(&run.console).map_or(0, |own| own.zxid_reached());
    let by_clock = storage::zxid_by_clock(Timestamp::now().as_second());
    let zxid = tree.zxid().max(timeline.zxid_reached()).max(own).max(by_clock);
    start_anew(&run, &server, tree, zxid, 0)?;
    run.console.text("In an ensemble, do the same on every member before you start any")?;
    run.finish()
}

fn recover(args: &[String]) -> Outcome {
    let run = Invocation::parse(&RECOVER, Options::new(), args)?;
    let server = stopped_server(&run, &RECOVER)?;
    let timeline = server.timeline(&run.console)?;
    run.warn_if_forked(&server, &*timeline);
    let State { tree, epoch } = timeline.state(None)?;
    // A second leap would put this survivor ahead of the others, whatever its data.
    if epoch >= storage::PLANTED_EPOCH_MIN {
        return Err(RECOVER.misuse("this server is restored or recovered already, and waits to be started"));
    }
    // The leap is the same on each survivor, so the one that Raft would have elected has the highest seed.
    let zxid = tree.zxid();
    // ZooKeeper's epochs are no terms, and its files may be what an import left long ago.
    let rank = if timeline.author() == Author::Rookery { epoch as u32 } else { 0 };
    start_anew(&run, &server, tree, zxid, rank)?;
    run.console
        .text("Do the same on every survivor, and start them. Add new members only once they serve")?;
    run.finish()
}

/// Refuses early, before any long reading.
fn stopped_server(run: &Invocation, command: &Command) -> Result<Source, Failure> {
    if Path::new(&run.flags.free[0]).is_dir() {
        return Err(command.misuse("the first argument is the server's zoo.cfg, not a folder"));
    }
    let server = run.source(0)?;
    require_own(&server.folders.data)?;
    storage::lock(&server.folders)?;
    Ok(server)
}

/// Rookery's files are for their owner only, so the server could not read what another user wrote.
fn require_own(folder: &Path) -> Result<()> {
    let user = rustix::process::geteuid().as_raw();
    let owner = folder.join("rookery").metadata().map_or(user, |found| found.uid());
    ensure!(
        owner == user,
        "{} belongs to user {owner}; run this as that user",
        folder.join("rookery").display()
    );
    Ok(())
}

fn start_anew(run: &Invocation, server: &Source, mut tree: Tree, zxid_seen: i64, rank: u32) -> Result<()> {
    let (from, sessions) = (format!("{:#x}", tree.zxid()), tree.sessions().len());
    let zxid = storage::begin_new_history(&mut tree, zxid_seen)?;
    run.console.doing(format_args!("writing {} nodes", tree.node_count()));
    let aside = storage::plant(&server.folders, rank, &tree)?;
    let (nodes, zxid) = (tree.node_count(), format!("{zxid:#x}"));
    run.console.result(
        format_args!("The server will start with the {nodes} nodes of zxid {from}, and go on from zxid {zxid}"),
        || json!({ "nodes": nodes, "from": from, "zxid": zxid, "sessions": sessions, "aside": aside.to_string_lossy() }),
    )?;
    run.console.text(format_args!("Sessions ended, with their ephemeral nodes: {sessions}"))?;
    Ok(run.console.text(format_args!("Its former data is in {}", aside.display()))?)
}
