//! How a client that waits for something scarce gets it from one that holds it and makes no progress.

use std::pin::pin;

use tokio::sync::Notify;

/// Holders that could give up their share listen here. Those who need a share ask.
#[derive(Default)]
pub struct GiveWay(Notify);

impl GiveWay {
    /// Asks the holder that has listened longest. False if none listens.
    pub fn ask(&self) -> bool {
        self.0.notify_one();
        // Discard the notification if nobody took it, or it would evict the next holder for no reason.
        let was_not_taken = pin!(self.0.notified()).enable();
        !was_not_taken
    }

    pub async fn asked(&self) {
        self.0.notified().await;
    }
}
