//! `log` and `history`: the steps of a timeline, filtered.

use std::collections::HashMap;
use std::fmt::{self, Display};
use std::io;
use std::ops::ControlFlow;

use getopts::Options;
use serde_json::{Value, json};

use super::console::Console;
use super::moment::{Moment, Utc, parse_id};
use super::source::Invocation;
use super::timeline::{Event, Step};
use crate::cli::shell::commands::dump::is_within;
use crate::cli::shell::format::{acl_json, with_data};
use crate::cli::{Command, Failure, Outcome};
use crate::protocol::{Acl, EncodedAcl, ErrorCode};
use crate::tree::NodeKind;

pub const LOG: Command = Command {
    name: "data log",
    arguments: "SOURCE [FLAGS]",
    summary: "Print the retained transactions.",
    example: "rookery data log conf/zoo.cfg --path /app --since 10m",
    run: log,
};

pub const HISTORY: Command = Command {
    name: "data history",
    arguments: "SOURCE PATH [FLAGS]",
    summary: "Show who created, changed or deleted a node, when, and to what.",
    example: "rookery data history conf/zoo.cfg /app/config",
    run: history,
};

/// The text form shows this much of a node's data.
const PREVIEW_BYTES: usize = 120;
/// A session's deletes count as one sweep while they come no further apart than this.
const SWEEP_PAUSE_MS_MAX: i64 = 10_000;

fn filter_flags() -> Options {
    let mut flags = Options::new();
    flags.optopt("", "since", "start at this zxid, time or age", "WHEN");
    flags.optopt("", "until", "end with it", "WHEN");
    flags.optopt("", "session", "only what this session did", "ID");
    flags
}

fn log(args: &[String]) -> Outcome {
    let mut flags = filter_flags();
    flags.optopt("", "path", "only this node and those below it", "PATH");
    flags.optopt("", "zxid", "only this transaction", "ZXID");
    let run = Invocation::parse(&LOG, flags, args)?;
    let top = run.flags.opt_str("path").map(|text| run.node_path(Some(&text))).transpose()?;
    let only = id_flag(&run, "zxid")?.map(Moment::Zxid);
    each_event(&run, only, |event| {
        let is_wanted =
            top.as_ref().is_none_or(|top| event.step.path().is_some_and(|path| is_within(path, top)));
        if is_wanted { print(&run.console, event) } else { Ok(()) }
    })?;
    run.finish()
}

fn history(args: &[String]) -> Outcome {
    let mut flags = filter_flags();
    flags.optflag("R", "recursive", "include the nodes below it");
    let run = Invocation::parse(&HISTORY, flags, args)?;
    let (top, recursive) = (run.node_path(run.flags.free.get(1))?, run.flags.opt_present("R"));
    let (mut sweeps, mut fatal, mut found) = (Sweeps::default(), None, false);
    each_event(&run, None, |event| {
        let Some(path) = event.step.path().filter(|path| is_within(path, &top)) else { return Ok(()) };
        let sweep = sweeps.observe(event);
        fatal = if path == top && sweep.is_some() { sweep } else { fatal };
        found |= path == top || recursive;
        if path == top || recursive { print(&run.console, event) } else { Ok(()) }
    })?;
    if let Some(Sweep { session, first_zxid, nodes, .. }) = fatal {
        let words = ["rookery", "data", "tree", &run.flags.free[0], &top].map(quoted).join(" ");
        let files = run.flags.opt_str("log-dir").map(|folder| format!(" --log-dir {}", quoted(&folder)));
        let files =
            files.unwrap_or_default() + if run.flags.opt_present("zookeeper") { " --zookeeper" } else { "" };
        run.console.note(format_args!(
            "Session {session:#x} deleted {top} in a sweep of {nodes} from zxid {first_zxid:#x}. To get it back:"
        ));
        run.console.note(format_args!("    {words}{files} --before {first_zxid:#x} --dump"));
    } else if !found {
        run.console.note(format_args!("The retained log shows no change to {top}."));
    }
    run.finish()
}

fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "/._-".contains(c));
    if is_plain { word.into() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

fn id_flag(run: &Invocation, flag: &str) -> Result<Option<i64>, Failure> {
    let parse = |text: String| {
        parse_id(text.trim())
            .ok_or_else(|| Failure::usage(anyhow::anyhow!("--{flag} takes a number such as 0x1a2b")))
    };
    run.flags.opt_str(flag).map(parse).transpose()
}

fn each_event(
    run: &Invocation,
    only: Option<Moment>,
    mut visit: impl FnMut(&Event) -> io::Result<()>,
) -> Result<(), Failure> {
    let (since, until) = (only.or(run.value("since")?), only.or(run.value("until")?));
    let session = id_flag(run, "session")?;
    let after = if let Some(Moment::Zxid(zxid)) = since { zxid.saturating_sub(1) } else { i64::MIN };
    Ok(run.source(0)?.timeline(&run.console)?.events(after, &mut |event| {
        let distance =
            |moment: Option<Moment>| moment.map_or(0, |it| it.distance_to(event.zxid, event.time_ms));
        if distance(since) >= 0 && distance(until) <= 0 && session.is_none_or(|id| id == event.session) {
            visit(event)?;
        }
        // Times may step back when the leader changes, so only a zxid ends the search.
        let is_done = matches!(until, Some(Moment::Zxid(_))) && distance(until) > 0;
        Ok(if is_done { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
    })?)
}

/// A run of deletes by one session. A subtree goes from its leaves up, so it was last whole before the first.
#[derive(Clone, Copy)]
struct Sweep {
    session: i64,
    first_zxid: i64,
    last_ms: i64,
    nodes: u64,
}

#[derive(Default)]
struct Sweeps(HashMap<i64, Sweep>);

impl Sweeps {
    /// The sweep that this event is a part of, if it is a delete.
    fn observe(&mut self, &Event { zxid, time_ms, session, step }: &Event) -> Option<Sweep> {
        let earlier =
            self.0.remove(&session).filter(|it| time_ms.saturating_sub(it.last_ms) <= SWEEP_PAUSE_MS_MAX);
        let (first_zxid, nodes) = earlier.map_or((zxid, 1), |it| (it.first_zxid, it.nodes + 1));
        let sweep = matches!(step, Step::Delete { .. }).then_some(Sweep {
            session,
            first_zxid,
            last_ms: time_ms,
            nodes,
        })?;
        self.0.insert(session, sweep);
        Some(sweep)
    }
}

fn print(console: &Console, event: &Event) -> io::Result<()> {
    console.result(event, || json_of(event))
}

fn name_of(step: &Step) -> &'static str {
    match step {
        Step::Create { .. } => "create",
        Step::Delete { .. } => "delete",
        Step::SetData { .. } => "setData",
        Step::SetAcl { .. } => "setAcl",
        Step::OpenSession { .. } => "openSession",
        Step::CloseSession => "closeSession",
        Step::Failed { .. } => "failed",
    }
}

/// Adds a node's kind to an object.
pub fn with_kind(mut object: Value, kind: NodeKind) -> Value {
    object["kind"] = kind_name(kind).into();
    if let NodeKind::Ttl { ttl_ms } = kind {
        object["ttl"] = ttl_ms.into();
    }
    object
}

pub fn kind_name(kind: NodeKind) -> &'static str {
    match kind {
        NodeKind::Persistent => "persistent",
        NodeKind::Ephemeral { .. } => "ephemeral",
        NodeKind::Container => "container",
        NodeKind::Ttl { .. } => "ttl",
    }
}

fn json_of(&Event { zxid, time_ms, session, step }: &Event) -> Value {
    let (zxid, session) = (format!("{zxid:#x}"), format!("{session:#x}"));
    let mut json = json!({ "zxid": zxid, "time": time_ms, "session": session, "type": name_of(&step) });
    if let Some(path) = step.path() {
        json["path"] = path.into();
    }
    match step {
        Step::Create { data, acl, kind, .. } => {
            json = with_data(with_kind(json, kind), data);
            json["acl"] = acl_json(&acl.entries());
        }
        Step::SetData { data, version, .. } => {
            json["version"] = version.into();
            json = with_data(json, data);
        }
        Step::SetAcl { acl, aversion, .. } => {
            (json["aclVersion"], json["acl"]) = (aversion.into(), acl_json(&acl.entries()))
        }
        Step::OpenSession { timeout_ms } => json["timeout"] = timeout_ms.into(),
        Step::Failed { code } => json["code"] = code.into(),
        Step::Delete { .. } | Step::CloseSession => {}
    }
    json
}

impl Display for Event<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let &Self { zxid, time_ms, session, step } = self;
        write!(out, "{} {zxid:#x} session {session:#x} {}", Utc(time_ms), name_of(&step))?;
        step.path().map_or(Ok(()), |path| write!(out, " {path}"))?;
        match step {
            Step::Create { data, acl, kind, .. } => {
                if kind != NodeKind::Persistent {
                    write!(out, " {}", kind_name(kind))?;
                }
                write_data(out, data)?;
                if acl == EncodedAcl::OPEN { Ok(()) } else { write_acl(out, acl) }
            }
            Step::SetData { data, version, .. } => {
                write!(out, " version {version}").and(write_data(out, data))
            }
            Step::SetAcl { acl, .. } => write_acl(out, acl),
            Step::OpenSession { timeout_ms } => write!(out, " timeout {timeout_ms} ms"),
            Step::Failed { code } => match ErrorCode::from_wire(code) {
                Some(error) => write!(out, " ({error})"),
                None => write!(out, " (error {code})"),
            },
            Step::Delete { .. } | Step::CloseSession => Ok(()),
        }
    }
}

fn write_data(out: &mut fmt::Formatter, data: Option<&[u8]>) -> fmt::Result {
    let Some(data) = data else { return out.write_str(" null") };
    match str::from_utf8(data) {
        Ok(text) => write!(out, " {:?}", &text[..text.floor_char_boundary(PREVIEW_BYTES)])?,
        Err(_) => write!(out, " \"{}\"", data[..data.len().min(PREVIEW_BYTES)].escape_ascii())?,
    }
    if data.len() > PREVIEW_BYTES { write!(out, "... ({} bytes)", data.len()) } else { Ok(()) }
}

/// Text gets pasted into tickets, so it hides password hashes as a server does. The JSON has them.
fn write_acl(out: &mut fmt::Formatter, acl: EncodedAcl) -> fmt::Result {
    let entry = |Acl { scheme, id, permissions }| match id.split_once(':').filter(|_| scheme == "digest") {
        Some((user, _)) => format!("{scheme}:{user}:x:{permissions}"),
        None => format!("{scheme}:{id}:{permissions}"),
    };
    write!(out, " acl {}", acl.entries().into_iter().map(entry).collect::<Vec<_>>().join(","))
}
