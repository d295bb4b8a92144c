//! One libFuzzer program for every target. `run.sh` builds and runs it.
//!
//! `FUZZ_TARGET` names the target; without it, the names are printed. Seeds are written to `FUZZ_CORPUS`.
#![no_main]

use std::path::Path;
use std::sync::OnceLock;
use std::{env, fs, process};

use rookery::fuzzing::{Run, TARGETS};

static RUN: OnceLock<Run> = OnceLock::new();

fn set_up() {
    let wanted = env::var("FUZZ_TARGET").unwrap_or_default();
    let Some((_, setup)) = TARGETS.iter().find(|(name, _)| *name == wanted) else {
        TARGETS.iter().for_each(|(name, _)| println!("{name}"));
        process::exit(i32::from(!wanted.is_empty()));
    };
    let (run, seeds) = setup();
    if let Some(corpus) = env::var_os("FUZZ_CORPUS") {
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).expect("cannot write a seed");
        }
    }
    RUN.get_or_init(|| run);
}

libfuzzer_sys::fuzz_target!(init: set_up(), |input: &[u8]| RUN.wait()(input));
