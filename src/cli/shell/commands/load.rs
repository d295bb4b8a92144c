//! `load`: recreates a dump under any path.
//!
//! A node's ACL may forbid creating its children. Such a node first also gets an entry for a random identity
//! that only this load holds, and loses it once its subtree is done. So it is never open to anyone else.

use std::collections::VecDeque;
use std::io::Read;
use std::slice;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::dump::{Record, is_within};
use crate::cli::remote::{At, ahead};
use crate::cli::shell::args::Args;
use crate::cli::shell::fault::{Fault, Result};
use crate::cli::shell::session::Shell;
use crate::cli::shell::{files, lines};
use crate::client::{self, Acl, Client, CreateOptions, Data, ErrorCode, Pending, Permissions, digest_id};
use crate::protocol::path;

const WRITES_IN_FLIGHT_MAX: usize = 2048;

pub fn load(shell: &mut Shell, args: &Args) -> Result {
    let (top, file) = (args.path()?, args.operand(1).unwrap_or(files::STANDARD));
    let input = files::open(shell, file)?;
    // A session of its own, or the shell's would keep the random identity and hand it to `auth::` ACLs.
    shell.client()?;
    let options = shell
        .credentials
        .iter()
        .fold(shell.target.options.clone(), |options, (scheme, secret)| options.auth(scheme, secret));
    let client = options.connect(&shell.target.hosts)?;
    client.sync(top).wait().at(top)?;
    let mut loader = Loader { client: &client, own_entry: None, widened: Vec::new(), sent: VecDeque::new() };
    let loaded = loader.load_all(shell, records(input, file, top), args.has("u"));
    // Even after a failure, the nodes made so far get their true ACLs.
    let finished = loader.finish();
    let count = loaded?;
    finished?;
    // The shell's own session may be on a member that lags.
    shell.client()?.sync(top).wait().at(top)?;
    match shell.out.json {
        true => shell.out.line(json!({ "path": top, "nodes": count }).to_string())?,
        false => shell.out.note(format_args!("Loaded {count} nodes into {top}")),
    }
    Ok(())
}

/// The file's nodes, with their paths moved under `top`.
fn records(file: impl Read, name: &str, top: &str) -> impl Iterator<Item = Result<Record>> {
    let filled = lines::numbered(file)
        .filter(|(line, _)| !line.as_ref().is_ok_and(|line| line.trim_ascii().is_empty()));
    filled.map(move |(line, number)| {
        let line = line.map_err(|error| Fault::file(name, error))?;
        let record =
            Record::parse(&line).map_err(|why| Fault::file(name, format!("line {number}: {why}")))?;
        Ok(match &record.path[1..] {
            "" => Record { path: top.into(), ..record },
            below => Record { path: path::join(top, below), ..record },
        })
    })
}

type Wait = Box<dyn FnOnce() -> client::Result<()>>;

struct Loader<'a> {
    client: &'a Client,
    /// Lets this session create children and set the ACL. Made when first needed.
    own_entry: Option<Acl>,
    /// The nodes above the current one that have that entry, with their true ACLs.
    widened: Vec<(String, Vec<Acl>)>,
    sent: VecDeque<(String, Wait)>,
}

impl Loader<'_> {
    fn load_all(
        &mut self,
        shell: &Shell,
        records: impl Iterator<Item = Result<Record>>,
        update: bool,
    ) -> Result<u64> {
        let client = self.client;
        let mut is_first = true;
        // Without `-u`, nothing can exist below a top that does not.
        let asked = records.map(|record| {
            let may_exist = std::mem::take(&mut is_first) || update;
            record.map(|record| (may_exist.then(|| client.exists(&record.path).send()), record))
        });
        let bytes = |asked: &Result<(_, Record)>| match asked {
            Ok((_, record)) => record.path.len() + record.data.as_ref().map_or(0, Vec::len),
            Err(_) => 0,
        };
        let (mut asked, mut count) = (ahead(asked, bytes).peekable(), 0);
        while let Some(next) = asked.next() {
            shell.step()?;
            let (found, record) = next?;
            let exists = found.map(Pending::wait).transpose().at(&record.path)?.flatten().is_some();
            if exists && !update {
                Err(ErrorCode::NodeExists.into()).at(&record.path)?;
            }
            let is_parent =
                matches!(asked.peek(), Some(Ok((_, next))) if is_within(&next.path, &record.path));
            self.write(record, exists, is_parent)?;
            self.settle(WRITES_IN_FLIGHT_MAX)?;
            count += 1;
        }
        if count == 0 { Err(Fault::new("The dump is empty")) } else { Ok(count) }
    }

    fn write(&mut self, Record { path, data, mut acl }: Record, exists: bool, is_parent: bool) -> Result {
        self.narrow_unless(|above| is_within(&path, above));
        let is_open =
            |entry: &Acl| entry.is_for_anyone() && entry.permissions.intersects(Permissions::CREATE);
        if is_parent && !acl.iter().any(is_open) {
            let widened = [&acl, slice::from_ref(&self.own_entry()?)].concat();
            self.widened.push((path.clone(), std::mem::replace(&mut acl, widened)));
        }
        let (client, data) = (self.client, Data(data.as_deref()));
        if exists {
            self.track(&path, client.set(&path, data, None).send());
            self.track(&path, client.set_acl(&path, &acl, None).send());
        } else {
            self.track(&path, client.create(&path, data, &CreateOptions::PERSISTENT.acl(&acl)).send());
        }
        Ok(())
    }

    fn own_entry(&mut self) -> Result<Acl> {
        if let Some(entry) = &self.own_entry {
            return Ok(entry.clone());
        }
        let mut password = [0; 24];
        getrandom::fill(&mut password).map_err(Fault::new)?;
        let secret = format!("rookery-load:{}", BASE64_STANDARD.encode(password));
        self.client.add_auth("digest", &secret).wait()?;
        let entry =
            Acl::new(Permissions::CREATE | Permissions::ADMIN, "digest", digest_id(secret.as_bytes()));
        Ok(self.own_entry.insert(entry).clone())
    }

    /// Gives widened nodes their true ACLs, from the deepest up to the first that is still needed.
    fn narrow_unless(&mut self, is_needed: impl Fn(&str) -> bool) {
        while let Some((path, acl)) = self.widened.pop_if(|(path, _)| !is_needed(path)) {
            self.track(&path, self.client.set_acl(&path, &acl, None).send());
        }
    }

    fn track<T: 'static>(&mut self, path: &str, pending: Pending<T>) {
        self.sent.push_back((path.into(), Box::new(|| pending.wait().map(drop))));
    }

    fn settle(&mut self, writes_left: usize) -> Result {
        while self.sent.len() > writes_left
            && let Some((path, wait)) = self.sent.pop_front()
        {
            wait().at(&path)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result {
        self.narrow_unless(|_| false);
        self.settle(0)
    }
}
