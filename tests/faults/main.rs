//! `make faults`: real members under real faults, with Porcupine judging what their clients saw.
//!
//! A round is one fault under load. The ensemble must then serve again, and the round's histories be legal.

mod ensemble;
mod history;
mod nemesis;
mod network;
mod round;
#[path = "../support/mod.rs"]
mod support;
#[path = "../support/trial.rs"]
mod trial;
mod workloads;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use ensemble::Ensemble;
use nemesis::{FAULTS, Fault, Nemesis};
use round::{Figures, Round};
use trial::variable;
use workloads::Worker;

/// Members, and whether they run with `linearizableReads`. Otherwise a `sync` goes before each judged read.
const ENSEMBLES: [(usize, bool); 2] = [(3, false), (5, true)];
/// Load before a fault, and after the ensemble is whole again.
const CALM: Duration = Duration::from_millis(700);

struct Run {
    rng: Rng,
    /// The faults to come. Each has its turn before any has another.
    deck: Vec<Fault>,
    inflicted: BTreeMap<Fault, usize>,
    figures: Figures,
    slowest_recovery: Duration,
}

fn main() -> ExitCode {
    trial::verdict(network::enter_namespaces().and_then(|()| run()))
}

fn run() -> Result<()> {
    let (seed, began) = (variable("SEED", fastrand::u64(..1 << 32)), Instant::now());
    let length = Duration::from_secs(variable("DURATION", 120)) / ENSEMBLES.len() as u32;
    let folder = tempfile::Builder::new().prefix("faults-").tempdir_in(env!("CARGO_TARGET_TMPDIR"))?.keep();
    println!("SEED={seed}; the members' logs are in {}, which stays if the run fails", folder.display());
    let (deck, inflicted, figures, slowest_recovery) = Default::default();
    let mut run = Run { rng: Rng::with_seed(seed), deck, inflicted, figures, slowest_recovery };
    (1..=5).try_for_each(network::add_host)?;
    let outcome = ENSEMBLES.iter().try_for_each(|&shape| run.try_ensemble(shape, length, &folder));

    println!("\nSEED={seed}, {:.0?}, {} faults: {:?}", began.elapsed(), run.rounds(), run.inflicted);
    run.figures.iter().for_each(|(name, count)| println!("{count:>10} {name}"));
    println!("{:>10.1?} at most from a fault's end until every member served", run.slowest_recovery);
    outcome?;
    for figure in ["operations judged", "locks held", "fenced writes", "watches checked"] {
        ensure!(run.figures.get(figure).is_some_and(|&count| count > 0), "there were no {figure}");
    }
    Ok(fs::remove_dir_all(folder)?)
}

impl Run {
    fn rounds(&self) -> usize {
        self.inflicted.values().sum()
    }

    fn try_ensemble(&mut self, (size, reads): (usize, bool), length: Duration, folder: &Path) -> Result<()> {
        let mut ensemble = Ensemble::start(size, reads, folder.join(format!("of-{size}")))?;
        ensemble.wait_until_all_serve()?;
        let mut workers = Worker::all(&ensemble.connect_string(), variable("RATE", 500.0), &mut self.rng)?;
        let end = Instant::now() + length;
        while Instant::now() < end {
            let (round, fault) = (Round::begin(self.rounds(), &ensemble)?, self.draw()?);
            let outcome = self.play(&round, fault, &mut ensemble, &mut workers);
            outcome.with_context(|| format!("{} with {size} members, {fault:?}", round.root))?;
            for (name, count) in round.figures.into_inner() {
                *self.figures.entry(name).or_default() += count;
            }
        }
        drop(workers);
        ensemble.finish()
    }

    fn draw(&mut self) -> Result<Fault> {
        if self.deck.is_empty() {
            let only = variable("ONLY", String::new());
            self.deck.extend(FAULTS.iter().filter(|it| only.is_empty() || only == format!("{it:?}")));
            self.rng.shuffle(&mut self.deck);
        }
        let fault = self.deck.pop().with_context(|| format!("ONLY must be one of {FAULTS:?}"))?;
        *self.inflicted.entry(fault).or_default() += 1;
        Ok(fault)
    }

    fn play(
        &mut self,
        round: &Round,
        fault: Fault,
        ensemble: &mut Ensemble,
        workers: &mut [Worker],
    ) -> Result<()> {
        thread::scope(|scope| {
            let threads: Vec<_> = workers.iter_mut().map(|it| scope.spawn(|| it.work(round))).collect();
            let outcome = self.disturb(round, fault, ensemble);
            round.is_over.store(true, SeqCst);
            outcome?;
            threads.into_iter().try_for_each(|thread| thread.join().expect("a worker panicked"))
        })?;
        round.judge(ensemble)
    }

    fn disturb(&mut self, round: &Round, fault: Fault, ensemble: &mut Ensemble) -> Result<()> {
        thread::sleep(CALM);
        let story = Nemesis::new(ensemble, &mut self.rng)?.inflict(fault, round)?;
        let healed = Instant::now();
        println!("{:.0} {}, {} members: {story}", jiff::Timestamp::now(), round.root, ensemble.size);
        ensemble.wait_until_all_serve()?;
        self.slowest_recovery = self.slowest_recovery.max(healed.elapsed());
        thread::sleep(CALM);
        Ok(())
    }
}
