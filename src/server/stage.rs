//! What every stage has in common: messages and the time go in, mail comes out.

use std::time::{Instant, SystemTime};

use super::admin::ToAdmin;
use super::connections::ToLoop;
use super::ensemble::{ToLinks, ToTransfers};
use super::pipeline::sync::{ToChores, ToSnapshots};
use super::pipeline::{ToFinal, ToPrep, ToSync, ToThrottle};

#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// For every deadline.
    pub instant: Instant,
    /// Only for the times that clients see, and for TTLs. It may jump.
    pub wall_ms: i64,
}

impl Now {
    pub fn read_clock() -> Self {
        let since_epoch = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { instant: Instant::now(), wall_ms: since_epoch.as_millis() as i64 }
    }
}

/// Unguessable bits, for session ids, passwords and the links' secrets. A simulator supplies its own.
pub type Entropy = Box<dyn FnMut() -> u64 + Send>;

pub fn draw_secret(entropy: &mut Entropy) -> [u8; 16] {
    (u128::from(entropy()) << 64 | u128::from(entropy())).to_be_bytes()
}

/// A turn is `handle` for all that is queued, then `end_turn`. An error takes the server down.
pub trait Stage {
    const NAME: &str;
    /// Whether clients' requests pass through it, so that its thread should run ahead of others.
    const IS_URGENT: bool = false;
    type Input;

    fn handle(&mut self, input: Self::Input, now: Now) -> anyhow::Result<()>;

    fn end_turn(&mut self, _now: Now) -> anyhow::Result<()> {
        Ok(())
    }

    /// When the stage needs a turn even if nothing arrives.
    fn deadline(&self) -> Option<Instant> {
        None
    }

    /// The server is stopping, and there will be no more turns.
    fn stop(&mut self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// A report asks a stage for part of a long list, so that no turn is long.
pub struct SliceWanted<T> {
    pub from: usize,
    pub reply: crossbeam_channel::Sender<Slice<T>>,
}

pub struct Slice<T> {
    pub items: Vec<T>,
    /// Where the next slice starts.
    pub next: Option<usize>,
}

macro_rules! mail {
    ($($recipient:ident($message:ty),)+) => {
        /// A message with its recipient.
        pub enum Mail {
            /// For the poll loop with this index.
            Loop(usize, ToLoop),
            $($recipient($message),)+
        }

        $(impl From<$message> for Mail {
            fn from(message: $message) -> Self {
                Self::$recipient(message)
            }
        })+
    };
}

mail! {
    Throttle(ToThrottle),
    Prep(ToPrep),
    Sync(ToSync),
    Final(ToFinal),
    Snapshots(ToSnapshots),
    Chores(ToChores),
    Links(ToLinks),
    Transfers(ToTransfers),
    Admin(ToAdmin),
}

/// Delivers mail at once and in order, without blocking.
pub type Post = Box<dyn Fn(Mail) + Send + Sync>;
