//! Prints the servers' log and the simulator's own during a replay, with the simulated time and the speaker.

use std::cell::Cell;

use log::{LevelFilter, Log, Metadata, Record};

use super::MACHINES;
use super::clock::{SECOND, Time};
use super::network::Host;

thread_local!(static SPEAKER: Cell<(Time, Option<Host>)> = const { Cell::new((0, None)) });

pub fn enter(time: Time, host: Option<Host>) {
    SPEAKER.set((time, host));
}

pub fn turn_on() {
    log::set_logger(&Printer).expect("the replay runs alone");
    log::set_max_level(LevelFilter::Debug);
}

struct Printer;

impl Log for Printer {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn log(&self, record: &Record) {
        let (time, host) = SPEAKER.get();
        let speaker = match host {
            Some(host) if host < MACHINES => format!("server.{host}"),
            Some(host) => format!("client.{}", host - MACHINES),
            None => "--------".into(),
        };
        println!("{:>3}.{:06} {speaker} {}", time / SECOND, time % SECOND, record.args());
    }

    fn flush(&self) {}
}
