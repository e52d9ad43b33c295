//! Why a connection must end: the listener stops, or another client needs its slot.

use std::future::{pending, poll_fn};
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::Poll;

use tokio_util::sync::CancellationToken;

use crate::intake::listen::Slot;

/// Tells a connection's waits when to end.
pub struct Closing<'a> {
    slot: &'a Slot,
    /// Set when the current request is to be the last.
    begun: AtomicBool,
    /// Cancelled if that is for another client's sake.
    crowded_out: CancellationToken,
}

impl<'a> Closing<'a> {
    pub fn new(slot: &'a Slot) -> Self {
        Self { slot, begun: AtomicBool::new(false), crowded_out: CancellationToken::new() }
    }

    /// Must be polled before the connection's requests, in their task. Never returns.
    pub async fn watch(&self, stop: &CancellationToken) {
        tokio::select! {
            () = stop.cancelled() => self.begun.store(true, Ordering::Relaxed),
            () = self.slot.asked_to_give_way() => self.give_way(),
        }
        pending().await
    }

    fn give_way(&self) {
        self.crowded_out.cancel();
        self.begun.store(true, Ordering::Relaxed);
    }

    pub fn slot(&self) -> &Slot {
        self.slot
    }

    pub fn has_begun(&self) -> bool {
        self.begun.load(Ordering::Relaxed)
    }

    /// Every request waits for this, so it registers no waker. It needs none: the connection's own task begins the
    /// closing, and polls this afterwards.
    pub async fn begun(&self) {
        poll_fn(|_| if self.has_begun() { Poll::Ready(()) } else { Poll::Pending }).await;
    }

    /// Cancelled when this connection has been asked for its slot.
    pub fn crowded_out(&self) -> &CancellationToken {
        &self.crowded_out
    }

    /// Returns when it is asked. This is for a wait that is likely to come to nothing, so it is asked before others.
    pub async fn crowded_out_while_held_up(&self) {
        tokio::select! {
            biased;
            () = self.crowded_out.cancelled() => {}
            () = self.slot.asked_while_held_up() => self.give_way(),
        }
    }
}
