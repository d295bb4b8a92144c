//! The log: one plain line for each record, on standard error.

use std::env;
use std::fmt::{self, Display, Write as _};
use std::io::Write as _;

use log::LevelFilter;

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

/// Shows text with its control characters escaped, so that a path or a name can neither forge a line
/// nor drive the terminal.
pub struct OneLine<T>(pub T);

impl<T: Display> Display for OneLine<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(Escaper(f), "{}", self.0)
    }
}

struct Escaper<'a, 'b>(&'a mut fmt::Formatter<'b>);

impl fmt::Write for Escaper<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|c| match c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') {
            true => write!(self.0, "{}", c.escape_default()),
            false => self.0.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::OneLine;

    #[test]
    fn control_characters_cannot_start_a_line_or_an_escape_sequence() {
        assert_eq!(OneLine("/é\r\nINFO \u{1b}[2J\u{2028}").to_string(), r"/é\r\nINFO \u{1b}[2J\u{2028}");
    }
}
