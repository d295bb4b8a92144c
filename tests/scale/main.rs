//! `make scale`: many nodes, connections and watches, each against a tenth as many on a fresh server.
//!
//! Time is the server's CPU time, which a busy machine does not stretch.

mod loads;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/trial.rs"]
mod trial;

use std::process::ExitCode;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Result, ensure};

use loads::{LOADS, Load};
use support::request::{self, Record};
use support::server::{Server, standalone};
use support::wire::Wire;
use trial::{Pace, variable};

const STALL_MAX: Duration = Duration::from_millis(100);
/// How much more each item may cost at full size. Caches miss more there, and tables double at odd moments.
const GROWTH_MAX: f64 = 2.5;
/// The server sweeps dead watches and returns freed memory in the seconds after the work, so those count too.
const AFTERMATH: Duration = Duration::from_secs(7);

struct Cost {
    count: usize,
    micros_each: f64,
    bytes_each: f64,
    /// Another client's longest wait for a read and for a write, while the load grew and while it went.
    stalls: [[Duration; 2]; 2],
    /// Runnable threads for each core, or 1 if there are fewer.
    crowding: f64,
}

fn main() -> ExitCode {
    trial::verdict(run())
}

fn run() -> Result<()> {
    trial::raise_descriptor_limit()?;
    let (percent, only) = (variable("PERCENT", 100), variable("ONLY", String::new()));
    let (mut table, mut violations) = (String::new(), Vec::new());
    for load in LOADS.iter().filter(|load| load.name.contains(&only)) {
        let [tenth, full] = [1000, 100].map(|divisor| measure(load, load.count * percent / divisor));
        for Cost { count, micros_each, bytes_each, stalls, crowding } in [&tenth, &full] {
            let [growing, going] = stalls.map(|[read, write]| format!("{read:.0?}, {write:.0?}"));
            let name = load.name;
            table +=
                &format!("| {count} {name} | {micros_each:.2} | {bytes_each:.0} | {growing} | {going} | ");
            table += &format!("{crowding:.1} |\n");
        }
        violations.extend(judge(load, &tenth, &full).map(|violation| format!("{}: {violation}", load.name)));
    }
    println!("\n| Load | CPU µs each | Bytes each | Slowest read, write | The same as it goes | Crowding |");
    println!("|---|---|---|---|---|---|\n{table}");
    ensure!(!table.is_empty(), "no load has {only:?} in its name");
    ensure!(violations.is_empty(), violations.join("; "));
    Ok(())
}

fn judge(load: &Load, tenth: &Cost, full: &Cost) -> impl Iterator<Item = &'static str> {
    // CPU time comes in steps of 10 ms.
    let micros_max = GROWTH_MAX * (tenth.micros_each + 20_000.0 / tenth.count as f64);
    let stalls =
        |it: &Cost| it.stalls.as_flattened().iter().any(|&stall| stall > STALL_MAX.mul_f64(it.crowding));
    let checks = [
        (full.micros_each > micros_max, "time is out of proportion"),
        (
            full.bytes_each > GROWTH_MAX * tenth.bytes_each.max(load.bytes_max / 4.0),
            "memory is out of proportion",
        ),
        (full.bytes_each > load.bytes_max, "each takes too much memory"),
        (stalls(tenth) || stalls(full), "another client stalled"),
    ];
    checks.into_iter().filter_map(|(is_violated, violation)| is_violated.then_some(violation))
}

fn measure(load: &Load, count: usize) -> Cost {
    println!("{count} {}", load.name);
    let server = standalone("maxSessionTimeout=3600000\nsnapCount=100");
    loads::connect(&server).ok(request::create("/probe", ""));
    let process = server.process();
    let (ticks, bytes) = (process.cpu_ticks(), process.resident_bytes());
    let grow = || ((load.grow)(&server, count), process.cpu_ticks() - ticks);
    let ((wires, ticks), growing) = with_probes(&server, grow);
    let micros_each = ticks as f64 * 10_000.0 / count as f64;
    let bytes_each = process.resident_bytes().saturating_sub(bytes) as f64 / count as f64;
    let ((), going) = with_probes(&server, || (load.remove)(&server, count, wires));
    Cost { count, micros_each, bytes_each, stalls: [growing, going], crowding: crowding() }
}

/// Runs `work` while one other client reads and one writes, and gives the longest wait of each.
fn with_probes<T>(server: &Server, work: impl FnOnce() -> T) -> (T, [Duration; 2]) {
    let is_done = AtomicBool::new(false);
    let probe = |(mut wire, request): (Wire, Record)| {
        let (mut pace, mut longest) = (Pace::per_second(100.0), Duration::ZERO);
        while !is_done.load(SeqCst) {
            pace.wait();
            let sent = Instant::now();
            wire.ok(request.clone());
            longest = longest.max(sent.elapsed());
        }
        longest
    };
    thread::scope(|scope| {
        let requests = [request::get("/probe", false), request::set("/probe", "")];
        let connected = requests.map(|request| (loads::connect(server), request));
        let probes = connected.map(|client| scope.spawn(|| probe(client)));
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        thread::sleep(AFTERMATH);
        is_done.store(true, SeqCst);
        (outcome.expect("the load failed"), probes.map(|probe| probe.join().expect("a probe failed")))
    })
}

/// On a crowded machine any work takes this many times as long, so the limit on a stall grows with it.
fn crowding() -> f64 {
    let averages = fs::read_to_string("/proc/loadavg").unwrap();
    let runnable: f64 = averages.split(' ').next().unwrap().parse().unwrap();
    (runnable / thread::available_parallelism().unwrap().get() as f64).max(1.0)
}
