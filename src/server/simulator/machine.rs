//! A member's machine: its disk and files, and the process that is started, scheduled and ended on it.

use std::io::ErrorKind;
use std::sync::Arc;

use log::info;

use super::clock::{MS, NEVER, SECOND, Time};
use super::network::{self, Host};
use super::plan::Plan;
use super::process::{Input, Process, Step, Task};
use super::world::{World, thread_actor};
use super::{MACHINES, tally};
use crate::server::config::Membership;
use crate::server::ensemble::{Dial, Rank};
use crate::server::pipeline::sync::ToChores;
use crate::server::pipeline::{ToFinal, ToSync};
use crate::server::shared::{Mode, Shared};
use crate::server::stage::{Mail, Now};
use crate::storage::SimulatedDisk;

const WALL_MS_AT_START: i64 = 1_800_000_000_000;
const DIAL_TIMEOUT: Time = SECOND;
/// As in `running`.
const HANDOVER_MAX: Time = 1200 * MS;
const DRAIN_MAX: Time = 2 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Killed,
    PowerLost,
}

pub struct Machine {
    pub disk: SimulatedDisk,
    /// The `server.N` lines in its files.
    pub list: Membership,
    /// Of ZooKeeper's data in its folders.
    pub imported: Rank,
    pub process: Option<Box<Process>>,
    /// Whether a supervisor starts it again whenever it ends.
    pub is_wanted: bool,
    /// How long that takes the next time.
    pub downtime: Time,
    /// It has not served since it was new, wiped or damaged.
    pub lacks_data: bool,
    pub was_damaged: bool,
    pub wall_offset_ms: i64,
    pub frozen_until: Time,
    pub slow_disk_until: Time,
    /// Its disk may fail its process until then.
    pub bad_disk_until: Time,
    /// Until when it could not be expected to look after its clients.
    pub troubled_until: Time,
    /// When a client last had a write acknowledged by it.
    pub acknowledged_at: Time,
    pub is_stopping: bool,
    /// Counts its processes, so that what was meant for one does not reach the next.
    runs: u64,
}

impl Machine {
    pub fn new(plan: &Plan, host: Host, seed: u64) -> Self {
        Self {
            disk: SimulatedDisk::new(seed),
            list: plan.first_members.clone(),
            imported: plan.imported[host],
            process: None,
            is_wanted: false,
            downtime: 0,
            lacks_data: true,
            was_damaged: false,
            wall_offset_ms: 0,
            frozen_until: 0,
            slow_disk_until: 0,
            bad_disk_until: 0,
            troubled_until: 0,
            acknowledged_at: 0,
            is_stopping: false,
            runs: 0,
        }
    }

    pub fn shared(&self) -> Option<&Arc<Shared>> {
        self.process.as_ref().map(|process| &process.shared)
    }

    /// `None` unless it is level with a leader.
    pub fn mode(&self) -> Option<Mode> {
        self.shared()?.service().mode().filter(|mode| *mode != Mode::ReadOnly && !self.is_stopping)
    }
}

impl World {
    pub fn leader(&self) -> Option<Host> {
        let leads =
            |&host: &Host| matches!(self.machines[host].mode(), Some(Mode::Leader | Mode::Standalone));
        let term = |&host: &Host| self.machines[host].shared().map(|it| it.standing.lock().leadership.term);
        (0..MACHINES).filter(leads).max_by_key(term)
    }

    /// Starts it now, and again whenever it ends.
    pub fn start(&mut self, host: Host) {
        let machine = &mut self.machines[host];
        machine.is_wanted = true;
        if machine.process.is_some() {
            return;
        }
        info!("start server.{host}");
        let config = self.plan.config_for(host, &machine.list);
        assert!(!config.is_ensemble() || config.me().is_some(), "server.{host} is not in its own files");
        let options = self.plan.storage_options(&config, self.rng.u64(..));
        let mut process =
            Process::new(config, &machine.disk, options, machine.imported, self.clock.instant());
        let opened_at = self.clock.now() + self.rng.u64(..20 * MS);
        process.thread(Task::Sync).busy_until = opened_at;
        (machine.process, machine.runs) = (Some(Box::new(process)), machine.runs + 1);
        self.clock.wake(thread_actor(host, Task::Sync), opened_at);
        self.clock.wake(thread_actor(host, Task::Links), self.now());
    }

    pub fn end(&mut self, host: Host, ending: Ending) {
        let (now, machine) = (self.now(), &mut self.machines[host]);
        let Some(process) = machine.process.take() else { return };
        info!("server.{host} ends: {ending:?}");
        let back_at = now + std::mem::take(&mut machine.downtime) + self.rng.u64(10 * MS..200 * MS);
        self.tally.take_metrics(&process.shared.metrics);
        if ending == Ending::PowerLost {
            self.network.borrow_mut().unplug(host, back_at);
        }
        let has_set_aside =
            machine.disk.files().iter().any(|file| file.to_string_lossy().contains("/aside."));
        assert!(machine.was_damaged || !has_set_aside, "server.{host} took sound files for damaged ones");
        machine.disk.stop_after(0);
        drop(process);
        match ending {
            Ending::Killed => machine.disk.restart(),
            Ending::PowerLost => machine.disk.lose_power(),
        }
        (machine.frozen_until, machine.is_stopping, machine.troubled_until) = (0, false, back_at);
        self.at(back_at, move |world| {
            if world.machines[host].is_wanted {
                world.start(host);
            }
        });
    }

    /// As on SIGTERM: hands over, drains, and closes the log. `then` runs only after a clean stop.
    pub fn stop(&mut self, host: Host, then: impl FnOnce(&mut Self) + 'static) {
        let machine = &mut self.machines[host];
        let Some(shared) = machine.shared().filter(|_| !machine.is_stopping) else { return };
        let standing = shared.standing.lock().clone();
        let hands_over =
            standing.leadership.is_mine() && standing.peers.iter().any(|it| it.is_voter && it.is_linked);
        (machine.is_stopping, machine.troubled_until) = (true, self.clock.now() + 60 * SECOND);
        self.post(host, ToSync::Retire.into());
        let has_successor = |process: &mut Process| {
            let leadership = process.shared.standing.lock().leadership;
            leadership.leader.is_some() && !leadership.is_mine()
        };
        let is_drained = |process: &mut Process| {
            process.connections.drain();
            process.connections.is_drained()
        };
        self.when(host, self.now() + HANDOVER_MAX * Time::from(hands_over), has_successor, move |world| {
            world.when(host, world.now() + DRAIN_MAX, is_drained, move |world| {
                let (now, process) = (world.clock.instant(), world.machines[host].process.as_mut());
                let is_clean = process.is_some_and(|process| process.stop(now).is_ok());
                world.end(host, Ending::Killed);
                if is_clean {
                    then(world);
                }
            });
        });
    }

    /// The event is dropped if the process that now runs has ended by then.
    pub fn at_in_this_run(&mut self, host: Host, time: Time, event: impl FnOnce(&mut Self) + 'static) {
        let run = self.machines[host].runs;
        self.at(time, move |world| {
            if world.machines[host].runs == run && world.machines[host].process.is_some() {
                event(world);
            }
        });
    }

    pub fn post(&mut self, host: Host, mail: Mail) {
        self.tally.extend(tally::path_of(&mail));
        match &mail {
            Mail::Final(ToFinal::Committed(entries)) => entries.iter().for_each(|it| self.commit(host, it)),
            Mail::Chores(ToChores::SaveMembership(members)) => self.machines[host].list = (**members).clone(),
            _ => {}
        }
        if let Some(task) = Task::of(&mail) {
            self.give(host, task, Input::Mail(mail));
        }
    }

    pub fn give(&mut self, host: Host, task: Task, input: Input) {
        let start = self.now() + self.scheduling_delay(host, task);
        if let Some(process) = &mut self.machines[host].process {
            process.thread(task).inbox.push(input);
            self.clock.wake(thread_actor(host, task), start);
        }
    }

    pub fn run_thread(&mut self, host: Host, task: Task) {
        let (now, actor, machine) = (self.now(), thread_actor(host, task), &mut self.machines[host]);
        let Some(process) = &mut machine.process else { return };
        let free_at = process.thread(task).busy_until.max(machine.frozen_until);
        if free_at > now {
            return self.clock.wake(actor, free_at.saturating_add(self.rng.u64(..100)));
        }
        let has_sockets = matches!(task, Task::Loop | Task::Links);
        if process.thread(task).steps.is_empty() {
            if task.uses_disk() && machine.disk.has_stopped() {
                return;
            }
            let readable = if has_sockets { self.network.borrow().readable_keys(actor) } else { Vec::new() };
            let wall_ms = WALL_MS_AT_START + (now / MS) as i64 + machine.wall_offset_ms;
            if task.uses_disk() {
                machine.disk.set_time(wall_ms as u64);
            }
            process.take_turn(task, &readable, Now { instant: self.clock.instant(), wall_ms });
            std::mem::take(&mut process.dials).into_iter().for_each(|dial| self.dial(host, dial));
        }
        let Some(deadline) = self.play_out(host, task) else { return };
        let input_at = if has_sockets { self.network.borrow().next_input(actor) } else { NEVER };
        let delay = self.scheduling_delay(host, task);
        self.clock.wake(actor, deadline.min(input_at).max(now).saturating_add(delay));
    }

    /// Gives the time of the thread's next turn, unless a step holds it up.
    fn play_out(&mut self, host: Host, task: Task) -> Option<Time> {
        loop {
            let (now, machine) = (self.now(), &mut self.machines[host]);
            let process = machine.process.as_mut()?;
            let step = process.thread(task).steps.pop_front();
            if task == Task::Sync {
                let is_flushing = matches!(step, Some(Step::Flush | Step::Fail(_)));
                *process.shared.flushing_since.lock() = is_flushing.then(|| self.clock.instant());
            }
            let thread = process.thread(task);
            match step {
                Some(Step::Post(mail)) => self.post(host, mail),
                Some(Step::Flush) => {
                    let longest = if now < machine.slow_disk_until { 1500 * MS } else { self.plan.flush_max };
                    thread.busy_until = now + 1 + self.rng.u64(..longest).min(self.rng.u64(..longest));
                    // The turn is not over, even if this was its last step.
                    thread.deadline = thread.deadline.or(Some(self.clock.instant()));
                    self.clock.wake(thread_actor(host, task), thread.busy_until);
                    return None;
                }
                Some(Step::Fail(error)) => {
                    thread.busy_until = NEVER;
                    self.fail(host, &error);
                    return None;
                }
                None if thread.inbox.is_empty() => {
                    return Some(thread.deadline.map_or(NEVER, |deadline| self.clock.time_of(deadline)));
                }
                None => return Some(now),
            }
        }
    }

    /// A stage may fail only because its disk did. The other threads run on for a moment.
    fn fail(&mut self, host: Host, error: &anyhow::Error) {
        let machine = &self.machines[host];
        info!("failed: {error:#}");
        if machine.disk.has_stopped() {
            self.tally.add("crash inside a disk operation");
            let (ending, moment) =
                if self.rng.u8(..4) == 0 { (Ending::Killed, MS) } else { (Ending::PowerLost, 20 * MS) };
            let time = self.now() + self.rng.u64(..moment);
            return self.at_in_this_run(host, time, move |world| world.end(host, ending));
        }
        assert!(self.now() <= machine.bad_disk_until, "server.{host} failed: {error:#}");
        self.tally.add("exit on a disk error");
        self.at_in_this_run(host, self.now() + MS, move |world| world.end(host, Ending::Killed));
    }

    fn scheduling_delay(&mut self, host: Host, task: Task) -> Time {
        let is_slow = self.plan.slow_task == Some(task) && host.is_multiple_of(2);
        let stalls = is_slow || (self.plan.has_stalls && self.rng.u8(..64) == 0);
        self.rng.u64(1..if stalls { 10 * MS } else { 100 })
    }

    fn dial(&mut self, host: Host, dial: Dial) {
        let (target, give_up_at) = (dial.member as Host, self.now() + DIAL_TIMEOUT);
        let mut network = self.network.borrow_mut();
        let answered_at = network.arrival(host, target).max(network.arrival(target, host));
        drop(network);
        self.at_in_this_run(host, answered_at.min(give_up_at), move |world| {
            let listens = world.machines[target].shared().is_some_and(|shared| shared.config.is_ensemble());
            let outcome = if answered_at > give_up_at {
                Err(ErrorKind::TimedOut.into())
            } else if listens {
                let sides = [host, target].map(|host| (host, thread_actor(host, Task::Links)));
                let [near, far] = network::connect(&world.network, sides);
                world.give(target, Task::Links, Input::Accepted(far));
                Ok(near)
            } else {
                Err(ErrorKind::ConnectionRefused.into())
            };
            world.give(host, Task::Links, Input::Dialled(dial, outcome));
        });
    }

    /// Polls the process until the condition holds or the deadline has passed.
    fn when(
        &mut self,
        host: Host,
        deadline: Time,
        holds: fn(&mut Process) -> bool,
        then: impl FnOnce(&mut Self) + 'static,
    ) {
        let time = self.now().max(self.machines[host].frozen_until) + 2 * MS;
        self.at_in_this_run(host, time, move |world| {
            if world.machines[host].process.as_deref_mut().is_some_and(holds) || world.now() >= deadline {
                then(world);
            } else {
                world.when(host, deadline, holds, then);
            }
        });
    }
}
