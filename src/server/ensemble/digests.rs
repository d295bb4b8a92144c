//! Members compare the digests of their trees at the same entry, and report any difference.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use log::error;

use super::{MemberId, PeerMessage, ToLinks};
use crate::server::shared::Shared;

const INTERVAL: Duration = Duration::from_secs(5);
/// A member that lags by more entries than this still gets the others' digests, and compares on arrival.
const KEPT: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TreeDigest {
    pub index: u64,
    pub digest: u64,
}

#[derive(Default)]
pub struct Digests {
    recent: VecDeque<TreeDigest>,
    /// From members that are ahead.
    awaited: BTreeMap<MemberId, TreeDigest>,
    has_news: bool,
    share_at: Option<Instant>,
}

impl Digests {
    pub fn record(&mut self, shared: &Shared, mine: TreeDigest) {
        if !shared.config.is_ensemble() {
            return;
        }
        if self.recent.len() == KEPT {
            self.recent.pop_front();
        }
        self.recent.push_back(mine);
        self.has_news = true;
        let due: Vec<_> = self.awaited.extract_if(.., |_, theirs| theirs.index <= mine.index).collect();
        for (member, theirs) in due {
            self.compare(shared, member, theirs);
        }
    }

    pub fn compare(&mut self, shared: &Shared, member: MemberId, theirs: TreeDigest) {
        match self.recent.binary_search_by_key(&theirs.index, |mine| mine.index) {
            Ok(at) if self.recent[at] != theirs => {
                shared.metrics.digest_mismatches_count.add(1);
                error!(
                    "server.{member} has another tree than this member at entry {}: stop whichever differs from \
                     the majority, and move its rookery folders away so that it fetches the data anew",
                    theirs.index
                );
            }
            Err(at) if at == self.recent.len() => {
                self.awaited.entry(member).or_insert(theirs);
            }
            _ => {}
        }
    }

    pub fn share_if_due(&mut self, shared: &Shared, now: Instant) {
        if self.has_news && now >= *self.share_at.get_or_insert(now + INTERVAL) {
            (self.has_news, self.share_at) = (false, None);
            if let Some(&mine) = self.recent.back() {
                shared.send(ToLinks::Broadcast(PeerMessage::Digest(mine)));
            }
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.share_at
    }
}
