//! Commands on one node.

use std::borrow::Cow;
use std::time::Duration;

use base64::engine::general_purpose::STANDARD_PAD_INDIFFERENT;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{acl, print_with_stat, read, subtree, wants_watch};
use crate::cli::remote::At;
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result, check_path, keeper_error};
use crate::cli::shell::session::Shell;
use crate::cli::shell::{files, format};
use crate::client::{Client, CreateOptions, Data, ErrorCode};
use crate::protocol::path;

const TTL_MS_MAX: i64 = (1 << 40) - 1;

pub fn create(shell: &mut Shell, args: &Args) -> Result {
    let path = args.required(0)?;
    let mut options = create_options(args)?;
    check_path(&if args.has("s") { format!("{path}1") } else { path.into() })?;
    let data = given_data(shell, args)?;
    if let Some(text) = args.operand(if args.has("f") { 1 } else { 2 }) {
        options = options.acl(&acl::parse(shell, text));
    }
    let client = shell.client()?;
    let create = || client.create(path, Data(data.as_deref()), &options).wait();
    let mut created = create();
    if args.has("p") && created == Err(ErrorCode::NoNode.into()) {
        create_parents(&client, path)?;
        created = create();
    }
    if created == Err(ErrorCode::InvalidAcl.into()) && !shell.out.json {
        shell.out.note(keeper_error("InvalidACL", path));
    }
    let (path, stat) = created.at(path)?;
    if shell.out.json {
        return print_with_stat(shell, args, None, || json!({ "path": path }), &stat);
    }
    shell.out.note(format_args!("Created {path}"));
    Ok(())
}

fn create_options(args: &Args) -> Result<CreateOptions> {
    let refuse = |text: &str| Err(Fault::new(text));
    let options = match (args.has("c"), args.has("e"), args.number::<i64>("t", "a long value")?) {
        (true, ephemeral, _) if ephemeral || args.has("s") => {
            return refuse(
                "-c cannot be combined with -s or -e. Containers cannot be ephemeral or sequential.",
            );
        }
        (_, true, Some(_)) => return refuse("TTLs cannot be used with Ephemeral znodes"),
        (true, _, Some(_)) => return refuse("TTLs cannot be used with Container znodes"),
        (_, _, Some(ms @ 1..=TTL_MS_MAX)) => CreateOptions::ttl(Duration::from_millis(ms.unsigned_abs())),
        (_, _, Some(_)) => {
            return refuse(&format!("ttl must be positive and cannot be larger than: {TTL_MS_MAX}"));
        }
        (true, _, None) => CreateOptions::CONTAINER,
        (_, true, None) => CreateOptions::EPHEMERAL,
        (false, false, None) => CreateOptions::PERSISTENT,
    };
    Ok(if args.has("s") { options.sequential() } else { options })
}

/// Creates the missing ancestors of `path`, with null data and open to anyone.
pub fn create_parents(client: &Client, path: &str) -> Result {
    let mut missing = Vec::new();
    let mut below = path;
    // Looked for first, because creating a node that exists can fail for lack of permission.
    while let Some((parent, _)) = path::split(below).filter(|(parent, _)| *parent != path::ROOT)
        && client.exists(parent).wait() == Ok(None)
    {
        missing.push(parent);
        below = parent;
    }
    for parent in missing.into_iter().rev() {
        match client.create(parent, Data::NULL, &CreateOptions::PERSISTENT).wait() {
            Err(error) if error.code() == Some(ErrorCode::NodeExists) => {}
            created => drop(created.at(parent)?),
        }
    }
    Ok(())
}

/// From the file of `-f`, or else the word after the path.
fn given_data(shell: &Shell, args: &Args) -> Result<Option<Vec<u8>>> {
    match args.value("f") {
        Some(file) => files::read(shell, &file).map(Some),
        None => Ok(args.operand(1).map(Vec::from)),
    }
}

pub fn set(shell: &mut Shell, args: &Args) -> Result {
    let mut data = given_data(shell, args)?.ok_or_else(|| args.misuse())?;
    let (path, version) = (args.path()?, args.version()?);
    if args.has("b") {
        data.retain(|byte| !byte.is_ascii_whitespace());
        let decoded = STANDARD_PAD_INDIFFERENT.decode(&data);
        data = decoded.map_err(|error| Fault::new(format!("The data is not base64: {error}")))?;
    }
    let stat = shell.client()?.set(path, &data, version).wait().at(path)?;
    print_with_stat(shell, args, None, || json!({ "path": path }), &stat)
}

pub fn get(shell: &mut Shell, args: &Args) -> Result {
    let (path, watch, client) = (args.path()?, wants_watch(shell, args), shell.client()?);
    let (data, stat) = read(shell, client.get_nullable(path), watch).at(path)?;
    if let Some(file) = args.value("o") {
        files::write(shell, &file, |write| write(data.as_deref().unwrap_or_default()))?;
        return if args.has("s") {
            print_with_stat(shell, args, None, || json!({ "path": path }), &stat)
        } else {
            Ok(())
        };
    }
    let bytes = data.as_deref().unwrap_or(b"null");
    let text: Cow<[u8]> = match (args.has("x"), args.has("b")) {
        (true, _) => format::hex_dump(bytes).into_bytes().into(),
        (_, true) => BASE64_STANDARD.encode(bytes).into_bytes().into(),
        _ => bytes.into(),
    };
    let json = || format::with_data(json!({ "path": path }), data.as_deref());
    print_with_stat(shell, args, Some(&text), json, &stat)
}

pub fn ls(shell: &mut Shell, args: &Args) -> Result {
    let (path, watch, client) = (args.path()?, wants_watch(shell, args), shell.client()?);
    if args.has("R") {
        return subtree::list(shell, path, watch);
    }
    let (mut names, stat) = read(shell, client.children_with_stat(path), watch).at(path)?;
    names.sort_unstable();
    let json = || json!({ "path": path, "children": names });
    print_with_stat(shell, args, Some(format::list(&names).as_bytes()), json, &stat)
}

pub fn stat(shell: &mut Shell, args: &Args) -> Result {
    let (path, watch, client) = (args.path()?, wants_watch(shell, args), shell.client()?);
    let found = read(shell, client.exists(path), watch);
    let stat = found.and_then(|stat| stat.ok_or(ErrorCode::NoNode.into())).at(path)?;
    Ok(shell.out.result(format::stat(&stat), || json!({ "path": path, "stat": format::stat_json(&stat) }))?)
}

pub fn delete(shell: &mut Shell, args: &Args) -> Result {
    let (path, mut version) = (args.path()?, args.version()?);
    if let Some(word) = args.operand(1) {
        shell.out.note(
            "'delete path [version]' has been deprecated. Please use 'delete [-v version] path' instead.",
        );
        version = version.or(Some(word.parse().map_err(|_| args.misuse())?));
    }
    Ok(shell.client()?.delete(path, version).wait().at(path)?)
}

pub fn count_descendants(shell: &mut Shell, args: &Args) -> Result {
    let path = args.path()?;
    let count = shell.client()?.count_descendants(path).wait().at(path)?;
    Ok(shell.out.result(count.to_string(), || json!({ "path": path, "count": count }))?)
}

pub fn ephemerals(shell: &mut Shell, args: &Args) -> Result {
    let mut paths = shell.client()?.ephemerals(args.operand(0).unwrap_or(path::ROOT)).wait()?;
    paths.sort_unstable();
    Ok(shell.out.result(format::list(&paths), || json!({ "ephemerals": paths }))?)
}

pub fn sync(shell: &mut Shell, args: &Args) -> Result {
    let path = args.path()?;
    let synced = shell.client()?.sync(path).wait();
    if let Some(code) = synced.as_ref().err().and_then(|error| error.code()) {
        return Err(Fault { on_stdout: true, ..Fault::mild(format!("Sync has failed. rc={}", code as i32)) });
    }
    synced.at(path)?;
    Ok(shell.out.result("Sync is OK", || json!({ "path": path }))?)
}
