//! The tests that run seeds: a quick set, and as many as `make simulate` asks for.

use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::{env, thread};

use parking_lot::Mutex;

use super::faults::Fault;
use super::tally::Tally;
use super::{run, trace};

/// After this many, more would tell nothing new.
const FAILURES_MAX: usize = 40;

/// Gives the number of seeds that reached each thing.
fn run_all(seeds: Range<u64>, threads: usize) -> Tally {
    let (next, tally, failed) =
        (AtomicU64::new(seeds.start), Mutex::new(Tally::default()), Mutex::new(Vec::new()));
    let work = || {
        while let seed = next.fetch_add(1, SeqCst)
            && seed < seeds.end
            && failed.lock().len() < FAILURES_MAX
        {
            match catch_unwind(|| run(seed).tally) {
                Ok(reached) => tally.lock().add_run(&reached),
                Err(_) => {
                    eprintln!("seed {seed} failed; replay it with: make simulate SEED={seed}");
                    failed.lock().push(seed);
                }
            }
        }
    };
    thread::scope(|scope| (0..threads).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(failed.into_inner(), [0; 0], "these seeds failed");
    tally.into_inner()
}

fn setting(name: &str) -> Option<u64> {
    let text = env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

#[test]
fn a_quick_set_passes_and_reaches_every_fault() {
    let tally = run_all(0..40, 2);
    let paths = ["snapshot sent", "leadership handed over", "change of members proposed", "session expired"];
    for what in Fault::ALL.map(Fault::name).into_iter().chain(paths) {
        assert!(tally.count(what) > 0, "no seed reached {what:?}:\n{tally}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    let fingerprints = || (100..106).map(|seed| run(seed).fingerprint).collect::<Vec<_>>();
    let first = fingerprints();
    assert_eq!(first, fingerprints());
    assert_ne!(first[0], first[1]);
}

#[test]
#[ignore = "make simulate runs it"]
fn simulate() {
    if let Some(seed) = setting("SEED") {
        trace::turn_on();
        let world = run(seed);
        return println!("seed {seed} passed in {} steps, and reached:\n{}", world.steps, world.tally);
    }
    let (first, count) = (setting("FIRST_SEED").unwrap_or(0), setting("SEEDS").unwrap_or(10_000));
    let cores = thread::available_parallelism().map_or(1, usize::from);
    let tally = run_all(first..first + count, setting("THREADS").map_or(cores, |threads| threads as usize));
    println!("{count} seeds passed. This many of them reached:\n{tally}");
}
