//! Java properties: in files, and as the `-D` words of the variables that zkCli.sh gives to the JVM.

use std::collections::BTreeMap;
use std::{env, fs};

use anyhow::{Context, Result};
use encoding_rs::UTF_8;
use java_properties::{PropertiesError, PropertiesIter};

use crate::net::properties::Properties;
use crate::net::tls::{Role, Tls, TlsSettings};

/// Weakest first, as zkCli.sh orders them.
const JVM_FLAG_VARIABLES: [&str; 2] = ["CLIENT_JVMFLAGS", "JVMFLAGS"];
const QUOTES: [char; 2] = ['"', '\''];

/// Weakest first: as in the Java client, the file wins over the variables.
pub fn client_properties(file: Option<&str>) -> Result<Vec<(String, String)>> {
    let mut properties = Vec::new();
    for words in JVM_FLAG_VARIABLES.map(|name| env::var(name).unwrap_or_default()) {
        let unquoted = words.split_whitespace().map(|word| word.trim_matches(QUOTES));
        let pairs = unquoted.filter_map(|word| word.strip_prefix("-D")?.split_once('='));
        properties.extend(pairs.map(|(name, value)| (name.into(), value.trim_matches(QUOTES).into())));
    }
    if let Some(file) = file {
        let bytes = fs::read(file).with_context(|| format!("cannot read {file}"))?;
        properties.extend(read_properties(&bytes).with_context(|| file.to_owned())?);
    }
    Ok(properties)
}

pub fn read_properties(file: &[u8]) -> Result<BTreeMap<String, String>, PropertiesError> {
    let mut entries = BTreeMap::new();
    PropertiesIter::new_with_encoding(file, UTF_8).read_into(|key, value| {
        entries.insert(key, value.trim().to_owned());
    })?;
    Ok(entries)
}

/// For a command that dials by itself.
pub fn client_tls(properties: &[(String, String)]) -> Result<Option<Tls>> {
    let lookup = |name: &str| {
        let pair = properties.iter().rfind(|(key, _)| key.trim_start_matches("zookeeper.") == name);
        pair.map(|(_, value)| value.clone())
    };
    let properties = Properties(&lookup);
    let load = || Tls::load(TlsSettings::parse(Role::Client, properties)?);
    Ok(properties.flag("client.secure", false)?.then(load).transpose()?)
}
