//! Why a connection must end: the listener stops, or another client needs its slot.

use std::future::pending;

use tokio_util::sync::CancellationToken;

use crate::intake::listen::Slot;

/// Tells a connection's waits when to end.
pub struct Closing<'a> {
    slot: &'a Slot,
    /// Cancelled when the current request is to be the last.
    begun: CancellationToken,
    /// Cancelled too if that is for another client's sake.
    crowded_out: CancellationToken,
}

impl<'a> Closing<'a> {
    pub fn new(slot: &'a Slot) -> Self {
        Self { slot, begun: CancellationToken::new(), crowded_out: CancellationToken::new() }
    }

    /// Must run beside the connection's requests. Never returns.
    pub async fn watch(&self, stop: &CancellationToken) {
        tokio::select! {
            () = stop.cancelled() => self.begun.cancel(),
            () = self.slot.asked_to_give_way() => self.give_way(),
        }
        pending().await
    }

    fn give_way(&self) {
        self.crowded_out.cancel();
        self.begun.cancel();
    }

    pub fn has_begun(&self) -> bool {
        self.begun.is_cancelled()
    }

    pub async fn begun(&self) {
        self.begun.cancelled().await;
    }

    /// Cancelled when this connection has been asked for its slot.
    pub fn crowded_out(&self) -> &CancellationToken {
        &self.crowded_out
    }

    /// Returns when it is asked. This is for a wait that is likely to come to nothing, so it is asked before others.
    pub async fn crowded_out_first(&self) {
        tokio::select! {
            biased;
            () = self.crowded_out.cancelled() => {}
            () = self.slot.asked_while_held_up() => self.give_way(),
        }
    }
}
