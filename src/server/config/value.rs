//! The text of one setting, and the types it can be read as. An error says what to write instead; the
//! caller adds the file and the key.

use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

use super::address;

/// The largest number that ZooKeeper takes for most settings.
pub const INT_MAX: i64 = i32::MAX as i64;

#[derive(Clone, Copy)]
pub struct Value<'a> {
    /// The key without `zookeeper.`; for a wildcard row, the key as given.
    pub key: &'a str,
    /// Trimmed, and never empty: an empty value leaves the default in force.
    pub text: &'a str,
}

impl Value<'_> {
    pub fn string(self) -> Result<String> {
        Ok(self.text.to_owned())
    }

    pub fn path(self) -> Result<PathBuf> {
        // ZooKeeper would make a folder of that very name, which nobody means.
        ensure!(!self.text.starts_with(['"', '\'']), "remove the quotes: they would be part of the path");
        Ok(self.text.into())
    }

    pub fn host(self) -> Result<String> {
        address::parse_host(self.text)
    }

    pub fn port(self) -> Result<u16> {
        address::parse_port(self.text)
    }

    /// Comma-separated words.
    pub fn list(self) -> Result<Vec<String>> {
        Ok(self.text.split(',').map(str::trim).filter(|word| !word.is_empty()).map(str::to_owned).collect())
    }

    pub fn is(self, word: &str) -> bool {
        self.text.eq_ignore_ascii_case(word)
    }

    pub fn flag(self) -> Result<bool> {
        match self.text.to_ascii_lowercase().as_str() {
            "true" | "yes" => Ok(true),
            "false" | "no" => Ok(false),
            _ => bail!("use true or false"),
        }
    }

    /// One of a few words, in any letter case.
    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T> {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let chosen = choices.iter().find(|(word, _)| self.is(word));
        chosen.map(|(_, meaning)| *meaning).with_context(|| format!("use {}", words.join(" or ")))
    }

    /// A whole number, in decimal or in hex after `0x`.
    pub fn number<T: TryFrom<i64>>(self, range: RangeInclusive<i64>) -> Result<T> {
        let parsed = match self.text.to_ascii_lowercase().strip_prefix("0x") {
            Some(hex) => i64::from_str_radix(hex, 16),
            None => self.text.parse(),
        };
        let number = parsed.ok().filter(|number| range.contains(number)).and_then(|n| T::try_from(n).ok());
        number.with_context(|| format!("use a whole number from {} to {}", range.start(), range.end()))
    }

    /// A positive number, or `None` for ZooKeeper's two ways to say "off": 0 and -1.
    pub fn limit<T: TryFrom<i64>>(self, max: i64) -> Result<Option<T>> {
        (self.number::<i64>(-1..=max)? > 0).then(|| self.number(1..=max)).transpose()
    }

    pub fn millis(self, min: i64) -> Result<Duration> {
        self.number(min..=INT_MAX).map(Duration::from_millis).context("it is in milliseconds")
    }

    /// Like [`Self::limit`], in milliseconds.
    pub fn millis_limit(self, max: i64) -> Result<Option<Duration>> {
        Ok(self.limit(max).context("it is in milliseconds")?.map(Duration::from_millis))
    }

    pub fn fraction(self) -> Result<f64> {
        self.text
            .parse()
            .ok()
            .filter(|number| (0.0..=1.0).contains(number))
            .context("use a number from 0 to 1")
    }
}
