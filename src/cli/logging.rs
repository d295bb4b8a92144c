//! The log: one plain line for each record, on standard error.

use std::env;
use std::io::Write as _;

use log::LevelFilter;

pub use crate::server::one_line::OneLine;

/// Starts logging at `info`, or as `RUST_LOG` says. `log::set_max_level` changes the level later.
///
/// env_logger drops a line that it cannot write, so a full disk or a closed pipe stops nothing.
pub fn init() {
    let filters = env::var("RUST_LOG").unwrap_or_default();
    let plain_level = if filters.trim().is_empty() { Ok(LevelFilter::Info) } else { filters.trim().parse() };
    let mut builder = env_logger::Builder::new();
    builder.format(|out, record| {
        writeln!(out, "{} {:<5} {}", out.timestamp_millis(), record.level(), OneLine(record.args()))
    });
    match plain_level {
        // env_logger's own filter is fixed once built, so it lets all through and the global level decides.
        Ok(level) => {
            builder.filter_level(LevelFilter::Trace).init();
            log::set_max_level(level);
        }
        Err(_) => builder.filter_level(LevelFilter::Info).parse_filters(&filters).init(),
    }
}
