//! What is kept of a series of values.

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
