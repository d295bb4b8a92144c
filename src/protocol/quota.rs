//! The text in quota nodes, which clients write and the server keeps up.

use std::fmt;

pub const LIMITS_NODE: &str = "zookeeper_limits";
pub const STATS_NODE: &str = "zookeeper_stats";
pub const UNSET: i64 = -1;

/// In a limits node `count` and `bytes` are the soft limits; in a stats node, the usage.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quota {
    pub count: i64,
    pub bytes: i64,
    pub count_hard_limit: i64,
    pub byte_hard_limit: i64,
}

impl Quota {
    /// Reads what it can: clients may have put anything in the node.
    pub fn parse(data: &[u8]) -> Self {
        let text = String::from_utf8_lossy(data);
        let value = |key| {
            // The last mention of a key wins.
            for part in text.rsplit([',', ';']) {
                let mut words = part.split('=');
                if words.next() == Some(key) {
                    return words.next().and_then(|number| number.parse().ok()).unwrap_or(UNSET);
                }
            }
            UNSET
        };
        Self {
            count: value("count"),
            bytes: value("bytes"),
            count_hard_limit: value("countHardLimit"),
            byte_hard_limit: value("byteHardLimit"),
        }
    }
}

impl fmt::Display for Quota {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "count={},bytes={}", self.count, self.bytes)?;
        if (self.count_hard_limit, self.byte_hard_limit) != (UNSET, UNSET) {
            // The stray `=` keeps the text readable by servers older than hard limits.
            write!(out, "=;byteHardLimit={};countHardLimit={}", self.byte_hard_limit, self.count_hard_limit)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_spellings_round_trip() {
        for text in ["count=3,bytes=-1", "count=-1,bytes=7=;byteHardLimit=80;countHardLimit=-1"] {
            assert_eq!(Quota::parse(text.as_bytes()).to_string(), text);
        }
        assert_eq!(Quota::parse(b"\xffcount,bytes=x").to_string(), "count=-1,bytes=-1");
    }
}
