//! The arguments that the tools share, and the way from a zoo.cfg or a folder to its timeline.

use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use getopts::{Matches, Options};
use tempfile::TempDir;

use super::console::Console;
use super::moment::Moment;
use super::timeline::{Author, RookeryFiles, State, Timeline, ZooKeeperFiles};
use crate::cli::{Command, Failure, Outcome};
use crate::protocol::path;
use crate::server::config::Config;
use crate::storage::{self, Disk, Folders, History, RealDisk, zookeeper};

/// One run of one tool.
pub struct Invocation {
    command: &'static Command,
    pub flags: Matches,
    pub console: Console,
}

/// Where a server's files are.
pub struct Source {
    pub folders: Folders,
    options: zookeeper::Options,
    zookeeper_only: bool,
    /// Makes folders that were set aside look like a `dataDir` and a `dataLogDir`.
    _links: Vec<TempDir>,
}

/// The flags of the tools that can look at an earlier state.
pub fn moment_flags() -> Options {
    let mut flags = Options::new();
    flags.optopt("", "at", "take the state as of this zxid, time or age", "WHEN");
    flags.optopt("", "before", "take the state just before it", "WHEN");
    flags
}

impl Invocation {
    /// The operands in `command.arguments` are required unless they are in brackets.
    pub fn parse(command: &'static Command, mut flags: Options, args: &[String]) -> Result<Self, Failure> {
        flags.optflag("", "json", "print each result as a line of JSON");
        flags.optflag("", "zookeeper", "read ZooKeeper's files even if Rookery has its own");
        flags.optflag("", "ignore-digests", "accept ZooKeeper's files even if its digests do not match");
        flags.optopt("", "log-dir", "the dataLogDir of a folder that has one of its own", "FOLDER");
        flags.optmulti("D", "", "set a setting, over its value in zoo.cfg", "name=value");
        let flags = command.parse(flags, args)?;
        let operands: Vec<_> = command.arguments.split(' ').filter(|&word| word != "[FLAGS]").collect();
        if let Some(missing) = operands.get(flags.free.len()).filter(|word| !word.starts_with('[')) {
            return Err(command.misuse(format!("{missing} is missing")));
        }
        if let Some(extra) = flags.free.get(operands.len()) {
            return Err(command.misuse(format!("{extra:?} is one argument too many")));
        }
        // As from a shell variable that is not set. It would name the working directory.
        if let Some(place) = flags.free.iter().position(String::is_empty) {
            return Err(command.misuse(format!("{} is empty", operands[place].trim_matches(['[', ']']))));
        }
        let source = operands.iter().zip(&flags.free).find(|(word, _)| word.contains("SOURCE"));
        if flags.opt_present("log-dir") && source.is_none_or(|(_, place)| Path::new(place).is_file()) {
            return Err(
                command.misuse("--log-dir goes with a SOURCE that is a folder; zoo.cfg has dataLogDir")
            );
        }
        Ok(Self { command, console: Console::new(flags.opt_present("json")), flags })
    }

    pub fn value<T: std::str::FromStr<Err: std::fmt::Display>>(
        &self,
        flag: &str,
    ) -> Result<Option<T>, Failure> {
        self.flags.opt_get(flag).map_err(|error| self.command.misuse(format!("--{flag}: {error}")))
    }

    pub fn moment(&self) -> Result<Option<Moment>, Failure> {
        match (self.value("at")?, self.value("before")?) {
            (Some(_), Some(_)) => Err(self.command.misuse("give --at or --before, not both")),
            (at, before) => Ok(at.or(before.map(Moment::just_before))),
        }
    }

    /// A node's path, or the root if there is none.
    pub fn node_path(&self, given: Option<&String>) -> Result<String, Failure> {
        let given = given
            .map_or(path::ROOT, |text| text.strip_suffix('/').filter(|it| !it.is_empty()).unwrap_or(text));
        match path::is_valid(given) {
            true => Ok(given.into()),
            false => Err(self.command.misuse(format!("{given:?} is not the path of a node"))),
        }
    }

    pub fn overrides(&self) -> Result<Vec<(String, String)>, Failure> {
        let pair = |word: String| word.split_once('=').map(|(name, value)| (name.into(), value.into()));
        let pairs = self.flags.opt_strs("D").into_iter().map(pair).collect::<Option<_>>();
        pairs.ok_or_else(|| self.command.misuse("-D takes name=value"))
    }

    /// The source that an operand names.
    pub fn source(&self, operand: usize) -> Result<Source, Failure> {
        let place = Path::new(&self.flags.free[operand]);
        let config =
            Config::load((!place.is_dir()).then_some(place), &self.overrides()?).map_err(Failure::usage)?;
        Ok(self.source_with(place, &config)?)
    }

    pub fn source_with(&self, place: &Path, config: &Config) -> Result<Source> {
        let mut links = Vec::new();
        let folders = if place.is_dir() {
            let data = data_dir_of(place, &mut links)?;
            let log = self.flags.opt_str("log-dir").map(|log| data_dir_of(Path::new(&log), &mut links));
            Folders { log: log.transpose()?.unwrap_or_else(|| data.clone()), data }
        } else {
            config.folders()
        };
        let options = zookeeper::Options {
            ignore_digests: self.flags.opt_present("ignore-digests"),
            progress: self.console.file_progress(),
            ..config.import_options()
        };
        Ok(Source { folders, options, zookeeper_only: self.flags.opt_present("zookeeper"), _links: links })
    }

    /// The state that the first operand and the flags name.
    pub fn state(&self) -> Result<State, Failure> {
        let moment = self.moment()?;
        Ok(self.source(0)?.timeline(&self.console)?.state_at(moment)?)
    }

    /// For the tools that carry Rookery's history on, when ZooKeeper may have a newer one.
    pub fn warn_if_forked(&self, source: &Source, timeline: &dyn Timeline) {
        if let Err(error) = source.check_unforked(timeline) {
            self.console.note(format_args!("Warning: this takes Rookery's history, but {error:#}"));
        }
    }

    pub fn finish(&self) -> Outcome {
        self.console.finish()?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Source {
    pub fn check_unforked(&self, timeline: &dyn Timeline) -> Result<()> {
        match timeline.author() {
            Author::Rookery => zookeeper::check_unchanged(&self.folders),
            Author::ZooKeeper => Ok(()),
        }
    }

    /// The files that a start would use: Rookery's own, a restored tree, or ZooKeeper's.
    pub fn timeline<'a>(&self, console: &'a Console) -> Result<Box<dyn Timeline + 'a>> {
        let Folders { data, log } = &self.folders;
        let disk: Arc<dyn Disk> = Arc::new(RealDisk);
        let own = [Some(self.folders.clone()), storage::planted(&self.folders)];
        for folders in own.iter().flatten().filter(|_| !self.zookeeper_only) {
            let has_data =
                |it: &History| !(it.snapshots.is_empty() && it.stretches.is_empty() && it.damage.is_empty());
            if let Some(history) = History::open(&disk, folders)?.filter(has_data) {
                ensure!(!history.snapshots.is_empty(), "the snapshots in {} are missing", data.display());
                return Ok(Box::new(RookeryFiles { history, console }));
            }
        }
        ensure!(
            self.zookeeper_only || !History::has_set_aside(&disk, &self.folders)?,
            "the data under {} was set aside, and has not been fetched again. Name another member, a folder in \
             rookery/ that starts with `aside.`, or ZooKeeper's older files with --zookeeper",
            data.display()
        );
        let folder = zookeeper::Folder::open(data, log, &self.options)?;
        ensure!(!folder.is_empty(), "there is no snapshot or log under {}", data.display());
        Ok(Box::new(ZooKeeperFiles { folder, console }))
    }
}

/// People name the folder that holds the files as readily as the one above it.
fn data_dir_of(place: &Path, links: &mut Vec<TempDir>) -> Result<PathBuf> {
    let whole = place.canonicalize().with_context(|| format!("cannot read {}", place.display()))?;
    let name = whole.file_name().unwrap_or_default().to_string_lossy();
    let is_above = ["rookery", zookeeper::Folder::NAME].iter().any(|name| whole.join(name).is_dir());
    let stands_for = match &name[..] {
        _ if is_above => return Ok(place.into()),
        "rookery" | zookeeper::Folder::NAME => return Ok(whole.with_file_name("")),
        _ if name.starts_with("aside.") => "rookery",
        _ if name.starts_with(zookeeper::Folder::NAME) => zookeeper::Folder::NAME,
        _ => return Ok(place.into()),
    };
    let link = links.push_mut(tempfile::tempdir()?).path();
    symlink(&whole, link.join(stands_for))?;
    Ok(link.into())
}
