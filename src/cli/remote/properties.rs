//! Java properties files.

use std::collections::BTreeMap;

use encoding_rs::UTF_8;
use java_properties::{PropertiesError, PropertiesIter};

pub fn read_properties(file: &[u8]) -> Result<BTreeMap<String, String>, PropertiesError> {
    let mut entries = BTreeMap::new();
    PropertiesIter::new_with_encoding(file, UTF_8).read_into(|key, value| {
        entries.insert(key, value.trim().to_owned());
    })?;
    Ok(entries)
}
