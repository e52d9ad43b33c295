//! Divides `listen.max_memory` into pools, so that no kind of client can starve another.
//!
//! | pool | share | at 24 MiB |
//! |---|---|---|
//! | large bodies, as sent and inflated | a third, or the largest request if that is more | 8 MiB |
//! | small bodies | a sixteenth | 1.5 MiB |
//! | lines | a twelfth, and two lines that overdraw | 2 to 4 MiB |
//!
//! The rest is left for the connections themselves, which `listen.max_connections` bounds.

mod buffer;
mod lines;
mod pool;

use std::time::Duration;

use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

pub use self::buffer::Buffer;
use self::lines::LinePool;
pub use self::lines::{EVICT_LINE_AFTER, LineLease, READ_BYTES};
use self::pool::{Lease, Pool};
use crate::runtime::until;

/// This much of a body counts as part of its connection, so a client that trickles takes nobody's turn.
pub const FREE_BODY_BYTES: usize = 2 << 10;
const SMALL_BODY_BYTES: usize = 64 << 10;
/// Larger buffers are always mapped.
const MAX_HEAP_BYTES: usize = 1 << 20;
/// How long a request waits for memory.
const MAX_MEMORY_WAIT: Duration = Duration::from_secs(10);

/// The memory that a request needs could not be had, or was needed for another.
#[derive(Debug)]
pub struct NoMemory;

/// All of intake's memory.
pub struct Memory {
    large_bodies: Pool,
    small_bodies: Pool,
    lines: LinePool,
    /// Escaping a rejected line takes several times its size, so one connection does that at a time.
    pub rejected_lines_turn: tokio::sync::Mutex<()>,
}

impl Memory {
    pub fn new(limit: usize, largest_request: usize) -> Self {
        Self {
            large_bodies: Pool::new(largest_request.max(limit / 3)),
            small_bodies: Pool::new(limit / 16),
            lines: LinePool::new(limit / 12),
            rejected_lines_turn: tokio::sync::Mutex::default(),
        }
    }

    /// Whether bodies hold so much that one more could keep another waiting.
    pub fn is_busy(&self) -> bool {
        self.large_bodies.is_busy() || self.small_bodies.is_busy()
    }

    pub fn body_lease(&self) -> BodyLease<'_> {
        BodyLease {
            small: self.small_bodies.lease(),
            large: self.large_bodies.lease(),
            give_up: None,
            is_in_crowd: false,
        }
    }

    pub fn line_lease(&self) -> LineLease<'_> {
        self.lines.lease()
    }
}

/// One request's memory. It moves from the small pool to the large one if the body turns out to be large.
pub struct BodyLease<'a> {
    small: Lease<'a>,
    large: Lease<'a>,
    give_up: Option<&'a CancellationToken>,
    is_in_crowd: bool,
}

impl<'a> BodyLease<'a> {
    /// Ends each wait for memory when this is cancelled.
    pub fn giving_up_at(self, give_up: &'a CancellationToken) -> Self {
        Self { give_up: Some(give_up), ..self }
    }

    /// Says whether many connections are open, whose small allocations would split up what large ones leave behind.
    pub fn in_crowd(self, is_in_crowd: bool) -> Self {
        Self { is_in_crowd, ..self }
    }

    pub fn covers(&self, bytes: usize) -> bool {
        bytes <= FREE_BODY_BYTES.max(self.small.bytes()).max(self.large.bytes())
    }

    /// Waits until `bytes` may be held, of a body that may come to `whole`.
    pub async fn cover(&mut self, bytes: usize, whole: usize) -> Result<(), NoMemory> {
        if self.covers(bytes) {
            return Ok(());
        }
        let is_small = whole <= SMALL_BODY_BYTES && self.large.bytes() == 0;
        let lease = if is_small { &mut self.small } else { &mut self.large };
        if !lease.try_grow(bytes, whole) {
            let wait = until(waited_enough(self.give_up), self.queue_for(whole, is_small));
            Box::pin(wait).await.ok_or(NoMemory)??;
        }
        if !is_small {
            self.small.resize(0);
        }
        Ok(())
    }

    async fn queue_for(&mut self, bytes: usize, is_small: bool) -> Result<(), NoMemory> {
        if is_small {
            self.small.queue_for(bytes).await;
            return Ok(());
        }
        // Those that wait for the large pool must not clog the small one.
        tokio::select! {
            biased;
            () = self.large.queue_for(bytes) => Ok(()),
            () = self.small.asked_to_give_way() => Err(NoMemory),
        }
    }

    /// Corrects the lease to what the decoded body takes.
    pub fn settle(&mut self, bytes: usize) {
        if self.large.bytes() > 0 {
            self.large.resize(bytes);
        } else if self.small.bytes() > 0 {
            self.small.resize(bytes);
        }
    }

    /// Returns when another request waits for this one's memory. Only a request that is held up should listen.
    pub async fn asked_to_give_way(&self) {
        self.in_use().asked_to_give_way().await;
    }

    /// See [`Lease::keep_through`].
    pub async fn keep_through(&self, wait: impl Future<Output = ()> + Unpin) {
        self.in_use().keep_through(wait).await;
    }

    fn in_use(&self) -> &Lease<'_> {
        if self.large.bytes() > 0 { &self.large } else { &self.small }
    }

    /// Makes room in `buffer` for `bytes`, of a body that may come to `whole`. The heap is quicker, but keeps what a
    /// crowd has once used, so it takes only what is small or comes at a quiet time.
    pub fn reserve(&self, buffer: &mut Buffer, bytes: usize, whole: usize) -> Result<(), NoMemory> {
        let is_quiet = || !self.is_in_crowd && self.large.pool_is_quiet();
        let fits_heap = self.large.bytes() == 0 || (bytes <= MAX_HEAP_BYTES && is_quiet());
        if fits_heap {
            buffer.reserve_on_heap(bytes);
            return Ok(());
        }
        buffer.move_to_mapping(whole).map_err(|_| NoMemory)
    }
}

async fn waited_enough(give_up: Option<&CancellationToken>) {
    match give_up {
        Some(give_up) => drop(timeout(MAX_MEMORY_WAIT, give_up.cancelled()).await),
        None => sleep(MAX_MEMORY_WAIT).await,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_wait_for_memory_ends_as_soon_as_it_is_given_up() {
        let (memory, give_up) = (Memory::new(3 << 20, 1 << 20), CancellationToken::new());
        let mut holder = memory.body_lease();
        holder.cover(1 << 20, 1 << 20).await.unwrap();
        let mut waiter = memory.body_lease().giving_up_at(&give_up);
        assert!(timeout(MAX_MEMORY_WAIT / 2, waiter.cover(1 << 20, 1 << 20)).await.is_err());
        give_up.cancel();
        assert!(matches!(timeout(MAX_MEMORY_WAIT / 2, waiter.cover(1 << 20, 1 << 20)).await, Ok(Err(NoMemory))));
    }
}
