//! Appends on their way to the committer: their room, their keys, and their answers.

use std::ops::Range;

use tokio::sync::oneshot;

use super::keys::StreamKeys;
use super::shared::Shared;
use crate::event::{Batch, KeyRule};
use crate::runtime::time::unix_ms;
use crate::spool::{self, StoredKey};

/// How far an append has got when its receipt is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// In the page cache, and synced within a second.
    Written,
    Synced,
}

/// Why an append failed.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StoreError {
    /// The disk is full. Nothing was kept.
    #[error("{0}")]
    NoRoom(String),
    /// All or none was kept.
    #[error("{0}")]
    Failed(String),
    /// Nothing was kept.
    #[error("the key was used for other events")]
    KeyReused,
}

/// The numbers that a batch's events got.
type Outcome = Result<Range<u64>, StoreError>;

/// The answer to an append. Dropping it does not cancel the append.
pub struct Receipt(oneshot::Receiver<Outcome>);

impl Receipt {
    /// The numbers that the events got.
    pub async fn stored(self) -> Outcome {
        self.0.await.unwrap_or_else(|_| Err(StoreError::Failed("the stream has stopped".into())))
    }
}

/// The appends that the committer has not answered yet.
#[derive(Default)]
pub(super) struct Appends {
    pub next_group: Group,
    /// Room promised to the batches that are queued or being written.
    pub reserved_bytes: u64,
    /// The size of the latest batch if it found no room, or else zero.
    pub unfitting_bytes: u64,
    /// Some of what has been answered is only written.
    pub has_unsynced: bool,
    pub closed: bool,
}

/// Appends that share one write, and one sync if any of them asks for it.
#[derive(Default)]
pub(super) struct Group {
    pub batches: Vec<Batch>,
    waiters: Vec<Waiter>,
    pub bytes: u64,
    pub sync: bool,
}

struct Waiter {
    reply: oneshot::Sender<Outcome>,
    /// One who only asks for a sync has none. The others are in the order of the batches.
    has_batch: bool,
    /// What it is told if the commit succeeds.
    outcome: Outcome,
}

impl Group {
    pub fn waiters(&self) -> usize {
        self.waiters.len()
    }

    /// Numbers the batches from `next_event`, and takes out those that must not be stored. This is the one place that
    /// sees a stream's requests in a row, so no two copies of one can both pass. Returns how many were retries.
    pub fn admit(&mut self, mut next_event: u64, now_ms: u64, keys: &StreamKeys) -> u64 {
        let mut waiters = self.waiters.iter_mut().filter(|waiter| waiter.has_batch);
        let mut retries = 0;
        self.batches.retain(|batch| {
            let Some(waiter) = waiters.next() else { return false };
            if let Some(outcome) = earlier_outcome(batch, now_ms, keys) {
                retries += u64::from(outcome.is_ok());
                waiter.outcome = outcome;
                return false;
            }
            if let Some((fingerprint, _)) = batch.key() {
                keys.add(&StoredKey { fingerprint, first_event: next_event, arrival_ms: now_ms });
            }
            let first_event = next_event;
            next_event += u64::from(batch.count());
            waiter.outcome = Ok(first_event..next_event);
            true
        });
        retries
    }

    /// Leaves the group empty. A client that has gone misses its answer, which is no fault.
    pub fn answer(&mut self, result: Result<(), StoreError>, keys: &StreamKeys) {
        if result.is_err() {
            for (fingerprint, _) in self.batches.iter().filter_map(Batch::key) {
                keys.forget(&fingerprint);
            }
        }
        self.batches.clear();
        (self.bytes, self.sync) = (0, false);
        for waiter in self.waiters.drain(..) {
            let _ = waiter.reply.send(result.clone().and(waiter.outcome));
        }
    }
}

/// The answer to a batch that is not to be stored, because of an earlier one with its key.
fn earlier_outcome(batch: &Batch, now_ms: u64, keys: &StreamKeys) -> Option<Outcome> {
    let (fingerprint, rule) = batch.key().filter(|(_, rule)| *rule != KeyRule::AlwaysStore)?;
    let earlier = keys.find(&fingerprint, now_ms)?;
    if earlier.has_same_body {
        return Some(Ok(earlier.first_event..earlier.first_event + u64::from(batch.count())));
    }
    (rule == KeyRule::RefuseOtherBody).then_some(Err(StoreError::KeyReused))
}

impl Shared {
    pub fn has_room(&self, appends: &Appends, bytes: u64) -> bool {
        self.spool.bytes() + appends.reserved_bytes + bytes <= self.spool.capacity_bytes()
    }

    pub fn queue_append(&self, batch: Batch, durability: Durability) -> Result<Receipt, Batch> {
        let appends = &mut *self.appends.lock();
        // A retry will not be stored, so it needs no room.
        let is_known = || earlier_outcome(&batch, unix_ms(), &self.keys).is_some();
        let bytes = spool::stored_bytes(&batch);
        if !self.has_room(appends, bytes) && !is_known() {
            appends.unfitting_bytes = bytes;
            return Err(batch);
        }
        appends.unfitting_bytes = 0;
        Ok(self.join_group(appends, Some(batch), durability))
    }

    /// Whether a sync would find nothing to do.
    pub fn is_synced(&self) -> bool {
        let appends = self.appends.lock();
        !appends.has_unsynced && appends.reserved_bytes == 0
    }

    pub fn queue_sync(&self) -> Receipt {
        self.join_group(&mut self.appends.lock(), None, Durability::Synced)
    }

    fn join_group(&self, appends: &mut Appends, batch: Option<Batch>, durability: Durability) -> Receipt {
        let (reply, receipt) = oneshot::channel();
        if appends.closed {
            return Receipt(receipt);
        }
        let group = &mut appends.next_group;
        if group.waiters.is_empty() {
            self.append_queued.notify_one();
        }
        group.sync |= durability == Durability::Synced;
        group.waiters.push(Waiter { reply, has_batch: batch.is_some(), outcome: Ok(0..0) });
        if let Some(batch) = batch {
            let bytes = spool::stored_bytes(&batch);
            appends.reserved_bytes += bytes;
            group.bytes += bytes;
            group.batches.push(batch);
        }
        Receipt(receipt)
    }

    /// Refuses further appends. What is queued is still stored.
    pub fn close_appends(&self) {
        self.appends.lock().closed = true;
        self.append_queued.notify_one();
    }
}
