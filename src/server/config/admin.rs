//! Settings for watching and managing a server.

use super::table::{Setting, Topic, setting};

#[derive(Clone, Debug, Default)]
pub struct Admin {
    /// Four-letter words, or `*` for all.
    pub whitelist: Vec<String>,
}

pub(super) const TOPIC: Topic = Topic { title: "Monitoring", settings: SETTINGS, finish: |_| Ok(()) };

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    setting!("4lw.commands.whitelist", "srvr", admin.whitelist = list(),
        "Four-letter words that are answered, separated by commas, or `*`. `srvr` always is."),
];
