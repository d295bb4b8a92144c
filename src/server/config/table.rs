//! The table of settings: what a row is, the list of topics, and look-up by key.

use anyhow::Result;

use super::value::Value;
use super::{Config, admin, clients, ensemble, ignored, overload, security, storage};

/// In the order in which they are finished: a topic may rely on those before it.
pub const TOPICS: &[&Topic] =
    &[&storage::TOPIC, &ensemble::TOPIC, &clients::TOPIC, &overload::TOPIC, &security::TOPIC, &admin::TOPIC];

pub const REDACTED: &str = "<redacted>";

/// One section of the reference.
pub struct Topic {
    #[cfg_attr(not(test), allow(dead_code, reason = "a test writes the reference"))]
    pub title: &'static str,
    pub settings: &'static [Setting],
    /// Runs once every value is stored: derives defaults, and checks settings against each other.
    pub finish: fn(&mut Config) -> Result<()>,
}

pub struct Setting {
    /// A final `*` matches any ending, unless another row has the exact name.
    pub name: &'static str,
    /// Parsed like a given value. Empty if there is none, or if `finish` derives it.
    pub default: &'static str,
    /// One line of Markdown for the reference.
    #[cfg_attr(not(test), allow(dead_code, reason = "a test writes the reference"))]
    pub doc: &'static str,
    pub secret: bool,
    pub jvm_only: bool,
    pub store: Store,
}

/// Parses a value into its field.
pub type Store = fn(&mut Config, Value) -> Result<()>;

impl Setting {
    pub const fn new(name: &'static str, default: &'static str, doc: &'static str, store: Store) -> Self {
        Self { name, default, doc, secret: false, jvm_only: false, store }
    }

    /// Keeps the value out of errors and reports.
    pub const fn secret(mut self) -> Self {
        self.secret = true;
        self
    }

    /// ZooKeeper reads it from JVM flags alone, so a flag still wins over the line that it ignored in zoo.cfg.
    pub const fn jvm_only(mut self) -> Self {
        self.jvm_only = true;
        self
    }
}

/// A row that stores one field, read by a method of [`Value`]. Other rows call [`Setting::new`].
macro_rules! setting {
    ($name:literal, $default:literal, $($field:ident).+ = Some($read:ident($($arg:expr),*)), $doc:literal) => {
        $crate::server::config::table::Setting::new($name, $default, $doc, |config, value| {
            config.$($field).+ = Some(value.$read($($arg),*)?);
            Ok(())
        })
    };
    ($name:literal, $default:literal, $($field:ident).+ = $read:ident($($arg:expr),*), $doc:literal) => {
        $crate::server::config::table::Setting::new($name, $default, $doc, |config, value| {
            config.$($field).+ = value.$read($($arg),*)?;
            Ok(())
        })
    };
}
pub(super) use setting;

pub fn settings() -> impl Iterator<Item = &'static Setting> {
    TOPICS.iter().flat_map(|topic| topic.settings)
}

/// The row for a key: the one of that name, or else the wildcard with the longest prefix.
pub fn find(key: &str) -> Option<&'static Setting> {
    // The Java client's `server.principal` is not a member.
    if ignored::names().any(|name| name == key) {
        return None;
    }
    settings().filter(|row| matches(row.name, key)).max_by_key(|row| (row.name == key, row.name.len()))
}

/// Whether a key is one of ZooKeeper's that has no meaning here.
pub fn is_ignored(key: &str) -> bool {
    ignored::names().any(|name| matches(name, key))
}

/// Also true of a misspelt or unknown key that looks as if it held a secret.
pub fn is_secret(key: &str) -> bool {
    let lower = key.to_lowercase();
    let looks_secret = || ["pass", "word", "secret", "digest"].iter().any(|word| lower.contains(word));
    find(key).map_or_else(looks_secret, |row| row.secret)
}

/// The known name that an unknown key most resembles, if any is close.
pub fn nearest(key: &str) -> Option<&'static str> {
    let key = key.to_lowercase();
    let names = settings().map(|row| row.name).chain(ignored::names());
    let scored = names.map(|name| (strsim::normalized_damerau_levenshtein(&key, &name.to_lowercase()), name));
    scored.filter(|(score, _)| *score >= 0.6).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

fn matches(name: &str, key: &str) -> bool {
    name.strip_suffix('*').map_or(name == key, |prefix| key.starts_with(prefix))
}
