//! Keeps the end of `docs/configuration.md` equal to the table. `make reference` rewrites it.

use std::collections::HashSet;
use std::{env, fs};

use super::super::{ignored, table};

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/configuration.md");
const MARKER: &str =
    "<!-- The rest of this page comes from the table in src/server/config: run `make reference`. -->\n";

fn reference() -> String {
    let mut text = String::new();
    for topic in table::TOPICS {
        text += &format!("\n## {}\n\n| Setting | Default | Meaning |\n|---|---|---|\n", topic.title);
        for row in topic.settings {
            let secret = if row.secret { " Secret." } else { "" };
            text +=
                &format!("| `{}` | {} | {}{secret} |\n", row.name, row.default, row.doc.replace('|', r"\|"));
        }
    }
    text += "\n## Accepted without effect\n\n| Settings | Why |\n|---|---|\n";
    for (reason, names) in ignored::GROUPS {
        let names: Vec<_> = names.split_whitespace().map(|name| format!("`{name}`")).collect();
        text += &format!("| {} | {reason} |\n", names.join(", "));
    }
    text
}

#[test]
fn the_reference_is_the_table() {
    let page = fs::read_to_string(PAGE).unwrap();
    let (prose, written) = page.split_once(MARKER).expect("the page has lost its marker");
    if env::var_os("REWRITE_REFERENCE").is_some() {
        fs::write(PAGE, format!("{prose}{MARKER}{}", reference())).unwrap();
    } else {
        assert!(written == reference(), "docs/configuration.md is out of date: run `make reference`");
    }
}

#[test]
fn no_name_is_declared_twice() {
    let mut seen = HashSet::new();
    for name in table::settings().map(|row| row.name).chain(ignored::names()) {
        assert!(seen.insert(name), "{name}");
    }
}
