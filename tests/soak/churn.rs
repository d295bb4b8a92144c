//! Short-lived sessions. No name, ACL or watched path is used twice, so whatever a member forgets to free piles up.

use std::time::{Duration, Instant};
use std::{iter, thread};

use anyhow::Result;
use rookery::client::{
    Acl, Client, CreateOptions, Error, ErrorCode, Op, Options, Permissions, WatchMode, Watcher, WatcherType,
};

use crate::trial::Pace;

const THREADS: usize = 8;
const REQUESTS_PER_VISIT: usize = 14;

#[derive(Debug, Default)]
pub struct Tally {
    sessions: usize,
    left_to_expire: usize,
    /// A stalled machine can cost a session its connection.
    interrupted: usize,
    requests: usize,
}

impl Tally {
    /// Levels that stay flat under no load prove nothing.
    pub fn is_a_real_load(&self) -> bool {
        self.requests > 0 && self.interrupted < self.sessions / 10
    }
}

pub fn run(hosts: &str, rate: f64, end: Instant) -> Result<Tally> {
    let tally = parking_lot::Mutex::new(Tally::default());
    let churn = || {
        let mut pace = Pace::per_second(rate / (THREADS * REQUESTS_PER_VISIT) as f64);
        while Instant::now() < end {
            let options =
                Options::new().session_timeout(Duration::from_secs(4)).auth("digest", name() + ":x");
            let client = options.connect_timeout(Duration::from_secs(90)).connect(hosts)?;
            let visits = (0..fastrand::usize(1..40)).try_for_each(|_| {
                pace.wait();
                visit(&client).map(|()| tally.lock().requests += REQUESTS_PER_VISIT)
            });
            match visits {
                Err(error) if is_interruption(&error) => tally.lock().interrupted += 1,
                visits => visits?,
            }
            tally.lock().sessions += 1;
            if fastrand::u8(..3) == 0 {
                client.detach();
                tally.lock().left_to_expire += 1;
            }
        }
        Ok::<_, Error>(())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = iter::repeat_with(|| scope.spawn(churn)).take(THREADS).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a client panicked"))
    })?;
    Ok(tally.into_inner())
}

fn is_interruption(error: &Error) -> bool {
    let is_gone = matches!(error.code(), Some(ErrorCode::SessionExpired | ErrorCode::SessionMoved));
    is_gone || error.is_outcome_unknown() || *error == Error::SessionExpired
}

fn name() -> String {
    format!("/{:x}", fastrand::u64(..))
}

/// It leaves a container, an ephemeral node, a TTL node and watches for the server to clear away.
fn visit(client: &Client) -> Result<(), Error> {
    let (folder, watcher) = (name(), Watcher::new(drop));
    let [kept, brief, lapsing, absent] = [(); 4].map(|()| folder.clone() + &name());
    let data = vec![0; 1 << fastrand::u8(..14)];
    let acl = [Acl::anyone(Permissions::ALL), Acl::new(Permissions::ALL, "digest", name() + ":x")];
    let (ephemeral, ttl) = (CreateOptions::EPHEMERAL.acl(&acl), CreateOptions::ttl(Duration::from_secs(1)));
    client
        .multi([Op::create(&folder, "", &CreateOptions::CONTAINER), Op::create(&kept, "", &ephemeral)])
        .wait()?;
    client.add_watch(&folder, WatchMode::PersistentRecursive, &watcher).wait()?;
    client.children(&folder).watch(&watcher).wait()?;
    client.create(&brief, &data[..], &ephemeral).wait()?;
    client.create(&lapsing, "", &ttl).wait()?;
    client.exists(&absent).watch(&watcher).wait()?;
    client.get(&brief).watch(&watcher).wait()?;
    client.set(&brief, &data[..], 0).wait()?;
    client.get(&kept).watch(&watcher).wait()?;
    client.remove_watches(&kept, WatcherType::Data).wait()?;
    client.get_acl(&brief).wait()?;
    client.delete(&brief, 1).wait()?;
    client.children("/").wait()?;
    client.sync(&folder).wait()
}
