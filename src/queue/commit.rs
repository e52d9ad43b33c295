//! Group commit: all the batches that arrive while one write and sync is under way share the next.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::append::{Group, StoreError};
use super::shared::Shared;
use crate::runtime::Blocking;
use crate::runtime::time::unix_ms;
use crate::spool::{self, AppendError, Extent, Writer};

/// What a power cut can cost events that were only written.
const SYNC_WITHIN: Duration = Duration::from_secs(1);
/// A commit as quick as this costs less than handing it to another thread and back.
const QUICK_COMMIT: Duration = Duration::from_millis(2);
/// No commit of more is quick.
const QUICK_COMMIT_BYTES: u64 = 2 << 20;
/// How often the sockets are looked at again for requests to share a sync, while that keeps finding some.
const GATHERING_ROUNDS: usize = 3;

/// Shared by the committers of one thread, to decide where each sync runs.
#[derive(Clone)]
pub struct SyncScheduler {
    blocking: Blocking,
    /// The address of the queue that synced last.
    last_to_sync: Arc<AtomicUsize>,
}

impl SyncScheduler {
    pub fn new(blocking: Blocking) -> Self {
        Self { blocking, last_to_sync: Arc::default() }
    }

    /// Notes that this queue syncs, and says whether the previous sync was another's. Streams that take turns are
    /// better off syncing side by side.
    fn note_sync(&self, queue: &Arc<Shared>) -> bool {
        let address = Arc::as_ptr(queue).addr();
        self.last_to_sync.swap(address, Ordering::Relaxed) != address
    }
}

/// Writes one queue's appends to its spool, a group at a time.
pub struct Committer {
    shared: Arc<Shared>,
    writer: Writer,
    group: Group,
    disk_is_quick: bool,
}

impl Committer {
    pub(super) fn new(shared: Arc<Shared>, writer: Writer) -> Self {
        Self { shared, writer, group: Group::default(), disk_is_quick: true }
    }

    /// Runs until the queue is closed, and then leaves the spool durable.
    pub async fn run(mut self, scheduler: SyncScheduler) -> Result<(), spool::Error> {
        let shared = self.shared.clone();
        let sync_timer = tokio::time::sleep(SYNC_WITHIN);
        tokio::pin!(sync_timer);
        let mut syncs_are_shared = false;
        loop {
            if syncs_are_shared {
                self.gather().await;
            }
            let closed = self.take_group();
            syncs_are_shared = self.group.sync && self.group.waiters() > 1;
            let was_unsynced = self.writer.has_unsynced();
            self.group.sync |= was_unsynced && sync_timer.is_elapsed();
            if self.group.sync || self.group.waiters() > 0 {
                self = self.commit(&scheduler).await;
                if !was_unsynced && self.writer.has_unsynced() {
                    sync_timer.as_mut().reset((Instant::now() + SYNC_WITHIN).into());
                }
            }
            if closed {
                return scheduler.blocking.slow(move || self.close()).await;
            }
            tokio::select! {
                biased;
                () = shared.append_queued.notified() => {}
                () = &mut sync_timer, if self.writer.has_unsynced() => {}
            }
        }
    }

    /// Lets requests that have already arrived join the group: a sync costs as much as a dozen small requests.
    async fn gather(&self) {
        let waiters = || self.shared.appends.lock().next_group.waiters();
        for _ in 0..GATHERING_ROUNDS {
            let before = waiters();
            tokio::task::yield_now().await;
            if waiters() == before {
                return;
            }
        }
    }

    /// Says whether this group is the last.
    fn take_group(&mut self) -> bool {
        let appends = &mut *self.shared.appends.lock();
        std::mem::swap(&mut appends.next_group, &mut self.group);
        appends.closed
    }

    async fn commit(mut self, scheduler: &SyncScheduler) -> Self {
        let mut is_quick = self.group.bytes <= QUICK_COMMIT_BYTES && self.writer.fits_open_segment(self.group.bytes);
        if self.group.sync {
            let streams_take_turns = scheduler.note_sync(&self.shared);
            is_quick &= self.disk_is_quick && !streams_take_turns;
        }
        let job = move || (self.write(), self);
        let (result, mut committer) =
            if is_quick { scheduler.blocking.quick(job).await } else { scheduler.blocking.slow(job).await };
        committer.answer(result);
        committer
    }

    fn write(&mut self) -> Result<(), AppendError> {
        let now_ms = unix_ms();
        let retries = self.group.admit(self.shared.spool.next_event(), now_ms, &self.shared.keys);
        if retries > 0 {
            self.shared.metrics.retries_recognised.inc_by(retries);
        }
        let started = self.group.sync.then(Instant::now);
        let result = self.writer.append(&self.group.batches, now_ms, self.group.sync).map(|_| ());
        if let Some(took) = started.map(|started| started.elapsed()) {
            self.disk_is_quick = took < QUICK_COMMIT;
            self.shared.metrics.sync_duration.observe(took.as_secs_f64());
        }
        result
    }

    fn answer(&mut self, result: Result<(), AppendError>) {
        {
            let appends = &mut *self.shared.appends.lock();
            appends.reserved_bytes -= self.group.bytes;
            appends.has_unsynced = self.writer.has_unsynced();
        }
        self.shared.room_freed.notify_waiters();
        self.wake_consumer_if_due();
        let result = result.map_err(|error| self.report_failure(&error));
        self.group.answer(result, &self.shared.keys);
    }

    fn wake_consumer_if_due(&self) {
        let mut mark = self.shared.wake_consumer_at.lock();
        if self.shared.spool.end().reaches(*mark) {
            *mark = Extent::NEVER;
            self.shared.wake_consumer.notify_one();
        }
    }

    fn report_failure(&self, error: &AppendError) -> StoreError {
        self.shared.report_spool_error("append", &error.cause);
        // The consumer can now free the segment that was given up.
        self.shared.send_stored();
        self.shared.wake_consumer.notify_one();
        if error.nothing_kept && error.cause.is_out_of_space() {
            StoreError::NoRoom(error.to_string())
        } else {
            StoreError::Failed(error.to_string())
        }
    }

    fn close(mut self) -> Result<(), spool::Error> {
        let all_is_settled = self.shared.progress.borrow().counts.settled_events == self.shared.spool.next_event();
        if all_is_settled { self.writer.close() } else { self.writer.seal() }
    }
}
