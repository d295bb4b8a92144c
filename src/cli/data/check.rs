//! `check`: all that a start would look at, and every older file too, without changing any.

use std::path::Path;
use std::process::ExitCode;

use getopts::Options;
use serde_json::json;

use super::console::counted;
use super::export::has_ttl_nodes;
use super::source::Invocation;
use super::timeline::{Findings, State};
use crate::cli::{Command, EXIT_UNEXPECTED, Failure, Outcome};
use crate::server::config::Config;

pub const CHECK: Command = Command {
    name: "data check",
    arguments: "SOURCE [FLAGS]",
    summary: "Verify the settings and every data file. On ZooKeeper's files, it is a dry run of the import.",
    example: "rookery data check conf/zoo.cfg",
    run: check,
};

fn check(args: &[String]) -> Outcome {
    let run = Invocation::parse(&CHECK, Options::new(), args)?;
    let (place, mut findings) = (Path::new(&run.flags.free[0]), Findings::default());
    let (config, refused) = load_leniently((!place.is_dir()).then_some(place), run.overrides()?)?;
    findings.warnings.extend(config.warnings.iter().cloned());
    let source = run.source_with(place, &config)?;
    let verified = source.timeline(&run.console).and_then(|timeline| {
        let state = timeline.verify(&mut findings)?;
        source.check_unforked(&*timeline)?;
        Ok((format!("{:?}", timeline.author()), state))
    });
    let mut report = json!({});
    match verified {
        Ok((author, State { tree, epoch })) => {
            if config.file.is_some() && !config.extended_types_enabled && has_ttl_nodes(&tree) {
                findings.warnings.push("there are TTL nodes, but extendedTypesEnabled is not true".into());
            }
            let (nodes, ephemerals, sessions) =
                (tree.node_count(), tree.ephemeral_count(), tree.sessions().len());
            let (zxid, snapshots) = (format!("{:#x}", tree.zxid()), findings.snapshots);
            let digest_zxid = findings.verified_zxid.map(|zxid| format!("{zxid:#x}"));
            let files = counted(snapshots, "snapshot");
            run.console.text(format_args!("{author}'s files, with {files}: epoch {epoch}, zxid {zxid}"))?;
            run.console.text(format_args!(
                "{}, {ephemerals} of them ephemeral, and {}",
                counted(nodes, "node"),
                counted(sessions, "session")
            ))?;
            run.console.text(match findings.verified_zxid {
                None => "No digest of the tree was compared".into(),
                Some(0) => "The only digest to compare is that of the empty tree, and it matches".into(),
                Some(zxid) => format!("The digest of the tree matches at zxid {zxid:#x}"),
            })?;
            report = json!({
                "files": author, "snapshots": snapshots, "epoch": epoch, "zxid": zxid, "nodes": nodes,
                "ephemerals": ephemerals, "sessions": sessions, "digestZxid": digest_zxid,
            });
        }
        Err(error) => {
            let fatal = format!("{error:#}");
            findings.damage.retain(|damage| !fatal.contains(damage));
            findings.damage.push(fatal);
        }
    }
    let Findings { warnings, damage, .. } = findings;
    for (label, lines) in [("Warning", &warnings), ("Refused", &refused), ("Problem", &damage)] {
        lines.iter().try_for_each(|line| run.console.text(format_args!("{label}: {line}")))?;
    }
    let ok = refused.is_empty() && damage.is_empty();
    (report["warnings"], report["refused"], report["problems"]) =
        (warnings.into(), refused.into(), damage.into());
    report["ok"] = ok.into();
    run.console.result(if ok { "OK" } else { "NOT OK" }, || report)?;
    run.finish().map(|success| if ok { success } else { ExitCode::from(EXIT_UNEXPECTED) })
}

/// A start ends at the first setting that it refuses. This blanks each in turn, so as to list them all.
fn load_leniently(
    file: Option<&Path>,
    mut overrides: Vec<(String, String)>,
) -> Result<(Config, Vec<String>), Failure> {
    let mut refused = Vec::new();
    loop {
        let error = match Config::load(file, &overrides) {
            Ok(config) => return Ok((config, refused)),
            Err(error) => error,
        };
        // The message about one setting starts with `ORIGIN: name=value`.
        let place = error.to_string();
        let blank = place
            .split(": ")
            .find_map(|part| part.split_once('='))
            .map(|(name, _)| (name.into(), String::new()));
        refused.push(format!("{error:#}"));
        match blank.filter(|blank| !overrides.contains(blank)) {
            Some(blank) => overrides.push(blank),
            None => {
                refused.dedup();
                return Err(Failure::usage(anyhow::anyhow!(refused.join("; "))));
            }
        }
    }
}
