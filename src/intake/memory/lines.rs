//! Memory for reads of lines, and for lines that have not ended yet.
//!
//! A line cannot be refused, and its length is not known before its end. So when the pool is spent, short lines go on
//! in reads that need no lease, and one long line for each stream may overdraw: if none could go on, none would end.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::Instant;

use crate::firehose::limits::MAX_RECORD_BYTES;
use crate::intake::give_way::GiveWay;
use crate::queue::Producer;

/// The size of a read, if memory is plentiful.
pub const READ_BYTES: usize = 256 << 10;
const MIN_LEASED_READ_BYTES: usize = 16 << 10;
/// This much of a line counts as part of its connection.
const FREE_BYTES: usize = 8 << 10;
/// So many connections get that much, and further ones this.
const FIRST_CONNECTIONS: usize = 128;
const FURTHER_FREE_BYTES: usize = 2 << 10;
/// A line is evicted only if its writer has kept it waiting this long, and another has waited as long for memory.
pub const EVICT_LINE_AFTER: Duration = Duration::from_secs(5);
const MAX_OVERDRAFTS: usize = 2;
const LOOK_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// A number of bytes that connections of lines share.
pub struct LinePool {
    limit: usize,
    usage: Mutex<Usage>,
    released: Notify,
    give_way: GiveWay,
    first_connections: Semaphore,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    /// The streams that have a line which overdraws.
    overdrawn: Vec<String>,
}

impl LinePool {
    pub fn new(limit: usize) -> Self {
        let (usage, released, give_way) = Default::default();
        Self { limit, usage, released, give_way, first_connections: Semaphore::new(FIRST_CONNECTIONS) }
    }

    pub fn lease(&self) -> LineLease<'_> {
        LineLease { pool: self, bytes: 0, overdraws_for: None, among_first: self.first_connections.try_acquire().ok() }
    }
}

/// One connection's part of the pool.
pub struct LineLease<'a> {
    pool: &'a LinePool,
    bytes: usize,
    overdraws_for: Option<String>,
    among_first: Option<SemaphorePermit<'a>>,
}

impl LineLease<'_> {
    /// How much of a line needs no lease. Such a line is never slowed down or evicted.
    pub fn free_bytes(&self) -> usize {
        if self.among_first.is_some() { FREE_BYTES } else { FURTHER_FREE_BYTES }
    }

    /// Waits until more may be read behind `partial_bytes` of a line, and returns how much.
    pub async fn cover_read(&mut self, partial_bytes: usize, stream: &Producer) -> usize {
        // Each takes a part of what is free, so that many writers at once still make large reads.
        let unleased_bytes = self.pool.limit - self.pool.usage.lock().bytes;
        let read_bytes = (unleased_bytes / 8).clamp(MIN_LEASED_READ_BYTES, READ_BYTES);
        if self.try_cover(partial_bytes + read_bytes) {
            return read_bytes;
        }
        if partial_bytes < self.free_bytes() {
            return self.free_bytes() - partial_bytes;
        }
        // So little that what follows the line's end needs no lease, and the overdraft can pass to another line.
        Box::pin(self.cover_or_overdraw(partial_bytes + self.free_bytes(), stream)).await;
        self.free_bytes()
    }

    async fn cover_or_overdraw(&mut self, bytes: usize, stream: &Producer) {
        let (pool, started) = (self.pool, Instant::now());
        while self.overdraws_for.is_none() {
            // A line that its spool could not take would keep the overdraft for the length of an outage.
            stream.wait_for_room((MAX_RECORD_BYTES + READ_BYTES) as u64).await;
            let released = pool.released.notified();
            if self.try_cover(bytes) || self.try_overdraw(stream.name()) {
                return;
            }
            if started.elapsed() >= EVICT_LINE_AFTER {
                pool.give_way.ask();
            }
            let _ = tokio::time::timeout(LOOK_AGAIN_AFTER, released).await;
        }
    }

    fn try_cover(&mut self, bytes: usize) -> bool {
        let mut usage = self.pool.usage.lock();
        let total = usage.bytes - self.bytes + bytes;
        if total > self.pool.limit {
            return false;
        }
        usage.bytes = total;
        self.bytes = bytes;
        true
    }

    fn try_overdraw(&mut self, stream: &str) -> bool {
        let overdrawn = &mut self.pool.usage.lock().overdrawn;
        if overdrawn.len() == MAX_OVERDRAFTS || overdrawn.iter().any(|name| name == stream) {
            return false;
        }
        overdrawn.push(stream.into());
        self.overdraws_for = Some(stream.into());
        true
    }

    /// Gives back all but what is needed for `held_bytes`.
    pub fn shrink_to(&mut self, held_bytes: usize) {
        let mut usage = self.pool.usage.lock();
        let is_free = held_bytes <= self.free_bytes();
        let bytes = if is_free { 0 } else { held_bytes.min(self.bytes) };
        let mut has_released = bytes < self.bytes;
        usage.bytes -= self.bytes - bytes;
        self.bytes = bytes;
        if is_free && let Some(stream) = self.overdraws_for.take() {
            usage.overdrawn.retain(|name| *name != stream);
            has_released = true;
        }
        if has_released {
            self.pool.released.notify_waiters();
        }
    }

    /// Returns when another line has waited long for memory. Only a line whose writer has stalled should listen.
    pub async fn asked_to_give_way(&self) {
        self.pool.give_way.asked().await;
    }
}

impl Drop for LineLease<'_> {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}
