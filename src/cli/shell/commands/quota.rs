//! Commands on quotas, which are nodes under `/zookeeper/quota` that clients write.

use serde_json::{Value, json};

use super::nodes::create_parents;
use crate::cli::remote::{At, Walk};
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::session::Shell;
use crate::client::{Client, CreateOptions, ErrorCode};
use crate::protocol::path;
use crate::protocol::quota::{LIMITS_NODE, Quota, STATS_NODE, UNSET};

/// The nodes that hold one path's quota.
struct Place {
    home: String,
    limits: String,
    stats: String,
}

impl Place {
    fn of(node: &str) -> Self {
        let home = [path::QUOTA, node.trim_end_matches('/')].concat();
        Self { limits: path::join(&home, LIMITS_NODE), stats: path::join(&home, STATS_NODE), home }
    }
}

fn limits_by_flag(quota: &mut Quota) -> [(&'static str, &mut i64); 4] {
    let Quota { count, bytes, count_hard_limit, byte_hard_limit } = quota;
    [("n", count), ("b", bytes), ("N", count_hard_limit), ("B", byte_hard_limit)]
}

/// zkCli writes the hard limits even when they are unset.
fn limits_text(quota: Quota) -> String {
    let has_hard_limit = (quota.count_hard_limit, quota.byte_hard_limit) != (UNSET, UNSET);
    format!("{quota}{}", if has_hard_limit { "" } else { "=;byteHardLimit=-1;countHardLimit=-1" })
}

fn data_if_any(client: &Client, path: &str) -> Result<Option<Vec<u8>>> {
    match client.get(path).wait() {
        Err(error) if error.code() == Some(ErrorCode::NoNode) => Ok(None),
        found => Ok(Some(found.at(path)?.0)),
    }
}

pub fn set(shell: &mut Shell, args: &Args) -> Result {
    let node = args.path()?;
    if node.starts_with(path::QUOTA) {
        return Err(Fault::mild(format!("cannot set a quota under the path: {}", path::QUOTA)));
    }
    let (client, place) = (shell.client()?, Place::of(node));
    let old = data_if_any(&client, &place.limits)?;
    let quota = with_given_limits(Quota::parse(old.as_deref().unwrap_or_default()), args)?;
    if client.exists(node).wait().at(node)?.is_none() {
        return Err(Fault::new(format!("{node} does not exist.")));
    }
    refuse_nesting(&client, node, &place)?;
    let text = limits_text(quota);
    if old.is_some() {
        client.set(&place.limits, &text, None).wait().at(&place.limits)?;
    } else {
        create_parents(&client, &place.limits)?;
        for (path, text) in [(&place.limits, text.as_str()), (&place.stats, "count=0,bytes=0")] {
            client.create(path, text, &CreateOptions::PERSISTENT).wait().at(path)?;
        }
    }
    let usage = Quota::parse(&data_if_any(&client, &place.stats)?.unwrap_or_default());
    for (what, limits, used) in [
        ("count", [quota.count, quota.count_hard_limit], usage.count),
        ("bytes", [quota.bytes, quota.byte_hard_limit], usage.bytes),
    ] {
        if limits.iter().any(|limit| (0..used).contains(limit)) {
            let warning =
                format!("[Warning]: the {what} quota you create is less than the existing {what}:{used}");
            shell.out.result(&warning, || json!({ "warning": warning }))?;
        }
    }
    Ok(())
}

fn with_given_limits(mut quota: Quota, args: &Args) -> Result<Quota> {
    let mut given = limits_by_flag(&mut quota).into_iter().filter(|(flag, _)| args.has(flag)).peekable();
    given.peek().ok_or_else(|| args.misuse())?;
    for (flag, limit) in given {
        *limit = match (args.value(flag).unwrap_or_default().parse(), flag) {
            (Err(_), _) => Err("NumberFormatException happens when parsing the option value"),
            (Ok(..=0), "n" | "N") => Err("the num quota must be greater than zero"),
            (Ok(..0), _) => Err("the bytes quota must be greater than or equal to zero"),
            (Ok(value), _) => Ok(value),
        }
        .map_err(Fault::mild)?;
    }
    Ok(quota)
}

/// A server counts each node towards one quota only.
fn refuse_nesting(client: &Client, node: &str, place: &Place) -> Result {
    let refuse = |kin, other: &str| Err(Fault::new(format!("{node} has a {kin} {other} which has a quota")));
    if client.exists(&place.home).wait().at(&place.home)?.is_some() {
        for below in Walk::new(client, &place.home) {
            let below = below?;
            if below.depth > 0 && below.children.iter().any(|name| name == LIMITS_NODE) {
                return refuse("child", &below.path[path::QUOTA.len()..]);
            }
        }
    }
    for (end, _) in node.match_indices('/').skip(1) {
        if data_if_any(client, &Place::of(&node[..end]).limits)?.is_some() {
            return refuse("parent", &node[..end]);
        }
    }
    Ok(())
}

pub fn list(shell: &mut Shell, args: &Args) -> Result {
    let (node, client) = (args.path()?, shell.client()?);
    let place = Place::of(node);
    if !shell.out.json {
        shell.out.note(format_args!("absolute path is {}", place.limits));
    }
    let found = data_if_any(&client, &place.limits)?.zip(data_if_any(&client, &place.stats)?);
    let (limits, stats) = found.ok_or_else(|| Fault::mild(format!("quota for {node} does not exist.")))?;
    let line = |what, data| format!("Output {what} for {node} {}", String::from_utf8_lossy(data));
    let text = format!("{}\n{}", line("quota", &limits), line("stat", &stats));
    Ok(shell.out.result(text, || quota_json(node, Quota::parse(&limits), Quota::parse(&stats)))?)
}

fn quota_json(node: &str, limits: Quota, usage: Quota) -> Value {
    let limit = |value| (value != UNSET).then_some(value);
    json!({
        "path": node,
        "quota": {
            "count": limit(limits.count), "bytes": limit(limits.bytes),
            "countHardLimit": limit(limits.count_hard_limit), "byteHardLimit": limit(limits.byte_hard_limit),
        },
        "usage": { "count": usage.count, "bytes": usage.bytes },
    })
}

pub fn delete(shell: &mut Shell, args: &Args) -> Result {
    let (node, client) = (args.path()?, shell.client()?);
    let place = Place::of(node);
    let missing = || Fault { on_stdout: true, ..Fault::mild(format!("Quota does not exist for {node}")) };
    let mut quota = Quota::parse(&data_if_any(&client, &place.limits)?.ok_or_else(missing)?);
    let named: Vec<_> = limits_by_flag(&mut quota).into_iter().filter(|(flag, _)| args.has(flag)).collect();
    if !named.is_empty() {
        named.into_iter().for_each(|(_, limit)| *limit = UNSET);
        client.set(&place.limits, &limits_text(quota), None).wait().at(&place.limits)?;
        return Ok(());
    }
    // The ancestors go too, as far up as they serve no other quota.
    let ancestors = std::iter::successors(Some(place.home.as_str()), |below| Some(path::split(below)?.0));
    let doomed = [place.limits.as_str(), place.stats.as_str()].into_iter().chain(ancestors);
    for path in doomed.take_while(|&path| path != path::QUOTA) {
        match client.delete(path, None).wait() {
            Err(error) if error.code() == Some(ErrorCode::NotEmpty) => break,
            Err(error) if error.code() == Some(ErrorCode::NoNode) => {}
            deleted => deleted.at(path)?,
        }
    }
    Ok(())
}
