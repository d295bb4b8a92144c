//! From the sources to a `Config`: which source wins, and what is said about bad values and unknown keys.

use std::collections::BTreeMap;
use std::env;
use std::path::Path;

use anyhow::{Context, Result};

use super::Config;
use super::file::{PropertiesFile, bare_key, refuse_trailing_comment};
use super::table::{self, REDACTED, Setting, TOPICS};
use super::value::Value;

/// Weakest first, as zkServer.sh orders them.
const JVM_FLAG_VARIABLES: [&str; 2] = ["SERVER_JVMFLAGS", "JVMFLAGS"];

/// One value for a key, and where it came from.
struct Given {
    text: String,
    origin: String,
}

type Sources = BTreeMap<String, Given>;

impl Config {
    /// Reads the JVM flag variables, then `file`, then `overrides`; a later source wins.
    pub fn load(file: Option<&Path>, overrides: &[(String, String)]) -> Result<Self> {
        let flags = JVM_FLAG_VARIABLES.map(|name| (name, env::var(name).unwrap_or_default()));
        Self::from_sources(&flags, file, overrides)
    }

    /// Takes nothing from a zoo.cfg or the environment: for a server inside another program.
    pub fn from_pairs(pairs: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Result<Self> {
        let pairs: Vec<_> =
            pairs.into_iter().map(|(key, text)| (key.to_string(), text.to_string())).collect();
        Self::from_sources(&[], None, &pairs)
    }

    pub(super) fn from_sources(
        jvm_flags: &[(&str, String)],
        file: Option<&Path>,
        overrides: &[(String, String)],
    ) -> Result<Self> {
        let mut config = Self { file: file.map(Path::to_owned), ..Self::default() };
        let mut sources = Sources::new();
        add_jvm_flags(&mut sources, jvm_flags, |_| true);
        if let Some(path) = file {
            let properties = PropertiesFile::read(path)?;
            config.file_text = properties.redacted();
            for (line, key, text) in properties.entries() {
                add(&mut sources, key, text, format!("{}: line {line}", path.display()));
            }
        }
        add_jvm_flags(&mut sources, jvm_flags, |row| row.is_some_and(|row| row.jvm_only));
        for (key, text) in overrides {
            add(&mut sources, key, text, "-D".to_owned());
        }
        config.store_all(&sources)?;
        config.finish().map_err(|error| match file {
            Some(path) => error.context(path.display().to_string()),
            None => error,
        })?;
        Ok(config)
    }

    fn store_all(&mut self, sources: &Sources) -> Result<()> {
        for row in table::settings() {
            self.store(row, row.name, row.default, "the default")?;
        }
        for (key, Given { text, origin }) in sources {
            match table::find(key) {
                Some(row) => self.store(row, key, text, origin)?,
                None if table::is_ignored(key) => {}
                None => {
                    let hint = table::nearest(key).map(|name| format!("; did you mean {name}?"));
                    self.warnings.push(format!(
                        "{origin}: unknown setting {key} is ignored{}",
                        hint.unwrap_or_default()
                    ));
                }
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, row: &Setting, key: &str, text: &str, origin: &str) -> Result<()> {
        if text.is_empty() {
            return Ok(());
        }
        let shown = if row.secret { REDACTED } else { text };
        self.report(key, shown);
        let earlier_warnings = self.warnings.len();
        let place = || format!("{origin}: {key}={shown}");
        if !row.secret {
            refuse_trailing_comment(text).with_context(place)?;
        }
        (row.store)(self, Value { key, text }).with_context(place)?;
        if !row.secret && ['"', '\''].iter().any(|&quote| text.starts_with(quote) && text.ends_with(quote)) {
            self.warnings.push(format!("{key}={text}: the quotes are part of the value, so remove them"));
        }
        for warning in &mut self.warnings[earlier_warnings..] {
            warning.insert_str(0, &format!("{origin}: "));
        }
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        TOPICS.iter().try_for_each(|topic| (topic.finish)(self))
    }
}

fn add(sources: &mut Sources, key: &str, text: &str, origin: String) {
    sources.insert(bare_key(key).to_owned(), Given { text: text.trim().to_owned(), origin });
}

/// Adds the `-D` words that are meant for ZooKeeper; the others belong to the JVM or to an agent.
fn add_jvm_flags(sources: &mut Sources, variables: &[(&str, String)], wanted: fn(Option<&Setting>) -> bool) {
    for (variable, words) in variables {
        for property in
            words.split_whitespace().filter_map(|word| word.trim_matches(['"', '\'']).strip_prefix("-D"))
        {
            let (key, text) = property.split_once('=').unwrap_or((property, ""));
            let row = table::find(bare_key(key));
            // Without the prefix, a wildcard would also catch strangers such as -Dserver.port.
            let is_ours = key.starts_with("zookeeper.") || row.is_some_and(|row| row.name != "server.*");
            if is_ours && wanted(row) {
                add(sources, key, text.trim_matches(['"', '\'']), (*variable).to_owned());
            }
        }
    }
}
