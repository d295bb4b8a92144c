//! Picks the requests that stand for all others in the statistics by path and by session.
//!
//! Each second starts by taking every request, and takes ever fewer as more come. So a light load is counted
//! exactly, and a million requests cost about 3,000 samples.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use crate::protocol::{MultiHeader, OpCode, Reader};

const PERIOD: Duration = Duration::from_secs(1);
/// After this many samples, the gap between them doubles.
const SAMPLES_PER_STEP: u32 = 256;
const PATH_BYTES_MAX: usize = 256;

pub struct Sample {
    pub session: i64,
    pub peer: SocketAddr,
    pub opcode: OpCode,
    /// For a multi, that of its first part. `None` for a request without one.
    pub path: Option<Box<str>>,
    pub bytes: usize,
    /// How many requests it stands for.
    pub weight: u32,
}

pub struct Sampler {
    pub samples: Vec<Sample>,
    gap: u32,
    left: u32,
    taken: u32,
    period_ends: Option<Instant>,
    /// Gaps vary, or they could fall in step with a client's pattern.
    rng: fastrand::Rng,
}

impl Default for Sampler {
    fn default() -> Self {
        Self {
            samples: Vec::new(),
            gap: 1,
            left: 1,
            taken: 0,
            period_ends: None,
            rng: fastrand::Rng::with_seed(1),
        }
    }
}

impl Sampler {
    /// Counts a request, and says whether to `take` it.
    #[inline]
    pub fn is_due(&mut self) -> bool {
        self.left -= 1;
        self.left == 0
    }

    #[cold]
    pub fn take(&mut self, session: i64, peer: SocketAddr, opcode: Option<OpCode>, body: &[u8]) {
        if let Some(opcode) = opcode {
            let path =
                path_in(opcode, body).map(|path| path[..path.floor_char_boundary(PATH_BYTES_MAX)].into());
            self.samples.push(Sample { session, peer, opcode, path, bytes: body.len(), weight: self.gap });
        }
        self.taken += 1;
        self.gap = self.rng.u32(1..2 << (self.taken / SAMPLES_PER_STEP).min(20));
        self.left = self.gap;
    }

    pub fn advance(&mut self, now: Instant) {
        if self.period_ends.is_none_or(|end| now >= end) {
            // The requests since the last sample go to the next one.
            (self.gap, self.left) = (self.gap - self.left + 1, 1);
            (self.taken, self.period_ends) = (0, Some(now + PERIOD));
        }
    }
}

fn path_in(opcode: OpCode, body: &[u8]) -> Option<&str> {
    use OpCode::*;
    let mut reader = Reader::new(body);
    match opcode {
        Multi | MultiRead => drop(MultiHeader::decode(&mut reader).ok()?),
        Ping | Auth | Sasl | CloseSession | WhoAmI | Reconfig | SetWatches | SetWatches2 => return None,
        _ => {}
    }
    reader.str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_requests_leave_few_samples_in_the_right_proportions() {
        let (mut sampler, peer) = (Sampler::default(), ([127, 0, 0, 1], 1).into());
        for request in 0..1_000_000 {
            if sampler.is_due() {
                sampler.take(request % 4, peer, Some(OpCode::Ping), &[]);
            }
        }
        assert!(sampler.samples.len() < 3200, "{}", sampler.samples.len());
        let first: u32 = sampler.samples.iter().filter(|it| it.session == 0).map(|it| it.weight).sum();
        assert!((200_000..300_000).contains(&first), "{first}");
    }
}
