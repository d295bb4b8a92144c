//! Writes metrics as ZooKeeper's two providers do: as flat names, and as Prometheus's text.

use std::fmt::{self, Write};

use serde_json::Value;

use super::measures::{Measure, QUANTILES, Reading, Spread};

/// For each of [`QUANTILES`]. The built-in provider has no 90th percentile.
const PERCENTILES: [Option<&str>; 5] = [Some("p50"), None, Some("p95"), Some("p99"), Some("p999")];

/// For `mntr`. A key is part of the name, and only averages have fractions.
pub fn flatten(measures: &[Measure]) -> Vec<(String, Value)> {
    let mut flat = Vec::new();
    for Measure { name, key, reading } in measures {
        let name = key.as_ref().map_or_else(|| (*name).to_owned(), |key| format!("{}_{name}", plain(key)));
        match reading {
            Reading::Text(text) => flat.push((name, text.as_str().into())),
            Reading::Gauge(value) | Reading::Total(value) => flat.push((name, number(*value))),
            Reading::Counter(count) => flat.push((name, (*count).into())),
            Reading::Spread(Spread { count, sum, min, max, quantiles }) => {
                flat.push((format!("avg_{name}"), number(sum / (*count).max(1) as f64)));
                let totals = [("min", *min), ("max", *max), ("cnt", *count as f64), ("sum", *sum)];
                let spread =
                    quantiles.iter().flatten().zip(PERCENTILES).filter_map(|(&it, name)| Some((name?, it)));
                for (prefix, value) in totals.into_iter().chain(spread) {
                    flat.push((format!("{prefix}_{name}"), (value as u64).into()));
                }
            }
        }
    }
    flat
}

/// Other bytes go as hex, so that two keys get two names. An exporter fails on a name that comes twice.
fn plain(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    key.bytes().map(|it| if is_plain(it) { char::from(it).into() } else { format!("_{it:02x}") }).collect()
}

/// Whole numbers stay whole, and others get ZooKeeper's four decimals.
pub fn number(value: f64) -> Value {
    if value.fract() == 0.0 { (value as i64).into() } else { ((value * 1e4).round() / 1e4).into() }
}

/// A text becomes a label of a gauge that is 1.
pub fn prometheus(mut measures: Vec<Measure>, out: &mut String) -> fmt::Result {
    measures.sort_by_key(|measure| measure.name);
    for family in measures.chunk_by(|one, next| one.name == next.name) {
        let kind = match family[0].reading {
            Reading::Text(_) | Reading::Gauge(_) => "gauge",
            Reading::Counter(_) | Reading::Total(_) => "counter",
            Reading::Spread(_) => "summary",
        };
        writeln!(out, "# TYPE {} {kind}", family[0].name)?;
        for Measure { name, key, reading } in family {
            let mut line = |suffix, label: Option<(&str, &str)>, value: f64| {
                let labels = key.as_deref().map(|key| ("key", key)).into_iter().chain(label);
                let labels: Vec<_> =
                    labels.map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
                let labels =
                    if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
                writeln!(out, "{name}{suffix}{labels} {value}")
            };
            match reading {
                Reading::Text(text) => line("", Some(("value", text)), 1.0)?,
                Reading::Gauge(value) | Reading::Total(value) => line("", None, *value)?,
                Reading::Counter(count) => line("", None, *count as f64)?,
                Reading::Spread(Spread { count, sum, quantiles, .. }) => {
                    for (value, quantile) in quantiles.iter().flatten().zip(QUANTILES) {
                        line("", Some(("quantile", &quantile.to_string())), *value)?;
                    }
                    line("_count", None, *count as f64)?;
                    line("_sum", None, *sum)?;
                }
            }
        }
    }
    Ok(())
}

fn escape(label: &str) -> String {
    label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n")
}
