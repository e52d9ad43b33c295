//! The handle through which events get into a queue.

use std::sync::Arc;

use super::append::{Durability, Receipt, StoreError};
use super::monitor::Monitor;
use super::shared::Shared;
use crate::config::StreamSettings;
use crate::event::{Batch, Fingerprint, KeyId};
use crate::metrics::StreamMetrics;
use crate::runtime::log::LogLimit;
use crate::runtime::time::unix_ms;

/// Appends to one stream's queue. Clones share the queue.
#[derive(Clone)]
pub struct Producer {
    shared: Arc<Shared>,
    /// Counts the clones.
    clones: Arc<()>,
}

impl Producer {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, clones: Arc::default() }
    }

    /// Whether nobody else can append: no request and no connection holds a clone.
    pub fn is_last(&self) -> bool {
        Arc::strong_count(&self.clones) == 1
    }

    pub fn name(&self) -> &str {
        self.shared.name()
    }

    /// The settings of the moment: a reload replaces them.
    pub fn settings(&self) -> Arc<StreamSettings> {
        self.shared.settings()
    }

    pub fn replace_settings(&self, settings: StreamSettings) {
        self.shared.replace_settings(settings);
    }

    /// The cap on the spool.
    pub fn capacity_bytes(&self) -> u64 {
        self.shared.spool.capacity_bytes()
    }

    pub fn metrics(&self) -> &StreamMetrics {
        &self.shared.metrics
    }

    pub fn log_limit(&self) -> &LogLimit {
        &self.shared.log_limit
    }

    pub fn monitor(&self) -> Monitor {
        Monitor::new(self.shared.clone())
    }

    /// Reserves room and queues the batch, in one step. A spool without room gives it back.
    pub fn try_append(&self, batch: Batch, durability: Durability) -> Result<Receipt, Batch> {
        self.shared.queue_append(batch, durability)
    }

    /// The same, but waits for room. Dropping the future stores nothing.
    pub async fn append(&self, mut batch: Batch, durability: Durability) -> Receipt {
        loop {
            match self.try_append(batch, durability) {
                Ok(receipt) => return receipt,
                Err(returned) => batch = returned,
            }
            self.wait_for_room(crate::spool::stored_bytes(&batch)).await;
        }
    }

    /// A hint for those who would rather not read what cannot be stored. It reserves nothing.
    pub fn has_room(&self, bytes: u64) -> bool {
        self.shared.has_room(&self.shared.appends.lock(), bytes)
    }

    /// The size of the latest batch if it found no room, or else zero.
    pub fn unfitting_bytes(&self) -> u64 {
        self.shared.appends.lock().unfitting_bytes
    }

    /// Whether a wait for delivery is likely to be long.
    pub fn is_full_or_failing(&self) -> bool {
        !self.has_room(self.unfitting_bytes()) || self.shared.progress.borrow().delivery.ongoing_error().is_some()
    }

    /// Waits until [`Self::has_room`].
    pub async fn wait_for_room(&self, bytes: u64) {
        loop {
            let freed = self.shared.room_freed.notified();
            if self.has_room(bytes) {
                return;
            }
            // Lingering events may be all that keeps a segment from being freed.
            self.shared.send_stored();
            freed.await;
        }
    }

    /// Whether a request with this key is likely to be a retry, which needs no room.
    pub fn knows_key(&self, id: KeyId) -> bool {
        self.shared.keys.find(&Fingerprint { id, body: 0 }, unix_ms()).is_some()
    }

    /// The request with this key has succeeded. The keys of the others are kept longer.
    pub fn note_answered(&self, key: &Fingerprint) {
        self.shared.keys.answered(key);
    }

    /// Its events may be lost, so a retry must be stored.
    pub fn forget_key(&self, key: &Fingerprint) {
        self.shared.keys.forget(key);
    }

    /// Rises whenever events that were only written may have missed the disk. Read it before appending them.
    pub fn failed_syncs(&self) -> u64 {
        self.shared.spool.failed_syncs()
    }

    /// Makes all that was appended durable, or fails if a sync has failed since [`Self::failed_syncs`] was read.
    pub async fn sync(&self, failed_syncs_before: u64) -> Result<(), StoreError> {
        if !self.shared.is_synced() {
            self.shared.queue_sync().stored().await?;
        }
        if self.failed_syncs() > failed_syncs_before {
            return Err(StoreError::Failed("a sync failed".into()));
        }
        Ok(())
    }

    /// The file that [`Self::keep_rejected`] writes.
    pub fn rejected_path(&self) -> std::path::PathBuf {
        self.shared.spool.rejected_path()
    }

    /// The size at which that file is rotated, and so the most that one entry should take.
    pub fn rejected_file_bytes(&self) -> u64 {
        self.shared.spool.slice_bytes()
    }

    /// Appends whole lines to the stream's file of input that is no event. A failure is logged and counted.
    pub async fn keep_rejected(&self, entries: Vec<String>) {
        let shared = self.shared.clone();
        let write = move || {
            if let Err(error) = shared.spool.keep_rejected(&entries) {
                shared.report_spool_error("rejected file", &error);
            }
        };
        let _ = tokio::task::spawn_blocking(write).await;
    }
}
