//! What is kept of a series of values.

use hdrhistogram::Histogram;

/// Totals and extremes, cheap enough to keep for each connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub count: u64,
    pub sum: u64,
    pub min: u64,
    pub max: u64,
    pub last: u64,
}

impl Tally {
    #[inline]
    pub fn record(&mut self, value: u64, count: u64) {
        self.merge(&Self { count, sum: value * count, min: value, max: value, last: value });
    }

    #[inline]
    pub fn merge(&mut self, other: &Self) {
        if other.count > 0 {
            self.min = if self.count == 0 { other.min } else { self.min.min(other.min) };
            (self.max, self.last) = (self.max.max(other.max), other.last);
            (self.count, self.sum) = (self.count + other.count, self.sum + other.sum);
        }
    }

    pub fn mean(&self) -> f64 {
        self.sum as f64 / self.count.max(1) as f64
    }
}

/// A tally since the start, and the spread of the recent values.
#[derive(Clone)]
pub struct Summary {
    pub tally: Tally,
    newer: Histogram<u64>,
    older: Histogram<u64>,
}

impl Default for Summary {
    fn default() -> Self {
        let empty = Histogram::new(2).expect("two digits of precision are allowed");
        Self { tally: Tally::default(), newer: empty.clone(), older: empty }
    }
}

impl Summary {
    pub fn record(&mut self, value: u64, count: u64) {
        if count > 0 {
            self.tally.record(value, count);
            // It grows to fit any value.
            self.newer.record_n(value, count).ok();
        }
    }

    /// Forgets the spread of what came before the previous call.
    pub fn age(&mut self) {
        std::mem::swap(&mut self.newer, &mut self.older);
        self.newer.reset();
    }

    /// `None` if there are no recent values.
    pub fn quantiles<const N: usize>(&self, wanted: [f64; N]) -> Option<[u64; N]> {
        let recent = self.newer.clone() + &self.older;
        (!recent.is_empty()).then(|| wanted.map(|it| recent.value_at_quantile(it).min(self.tally.max)))
    }
}
