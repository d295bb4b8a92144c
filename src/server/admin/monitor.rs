//! Looks at the server twice a second: collects samples and plot points, and warns of stalls and shortages.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use log::{Level, log_enabled, trace, warn};

use super::facts::Inspector;
use crate::protocol::OpCode;
use crate::server::metrics::Sample;
use crate::server::stage::{Now, Stage};
use crate::server::warn::warn_limited;

const INTERVAL: Duration = Duration::from_millis(500);
const POINTS_KEPT: usize = 240;
/// Quantiles cover between one and two of these periods.
const LOOKS_PER_AGEING: u64 = 60;
const LOOKS_PER_SHORTAGE_CHECK: u64 = 10;
const SHORTAGE_REMINDER: Duration = Duration::from_secs(600);
const SAMPLES_PER_LOCK: usize = 128;
/// ZooKeeper's bit for clients' requests.
const TRACE_REQUESTS: u64 = 2;

/// How one interval went.
#[derive(Clone)]
pub struct Point {
    pub wall_ms: i64,
    pub reads_per_second: f64,
    pub writes_per_second: f64,
    /// The median and the 99th percentile.
    pub latency_us: Option<[u64; 2]>,
    pub stages: Vec<StageLoad>,
}

#[derive(Clone)]
pub struct StageLoad {
    /// The part of the time that it worked.
    pub busy: f64,
    pub queue_us: f64,
    pub batch: f64,
}

/// A stage's totals at the last look.
#[derive(Clone, Copy, Default)]
struct StageTotals {
    work_ns: u64,
    queue_ns: (u64, u64),
    batch: (u64, u64),
    /// When the last turn began that was reported as a stall.
    stalled_at: Option<Instant>,
}

pub struct Monitor {
    inspector: Arc<Inspector>,
    last_look: Instant,
    /// What came before the last pause of the whole process is no stage's fault.
    resumed: Instant,
    looks: u64,
    answered: [u64; 2],
    stages: Vec<StageTotals>,
    warned: HashMap<&'static str, Instant>,
}

impl Stage for Monitor {
    const NAME: &str = "monitor";
    type Input = ();

    fn handle(&mut self, (): (), _: Now) -> anyhow::Result<()> {
        Ok(())
    }

    fn end_turn(&mut self, now: Now) -> anyhow::Result<()> {
        let span = now.instant - mem::replace(&mut self.last_look, now.instant);
        self.watch_process(span.saturating_sub(INTERVAL), now.instant);
        self.watch_stages(now.instant);
        self.add_point(span, now);
        self.collect_samples(span, now.instant);
        if self.looks.is_multiple_of(LOOKS_PER_SHORTAGE_CHECK) {
            self.check_shortages(now.instant);
        }
        self.looks += 1;
        if self.looks.is_multiple_of(LOOKS_PER_AGEING) {
            self.inspector.shared.metrics.age_summaries();
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        Some(self.last_look + INTERVAL)
    }
}

impl Monitor {
    pub fn new(inspector: Arc<Inspector>) -> Self {
        let stages = vec![StageTotals::default(); inspector.shared.metrics.stages.len()];
        Self {
            inspector,
            last_look: Instant::now(),
            resumed: Instant::now(),
            looks: 0,
            answered: [0; 2],
            stages,
            warned: HashMap::new(),
        }
    }

    fn watch_process(&mut self, overslept: Duration, now: Instant) {
        let shared = &self.inspector.shared;
        // A pause may have begun while this thread slept anyway.
        if overslept > shared.config.admin.stall_warning / 2 {
            self.resumed = now;
        }
        if overslept > shared.config.admin.stall_warning {
            shared.metrics.jvm_pause_time_ms.record(overslept);
            warn_limited!(
                "the whole process stood still for at least {} ms: it was stopped, swapped out or starved of CPU",
                overslept.as_millis()
            );
        }
    }

    fn watch_stages(&mut self, now: Instant) {
        let shared = &self.inspector.shared;
        for ((name, meter), totals) in shared.metrics.stages.iter().zip(&mut self.stages) {
            for (began, length) in meter.take_longest_turns(now) {
                let busy = length.saturating_sub(self.resumed.saturating_duration_since(began));
                if busy <= shared.config.admin.stall_warning
                    || totals.stalled_at.replace(began) == Some(began)
                {
                    continue;
                }
                shared.metrics.stage_stalls.add(1);
                let is_flushing = name == "sync" && shared.flushing_since.lock().is_some();
                let doing = if is_flushing { ", waiting for the disk" } else { "" };
                warn_limited!("the {name} stage has been stalled for {} ms{doing}", busy.as_millis());
            }
        }
    }

    fn add_point(&mut self, span: Duration, now: Now) {
        let metrics = &self.inspector.shared.metrics;
        let mut latencies = metrics.latencies.lock();
        let (answered, latest) = (
            [latencies.read_us.tally.count, latencies.write_us.tally.count],
            mem::take(&mut latencies.latest_us),
        );
        drop(latencies);
        let before = mem::replace(&mut self.answered, answered);
        let [reads_per_second, writes_per_second] =
            [0, 1].map(|at| (answered[at] - before[at]) as f64 / span.as_secs_f64());
        let mean = |now: (u64, u64), before: (u64, u64)| {
            (now.0 - before.0) as f64 / (now.1 - before.1).max(1) as f64
        };
        let stages = metrics.stages.iter().zip(&mut self.stages).map(|((_, meter), totals)| {
            let (turns, before) = (meter.turns.lock(), *totals);
            totals.work_ns = turns.work_ns.tally.sum + meter.busy_for(now.instant).as_nanos() as u64;
            [totals.queue_ns, totals.batch] =
                [&turns.queue_ns, &turns.batch].map(|it| (it.tally.sum, it.tally.count));
            StageLoad {
                busy: (totals.work_ns.saturating_sub(before.work_ns) as f64 / span.as_nanos() as f64)
                    .min(1.0),
                queue_us: mean(totals.queue_ns, before.queue_ns) / 1000.0,
                batch: mean(totals.batch, before.batch),
            }
        });
        let (stages, latency_us) = (stages.collect(), latest.quantiles([0.5, 0.99]));
        let mut points = self.inspector.points.lock();
        if points.len() == POINTS_KEPT {
            points.pop_front();
        }
        points.push_back(Point {
            wall_ms: now.wall_ms,
            reads_per_second,
            writes_per_second,
            latency_us,
            stages,
        });
    }

    fn collect_samples(&self, span: Duration, now: Instant) {
        let shared = &self.inspector.shared;
        let mut samples: Vec<_> =
            shared.metrics.loops.iter().flat_map(|it| mem::take(&mut it.lock().samples)).collect();
        // The bytes of a read are mostly those of its reply, which the poll loop cannot match with it.
        for slice in samples.chunks_mut(SAMPLES_PER_LOCK) {
            // A stalled Final holds the tree, and this thread is the one to say so.
            let Some(tree) = shared.tree.try_read_for(Duration::from_millis(10)) else { break };
            for sample in slice.iter_mut().filter(|sample| sample.opcode == OpCode::GetData) {
                let node = sample.path.as_deref().and_then(|path| tree.find(path));
                sample.bytes += node.map_or(0, |id| tree.node(id).data_len());
            }
        }
        if log_enabled!(Level::Trace) && self.inspector.trace_mask.get() & TRACE_REQUESTS != 0 {
            for Sample { session, opcode, path, weight, .. } in &samples {
                trace!(
                    "session {session:#x}: {opcode:?} {} (1 of {weight})",
                    path.as_deref().unwrap_or_default()
                );
            }
        }
        self.inspector.load.lock().add(samples, span, now);
    }

    fn check_shortages(&mut self, now: Instant) {
        for (subject, warning) in self.inspector.shortages() {
            if self.warned.get(subject).is_none_or(|&at| now > at + SHORTAGE_REMINDER) {
                warn!("{warning}");
                self.warned.insert(subject, now);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::server::metrics::StageMeter;
    use crate::server::shared::Shared;

    #[test]
    fn each_stall_counts_once_even_between_looks_and_a_pause_is_not_one() {
        let ((mut shared, _), meter) = (Shared::for_test(&[]), Arc::<StageMeter>::default());
        shared.metrics.stages.push(("sync".into(), meter.clone()));
        let inspector = Arc::new(Inspector::new(Arc::new(shared), None, crossbeam_channel::unbounded().0));
        // The meter counts from its first use.
        meter.note_sent();
        let mut monitor = Monitor::new(inspector.clone());
        let (start, metrics) = (monitor.last_look, &inspector.shared.metrics);
        let at = |ms| start + Duration::from_millis(ms);
        let mut stalls_after = |looks: &[u64]| {
            looks.iter().for_each(|&ms| monitor.end_turn(Now { instant: at(ms), wall_ms: 0 }).unwrap());
            metrics.stage_stalls.get()
        };

        meter.begin_turn(at(100));
        assert_eq!(stalls_after(&[500, 1000]), 0);
        meter.end_turn(None, 1, at(1400));
        assert_eq!(stalls_after(&[1500]), 1);

        meter.begin_turn(at(1600));
        assert_eq!(stalls_after(&[2000, 2500, 3000, 3500]), 2);
        meter.end_turn(None, 1, at(3600));
        assert_eq!(stalls_after(&[4000]), 2);

        meter.begin_turn(at(4100));
        assert_eq!(stalls_after(&[9000]), 2);
        meter.end_turn(None, 1, at(9001));
        assert_eq!((stalls_after(&[9500]), metrics.jvm_pause_time_ms.0.lock().tally.count), (2, 1));
    }
}
