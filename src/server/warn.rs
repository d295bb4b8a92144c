//! Warnings that a client or a peer can cause at will, limited so that they cannot flood the log.

use std::fmt;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
const LINES_PER_WINDOW: u32 = 10;

/// `log::warn!`, at most ten times in ten seconds for each call site. The next line that gets through
/// says how many were suppressed.
macro_rules! warn_limited {
    ($($message:tt)+) => {{
        static LIMITER: $crate::server::warn::Limiter = $crate::server::warn::Limiter::new();
        if let Some(suppressed) = LIMITER.admit(::std::time::Instant::now()) {
            ::log::warn!("{}{suppressed}", format_args!($($message)+));
        }
    }};
}
pub(crate) use warn_limited;

/// One call site's allowance.
pub struct Limiter(Mutex<Window>);

struct Window {
    start: Option<Instant>,
    lines: u32,
    suppressed: u64,
}

/// The end of a line: empty, or the number of lines left out before it.
pub struct Suppressed(u64);

impl Limiter {
    pub const fn new() -> Self {
        Self(Mutex::new(Window { start: None, lines: 0, suppressed: 0 }))
    }

    /// `None` if this line must be left out.
    pub fn admit(&self, now: Instant) -> Option<Suppressed> {
        let mut window = self.0.lock();
        if window.start.is_none_or(|start| now.duration_since(start) >= WINDOW) {
            (window.start, window.lines) = (Some(now), 0);
        }
        if window.lines == LINES_PER_WINDOW {
            window.suppressed += 1;
            return None;
        }
        window.lines += 1;
        Some(Suppressed(std::mem::take(&mut window.suppressed)))
    }
}

impl fmt::Display for Suppressed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            0 => Ok(()),
            count => write!(f, " ({count} more like this were suppressed)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_counted() {
        let (limiter, start) = (Limiter::new(), Instant::now());
        let endings: Vec<_> =
            (0..25).filter_map(|_| limiter.admit(start)).map(|end| end.to_string()).collect();
        assert_eq!(endings, [""; 10]);
        let later = || limiter.admit(start + WINDOW).unwrap().to_string();
        assert_eq!(later(), " (15 more like this were suppressed)");
        assert_eq!(later(), "");
    }
}
