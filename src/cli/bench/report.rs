//! The results, as a table or as JSON.

use std::fmt::Write as _;
use std::time::UNIX_EPOCH;

use hdrhistogram::Histogram;
use serde_json::{Value, json};

use super::plan::{Pace, Plan};
use super::tally::Measured;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p99.9", 0.999), ("max", 1.0)];

pub struct Report<'a> {
    pub plan: &'a Plan,
    pub hosts: &'a str,
    pub measured: &'a Measured,
}

impl Report<'_> {
    pub fn table(&self) -> String {
        let Plan { connections, value_bytes, keys, .. } = self.plan;
        let Measured { tally, elapsed, unsent, .. } = self.measured;
        let pace = match self.plan.pace {
            Pace::Depth(depth) => format!("{depth} deep"),
            Pace::Rate(rate) => format!("at {rate} requests/s"),
        };
        let mut text = format!(
            "{}: {connections} connections {pace}, {keys} keys of {value_bytes} bytes, {:.1} s\n\n",
            self.hosts,
            elapsed.as_secs_f64()
        );
        let _ = write!(text, "{:9}{:>12}{:>12}", "operation", "requests", "per second");
        text.extend(PERCENTILES.map(|(name, _)| format!("{:>10}", format!("{name} ms"))));
        let total = tally.total();
        for (name, latencies) in tally.by_operation().chain([("total", &total)]) {
            let _ = write!(text, "\n{name:9}{:12}{:12.0}", latencies.len(), self.per_second(latencies));
            text.extend(percentiles_ms(latencies).map(|(_, ms)| format!("{ms:10.3}")));
        }
        let _ = write!(text, "\n\nerrors: {}", tally.errors.values().sum::<u64>());
        for ((operation, reason), count) in &tally.errors {
            let _ = write!(text, "\n{count:9} {operation}: {reason}");
        }
        if *unsent > 0 {
            let _ = write!(text, "\nThe rate was not kept: {unsent} requests were due but never sent.");
        }
        text
    }

    pub fn json(&self) -> Value {
        let Measured { tally, began, elapsed, unsent } = self.measured;
        let (depth, rate) = match self.plan.pace {
            Pace::Depth(depth) => (Some(depth), None),
            Pace::Rate(rate) => (None, Some(rate)),
        };
        let row = |latencies: &Histogram<u64>| {
            let latency_ms = Value::from_iter(percentiles_ms(latencies));
            json!({ "requests": latencies.len(), "per_second": self.per_second(latencies), "latency_ms": latency_ms })
        };
        let errors = tally.errors.iter().map(|((operation, reason), count)| {
            json!({ "operation": operation, "reason": reason, "count": count })
        });
        json!({
            "server": self.hosts, "connections": self.plan.connections, "depth": depth, "rate": rate,
            "size": self.plan.value_bytes, "keys": self.plan.keys, "seconds": elapsed.as_secs_f64(),
            "began": began.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            "total": row(&tally.total()),
            "operations": Value::from_iter(tally.by_operation().map(|(name, latencies)| (name, row(latencies)))),
            "errors": Value::from_iter(errors),
            "unsent": unsent,
        })
    }

    fn per_second(&self, latencies: &Histogram<u64>) -> f64 {
        if latencies.is_empty() { 0.0 } else { latencies.len() as f64 / self.measured.elapsed.as_secs_f64() }
    }
}

fn percentiles_ms(latencies_ns: &Histogram<u64>) -> [(&'static str, f64); PERCENTILES.len()] {
    PERCENTILES.map(|(name, quantile)| (name, latencies_ns.value_at_quantile(quantile) as f64 / 1e6))
}
