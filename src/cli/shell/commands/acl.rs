//! Commands on ACLs and identities.

use serde_json::{Value, json};

use super::print_with_stat;
use crate::cli::remote::{At, NodeError, Walk, ahead};
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::format;
use crate::cli::shell::session::Shell;
use crate::client::{Acl, ErrorCode, Identity, Permissions};

/// Reads `scheme:id:perms,...`. As in zkCli, what makes no sense is reported and left out.
pub fn parse(shell: &Shell, text: &str) -> Vec<Acl> {
    let entry = |entry: &str| {
        let parts = entry.split_once(':').and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)));
        let Some((scheme, (id, letters))) = parts else {
            shell.out.note(format_args!("{entry} does not have the form scheme:id:perm"));
            return None;
        };
        let mut permissions = Permissions::default();
        for letter in letters.chars() {
            match format::permission(letter) {
                Some(permission) => permissions = permissions | permission,
                None => shell.out.note(format_args!("Unknown perm type: {letter}")),
            }
        }
        Some(Acl::new(permissions, scheme, id))
    };
    text.split_terminator(',').filter_map(entry).collect()
}

pub fn get(shell: &mut Shell, args: &Args) -> Result {
    let path = args.path()?;
    let (acl, stat) = shell.client()?.get_acl(path).wait().at(path)?;
    let text = acl.iter().map(format::acl_entry).collect::<Vec<_>>().join("\n");
    let json = || json!({ "path": path, "acl": format::acl_json(&acl) });
    print_with_stat(shell, args, Some(text.as_bytes()), json, &stat)
}

pub fn set(shell: &mut Shell, args: &Args) -> Result {
    let acl = parse(shell, args.required(1)?);
    let (path, version) = (args.path()?, args.version()?);
    if args.has("R") {
        return set_in_subtree(shell, path, &acl, version);
    }
    let stat = shell.client()?.set_acl(path, &acl, version).wait().at(path)?;
    print_with_stat(shell, args, None, || json!({ "path": path }), &stat)
}

/// Each node is listed before its ACL changes, so the new ACL need not let us read.
fn set_in_subtree(shell: &Shell, top: &str, acl: &[Acl], version: Option<i32>) -> Result {
    let client = shell.client()?;
    let sent = Walk::new(&client, top).map(|node| {
        node.map(|node| {
            let pending = client.set_acl(&node.path, acl, version).send();
            (node.path, pending)
        })
    });
    let mut outcome = Ok(());
    for sent in ahead(sent, |_| 0) {
        shell.step()?;
        let (status, failed): (u8, NodeError) = match sent.map(|(path, pending)| pending.wait().at(&path)) {
            Ok(Ok(_)) => continue,
            Ok(Err(gone)) if gone.error.code() == Some(ErrorCode::NoNode) => continue,
            Ok(Err(refused)) => (0, refused),
            Err(unlisted) => (1, unlisted),
        };
        if failed.error.code().is_none() {
            return Err(failed.into());
        }
        shell.report(&failed.into());
        let worst = outcome.err().map_or(status, |fault: Fault| fault.status.max(status));
        outcome = Err(Fault { status: worst, ..Fault::default() });
    }
    outcome
}

pub fn add_auth(shell: &mut Shell, args: &Args) -> Result {
    let (scheme, secret) = (args.required(0)?, args.operand(1).unwrap_or_default());
    shell.client()?.add_auth(scheme, secret).wait()?;
    shell.credentials.push((scheme.into(), secret.into()));
    Ok(())
}

pub fn who_am_i(shell: &mut Shell, _: &Args) -> Result {
    let identities = shell.client()?.who_am_i().wait()?;
    let lines: String =
        identities.iter().map(|Identity { scheme, user }| format!("\n{scheme}: {user}")).collect();
    let each = identities.iter().map(|Identity { scheme, user }| json!({ "scheme": scheme, "user": user }));
    Ok(shell
        .out
        .result(format!("Auth scheme: User{lines}"), || json!({ "identities": each.collect::<Value>() }))?)
}
