//! `dump`, and the form of its lines: one JSON object for each node, parents first.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::cli::remote::{At, Node, NodeError, Walk, ahead};
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::session::Shell;
use crate::cli::shell::{files, format};
use crate::client::{Acl, Error, ErrorCode, Permissions};
use crate::protocol::path;

pub struct Record {
    /// As if the top of the dump were the root.
    pub path: String,
    pub data: Option<Vec<u8>>,
    pub acl: Vec<Acl>,
}

impl Record {
    fn line(&self) -> String {
        let mut json = format::with_data(json!({ "path": self.path }), self.data.as_deref());
        json["acl"] = format::acl_json(&self.acl);
        format!("{json}\n")
    }

    /// The error never quotes the line, which may hold a secret.
    pub fn parse(line: &[u8]) -> Result<Self, &'static str> {
        let json: Value = serde_json::from_slice(line).map_err(|_| "not a whole JSON object")?;
        let path = json["path"].as_str().filter(|path| path::is_valid(path)).ok_or("no valid \"path\"")?;
        let data = match (json.get("data"), json.get("base64")) {
            (Some(Value::Null), None) => None,
            (Some(Value::String(text)), None) => Some(text.as_bytes().to_vec()),
            (None, Some(Value::String(text))) => {
                Some(BASE64_STANDARD.decode(text).map_err(|_| "bad base64")?)
            }
            _ => return Err("needs either \"data\", as text or null, or \"base64\""),
        };
        let acl = json["acl"].as_array().and_then(|list| list.iter().map(parse_acl_entry).collect());
        Ok(Self { path: path.into(), data, acl: acl.ok_or("no valid \"acl\"")? })
    }
}

fn parse_acl_entry(json: &Value) -> Option<Acl> {
    let mut letters = json["perms"].as_str()?.chars();
    let permissions =
        letters.try_fold(Permissions::default(), |all, c| Some(all | format::permission(c)?))?;
    Some(Acl::new(permissions, json["scheme"].as_str()?, json["id"].as_str()?))
}

/// Whether `path` is `top` or below it.
pub fn is_within(path: &str, top: &str) -> bool {
    relative(path, top).is_some()
}

/// What `path` would be if `top` were the root.
pub fn relative<'a>(path: &'a str, top: &str) -> Option<&'a str> {
    match path.strip_prefix(top.trim_end_matches('/'))? {
        "" => Some(path::ROOT),
        below => below.starts_with('/').then_some(below),
    }
}

pub fn dump(shell: &mut Shell, args: &Args) -> Result {
    let (top, client) = (args.path()?, shell.client()?);
    // Under a chroot, a node of that name is not the server's own.
    let skips_system = top == path::ROOT && !shell.target.has_chroot();
    let mut ephemerals = 0;
    let kept = Walk::new(&client, top).filter(|node| {
        let (Ok(Node { path, .. }) | Err(NodeError { path, .. })) = node;
        let is_ephemeral = node.as_ref().is_ok_and(|node| node.stat.ephemeral_owner != 0);
        ephemerals += u64::from(is_ephemeral);
        !(is_ephemeral || skips_system && is_within(path, path::SYSTEM))
    });
    let asked = kept.map(|node| {
        node.map(|node| (client.get_nullable(&node.path).send(), client.get_acl(&node.path).send(), node))
    });
    files::write(shell, args.operand(1).unwrap_or(files::STANDARD), |write| {
        // The last node found to have gone. What was below it has too, whatever has been made there since.
        let mut gone: Option<String> = None;
        for asked in ahead(asked, |asked| asked.as_ref().map_or(0, |(.., node)| node.data_bytes())) {
            shell.step()?;
            let (data, acl, node) = asked?;
            match data.wait().and_then(|(data, _)| Ok((data, acl.wait()?.0))) {
                _ if gone.as_ref().is_some_and(|gone| is_within(&node.path, gone)) => {}
                Err(Error::Refused(ErrorCode::NoNode)) if node.depth > 0 => gone = Some(node.path),
                found => {
                    let (data, acl) = found.at(&node.path)?;
                    refuse_masked(&node.path, &acl)?;
                    let path = relative(&node.path, top).unwrap_or(&node.path).into();
                    write(Record { path, data, acl }.line().as_bytes())?;
                }
            }
        }
        Ok(())
    })?;
    if ephemerals > 0 {
        shell.out.note(format_args!("Ephemeral nodes left out: {ephemerals}"));
    }
    Ok(())
}

/// A server hides password hashes from those without ADMIN. Loading the mask would lock the users out.
fn refuse_masked(path: &str, acl: &[Acl]) -> Result {
    match acl.iter().any(|entry| entry.scheme == "digest" && entry.id.ends_with(":x")) {
        true => Err(Fault::new(format!("Cannot read the whole ACL without the admin permission: {path}"))),
        false => Ok(()),
    }
}
