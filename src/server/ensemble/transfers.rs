//! Streams snapshots between members, a few chunks at a time, off the Sync thread.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bytes::Bytes;
use log::{info, warn};

use super::{MemberId, PeerMessage};
use crate::server::pipeline::ToSync;
use crate::server::shared::Shared;
use crate::server::stage::{Now, Stage};
use crate::storage::{Incoming, Outgoing, Store};

const CHUNK_BYTES: usize = 512 << 10;
const CHUNKS_IN_FLIGHT: usize = 8;
/// A transfer that makes no progress for this long has failed.
const PATIENCE: Duration = Duration::from_secs(10);
/// The log after a snapshot stays pinned for this long, for its receiver to catch up with.
const PIN_AFTERWARDS: Duration = Duration::from_secs(60);

pub enum ToTransfers {
    /// Sync hears `Received` exactly once for each.
    Fetch {
        from: MemberId,
        store: Arc<Store>,
    },
    Serve {
        to: MemberId,
        transfer: u64,
        snapshot: Box<Outgoing>,
    },
    Chunk {
        from: MemberId,
        transfer: u64,
        bytes: Bytes,
    },
    ChunkTaken {
        by: MemberId,
        transfer: u64,
    },
    LinkBroke(MemberId),
}

struct Sending {
    transfer: u64,
    snapshot: Outgoing,
    /// `None` once the end has been sent.
    offset: Option<u64>,
    until: Instant,
}

struct Receiving {
    from: MemberId,
    snapshot: Incoming,
    until: Instant,
}

pub struct Transfers {
    shared: Arc<Shared>,
    sending: BTreeMap<MemberId, Sending>,
    receiving: Option<Receiving>,
    /// Names the latest fetch, so that stray chunks of an earlier one are told apart.
    transfer: u64,
}

impl Stage for Transfers {
    const NAME: &str = "transfers";
    type Input = ToTransfers;

    fn handle(&mut self, input: ToTransfers, now: Now) -> Result<()> {
        let until = now.instant + PATIENCE;
        match input {
            ToTransfers::Fetch { from, store } => {
                self.transfer = self.transfer.wrapping_add(1);
                self.receiving = Some(Receiving { from, snapshot: Incoming::new(&store)?, until });
                self.shared.send_peer(from, PeerMessage::Pull { transfer: self.transfer });
            }
            ToTransfers::Serve { to, transfer, snapshot } => {
                info!("sending the snapshot at zxid {:#x} to server.{to}", snapshot.meta.last_zxid);
                self.shared.metrics.snap_count.add(1);
                self.sending.insert(to, Sending { transfer, snapshot: *snapshot, offset: Some(0), until });
                for _ in 0..CHUNKS_IN_FLIGHT {
                    self.send_chunk(to, transfer, now.instant);
                }
            }
            ToTransfers::Chunk { from, transfer, bytes } if transfer == self.transfer => {
                let Some(mut receiving) = self.receiving.take_if(|it| it.from == from) else { return Ok(()) };
                if bytes.is_empty() {
                    self.shared
                        .send(ToSync::Received(Box::new(receiving.snapshot.finish().map_err(Into::into))));
                } else if let Err(error) = receiving.snapshot.add_chunk(&bytes) {
                    self.shared.send(ToSync::Received(Box::new(Err(error.into()))));
                } else {
                    self.shared.send_peer(from, PeerMessage::ChunkTaken { transfer });
                    self.receiving = Some(Receiving { until, ..receiving });
                }
            }
            ToTransfers::Chunk { .. } => {}
            ToTransfers::ChunkTaken { by, transfer } => self.send_chunk(by, transfer, now.instant),
            ToTransfers::LinkBroke(member) => self.give_up_if(|receiving| receiving.from == member),
        }
        Ok(())
    }

    fn end_turn(&mut self, now: Now) -> Result<()> {
        self.sending.retain(|_, sending| now.instant < sending.until);
        self.give_up_if(|receiving| now.instant >= receiving.until);
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.sending.values().map(|it| it.until).chain(self.receiving.as_ref().map(|it| it.until)).min()
    }
}

impl Transfers {
    pub fn new(shared: Arc<Shared>) -> Self {
        Self { transfer: shared.boot, shared, sending: BTreeMap::new(), receiving: None }
    }

    fn send_chunk(&mut self, to: MemberId, transfer: u64, now: Instant) {
        let Some(sending) = self.sending.get_mut(&to).filter(|it| it.transfer == transfer) else { return };
        let Some(offset) = sending.offset else { return };
        // An early end makes the receiver refuse the snapshot and try again.
        let bytes = sending.snapshot.read_chunk(offset, CHUNK_BYTES).inspect_err(|error| warn!("{error}"));
        let bytes = Bytes::from(bytes.unwrap_or_default());
        sending.offset = (!bytes.is_empty()).then_some(offset + bytes.len() as u64);
        sending.until = now + if bytes.is_empty() { PIN_AFTERWARDS } else { PATIENCE };
        self.shared.send_peer(to, PeerMessage::Chunk { transfer, bytes });
    }

    fn give_up_if(&mut self, has_failed: impl Fn(&Receiving) -> bool) {
        if let Some(Receiving { from, .. }) = self.receiving.take_if(|receiving| has_failed(receiving)) {
            self.shared.send(ToSync::Received(Box::new(Err(anyhow!("server.{from} stopped sending it")))));
        }
    }
}
