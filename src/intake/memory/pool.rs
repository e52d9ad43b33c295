//! Memory for request bodies, handed out in the order in which it is asked for.
//!
//! While the pool is quiet, a body takes memory as its bytes arrive. After that it queues for all that it will need:
//! bodies that each held a part would wait for each other for ever.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::intake::give_way::GiveWay;

/// A holder can become willing to give way at any time.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(20);
/// A wait for a spool that lasts this long may last for a whole outage.
const STALLED_AFTER: Duration = Duration::from_secs(1);
/// A few small bodies hold less.
const BUSY_BYTES: usize = 256 << 10;

/// A number of bytes that leases share.
pub struct Pool {
    limit: usize,
    usage: Mutex<Usage>,
    /// Held by the first in the queue. Tokio's mutex is fair.
    turn: tokio::sync::Mutex<()>,
    released: Notify,
    give_way: GiveWay,
}

#[derive(Default)]
struct Usage {
    bytes: usize,
    queued_leases: usize,
    /// The part of `bytes` that the leases in the queue hold.
    queued_bytes: usize,
    /// The part that is held by leases which wait for a full spool, and cannot give way.
    stalled_bytes: usize,
}

impl Pool {
    pub fn new(limit: usize) -> Self {
        let (usage, turn) = Default::default();
        Self { limit, usage, turn, released: Notify::new(), give_way: GiveWay::default() }
    }

    pub fn lease(&self) -> Lease<'_> {
        Lease { pool: self, bytes: 0 }
    }

    pub fn is_busy(&self) -> bool {
        let usage = self.usage.lock();
        usage.bytes > BUSY_BYTES || usage.queued_leases > 0
    }

    fn quiet_limit(&self) -> usize {
        self.limit / 3
    }
}

/// A part of a pool, given back when dropped.
pub struct Lease<'a> {
    pool: &'a Pool,
    bytes: usize,
}

impl Lease<'_> {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn pool_is_quiet(&self) -> bool {
        self.pool.usage.lock().bytes <= self.pool.quiet_limit()
    }

    /// Grows to `bytes` if the pool is quiet, or else to `whole` if that is free. It never overtakes the queue.
    pub fn try_grow(&mut self, bytes: usize, whole: usize) -> bool {
        let mut usage = self.pool.usage.lock();
        let others = usage.bytes - self.bytes;
        let granted = if others + bytes <= self.pool.quiet_limit() { bytes } else { whole };
        if usage.queued_leases > 0 || others + granted > self.pool.limit {
            return false;
        }
        usage.bytes = others + granted;
        self.bytes = granted;
        true
    }

    /// Waits its turn to hold `bytes`, and meanwhile asks those who are held up to give way.
    pub async fn queue_for(&mut self, bytes: usize) {
        let pool = self.pool;
        let _queued = Queued::join(pool, self.bytes);
        let _turn = pool.turn.lock().await;
        loop {
            let released = pool.released.notified();
            if self.may_leave_queue(bytes) {
                self.resize(bytes);
                return;
            }
            pool.give_way.ask();
            let _ = tokio::time::timeout(ASK_AGAIN_AFTER, released).await;
        }
    }

    fn may_leave_queue(&self, bytes: usize) -> bool {
        let usage = self.pool.usage.lock();
        let fits = usage.bytes - self.bytes + bytes <= self.pool.limit;
        // If only the queue and stalled leases hold memory, none will be released, so the queue's first overdraws.
        let none_will_come = usage.bytes == usage.queued_bytes + usage.stalled_bytes;
        // That one may stall in its turn, which must not go on without bound.
        fits || (none_will_come && usage.stalled_bytes <= self.pool.limit)
    }

    /// For a holder that cannot give way, and waits for a spool. If that takes long, others stop waiting for its memory.
    pub async fn keep_through(&self, mut wait: impl Future<Output = ()> + Unpin) {
        if self.bytes == 0 {
            return wait.await;
        }
        if tokio::time::timeout(STALLED_AFTER, &mut wait).await.is_err() {
            let _stalled = Stalled::new(self);
            wait.await;
        }
    }

    /// Holds exactly this much, whether or not it fits.
    pub fn resize(&mut self, bytes: usize) {
        if bytes == self.bytes {
            return;
        }
        let mut usage = self.pool.usage.lock();
        usage.bytes = usage.bytes - self.bytes + bytes;
        if bytes < self.bytes && usage.queued_leases > 0 {
            self.pool.released.notify_waiters();
        }
        self.bytes = bytes;
    }

    /// A lease that holds nothing is never asked.
    pub async fn asked_to_give_way(&self) {
        if self.bytes == 0 {
            std::future::pending::<()>().await;
        }
        self.pool.give_way.asked().await;
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        self.resize(0);
    }
}

/// Counts a lease as queued, until dropped.
struct Queued<'a> {
    pool: &'a Pool,
    bytes: usize,
}

impl<'a> Queued<'a> {
    fn join(pool: &'a Pool, bytes: usize) -> Self {
        let mut usage = pool.usage.lock();
        usage.queued_leases += 1;
        usage.queued_bytes += bytes;
        Self { pool, bytes }
    }
}

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        let mut usage = self.pool.usage.lock();
        usage.queued_leases -= 1;
        usage.queued_bytes -= self.bytes;
    }
}

/// Counts a lease as stalled, until dropped.
struct Stalled<'a>(&'a Lease<'a>);

impl<'a> Stalled<'a> {
    fn new(lease: &'a Lease<'a>) -> Self {
        lease.pool.usage.lock().stalled_bytes += lease.bytes;
        Self(lease)
    }
}

impl Drop for Stalled<'_> {
    fn drop(&mut self) {
        self.0.pool.usage.lock().stalled_bytes -= self.0.bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holding(pool: &Pool, bytes: usize) -> Lease<'_> {
        let mut lease = pool.lease();
        assert!(lease.try_grow(bytes, bytes));
        lease
    }

    async fn ends(future: impl Future) -> bool {
        tokio::time::timeout(Duration::from_secs(60), future).await.is_ok()
    }

    #[test]
    fn a_body_takes_what_has_come_while_the_pool_is_quiet_and_then_all_it_needs() {
        let pool = Pool::new(90);
        let (mut first, mut second) = (pool.lease(), pool.lease());
        assert!(first.try_grow(30, 80) && second.try_grow(1, 60));
        assert_eq!((first.bytes(), second.bytes()), (30, 60));
        assert!(!first.try_grow(31, 80));
    }

    #[tokio::test(start_paused = true)]
    async fn a_holder_that_does_not_listen_is_waited_for() {
        let pool = Pool::new(90);
        let busy = holding(&pool, 90);
        assert!(!ends(pool.lease().queue_for(10)).await);
        assert!(!ends(busy.asked_to_give_way()).await, "an old request to give way was kept");
        drop(busy);
        assert!(ends(pool.lease().queue_for(10)).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_holder_is_not_waited_for_until_such_hold_more_than_the_pool() {
        let pool = Pool::new(90);
        let (first, mut second, mut third) = (holding(&pool, 60), pool.lease(), pool.lease());
        let stall = async |lease: &Lease<'_>| ends(lease.keep_through(std::future::pending())).await;
        assert!(tokio::join!(stall(&first), ends(second.queue_for(60))).1);
        assert!(!tokio::join!(stall(&first), stall(&second), ends(third.queue_for(60))).2);
        assert_eq!(pool.usage.lock().stalled_bytes, 0);
    }

    #[tokio::test(start_paused = true)]
    async fn only_as_many_give_way_as_are_needed() {
        let pool = Pool::new(90);
        let (oldest, newer, mut asker) = (holding(&pool, 45), holding(&pool, 45), pool.lease());
        let oldest_gives_way = async move { oldest.asked_to_give_way().await };
        let outcome = tokio::join!(ends(oldest_gives_way), ends(newer.asked_to_give_way()), ends(asker.queue_for(40)));
        assert_eq!(outcome, (true, false, true));
    }

    #[tokio::test(start_paused = true)]
    async fn bodies_that_wait_for_each_others_memory_go_one_after_another() {
        let pool = Pool::new(90);
        let [first, second] = [holding(&pool, 15), holding(&pool, 15)].map(|mut lease| async move {
            lease.queue_for(90).await;
        });
        assert_eq!(tokio::join!(ends(first), ends(second)), (true, true));
    }
}
