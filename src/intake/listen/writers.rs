//! Keeps a full stream's writers of lines out of the shared slots, which they would hold for a whole outage.

use std::future::pending;

use tokio::sync::Mutex;

use super::slots::Slot;
use crate::intake::memory::READ_BYTES;
use crate::intake::socket::Socket;
use crate::queue::Producer;
use crate::runtime::until;

/// More than a frame adds to its events.
const FRAME_BYTES: usize = 64;

/// One listener's writers that found no slot for lines.
#[derive(Default)]
pub struct WaitingWriters {
    /// They go on one at a time, as each may fill the stream again.
    turn: Mutex<()>,
}

impl WaitingWriters {
    /// Keeps the writer dormant while its stream has no room for it. `first_bytes` were read from the socket already.
    pub async fn wait_for_slot(&self, socket: &impl Socket, first_bytes: &[u8], stream: &Producer, slot: &mut Slot) {
        let mut room = READ_BYTES as u64;
        let mut has_ended = false;
        loop {
            if !stream.has_room(room) {
                slot.become_dormant().await;
                let end = async {
                    if has_ended || socket.has_more().await {
                        pending::<()>().await;
                    }
                };
                if until(end, stream.wait_for_room(room)).await.is_none() {
                    if first_bytes.trim_ascii().is_empty() {
                        return;
                    }
                    (room, has_ended) = ((first_bytes.len() + FRAME_BYTES) as u64, true);
                }
            }
            let _turn = self.turn.lock().await;
            if stream.has_room(room) {
                if !slot.move_to_lines() {
                    slot.resume().await;
                }
                return;
            }
        }
    }
}
