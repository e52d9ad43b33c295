//! Reads a request's body, within the limits on size, memory and time.

use std::io;
use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::framing::Framing;
use super::refusal::Refusal;
use super::wire::Wire;
use crate::intake::memory::{BodyLease, Buffer, FREE_BODY_BYTES, NoMemory};

const TIMEOUT: Duration = Duration::from_secs(30);
/// A client that pauses this long has stalled, and must give way if another needs its memory.
const MAX_PAUSE: Duration = Duration::from_millis(250);
/// So has one that sends more slowly than this.
const MIN_BYTES_PER_SECOND: f64 = 2e6;
/// How much longer a stalled client may keep its connection's slot.
const SLOT_GRACE: Duration = Duration::from_millis(750);
/// A body of unknown length is taken to be small until it passes this.
const PRESUMED_BYTES: usize = 16 << 10;
/// A body's first lease is for this much, or for all of it.
const FIRST_LEASE_BYTES: usize = 128 << 10;
/// After this much, other connections get a turn.
const READ_BYTES: usize = 256 << 10;
const DISCARD_BYTES: usize = 256 << 20;
const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

/// A request's body. It has the connection's wire until the request is answered.
pub struct Body {
    wire: Wire,
    framing: Framing,
    /// How much has come of chunk extensions and trailers.
    ignored_bytes: usize,
    expects_continue: bool,
    max_pause: Duration,
}

impl Body {
    pub fn new(wire: Wire, framing: Framing, expects_continue: bool) -> Self {
        Self { wire, framing, ignored_bytes: 0, expects_continue, max_pause: MAX_PAUSE }
    }

    /// What follows something that is no request. It ends when the client closes.
    pub fn without_end(wire: Wire) -> Self {
        Self::new(wire, Framing::Length(u64::MAX), false)
    }

    pub fn has_ended(&self) -> bool {
        self.framing == Framing::ENDED
    }

    /// None for a chunked body.
    pub fn declared_bytes(&self) -> Option<u64> {
        match self.framing {
            Framing::Length(bytes) => Some(bytes),
            _ => None,
        }
    }

    /// Whether all of it came with its head.
    pub fn has_arrived(&self) -> bool {
        self.declared_bytes().is_some_and(|bytes| bytes <= self.wire.unread().len() as u64)
    }

    /// Whether more of it will come without being asked for.
    pub fn is_on_its_way(&self) -> bool {
        !self.has_arrived() && !self.expects_continue
    }

    /// The client then counts as stalled whenever it is waited for.
    pub fn allow_no_pause(&mut self) {
        self.max_pause = Duration::ZERO;
    }

    pub fn wire(&mut self) -> &mut Wire {
        &mut self.wire
    }

    pub fn into_wire(self) -> Wire {
        self.wire
    }

    pub async fn read(
        &mut self,
        limit: usize,
        lease: &mut BodyLease<'_>,
        crowded_out: &CancellationToken,
    ) -> Result<Buffer, Refusal> {
        if self.declared_bytes().is_some_and(|bytes| bytes > limit as u64) {
            return Err(too_large(limit));
        }
        let declared = self.declared_bytes().map(|bytes| bytes as usize);
        if let Some(bytes) = declared
            && self.has_arrived()
        {
            self.framing = Framing::ENDED;
            return Ok(Buffer::Shared(self.wire.take(bytes)));
        }
        let read = timeout(TIMEOUT, self.read_pieces(declared, limit, lease, crowded_out));
        Box::pin(read).await.map_err(|_| Refusal::timeout("the body", TIMEOUT))?
    }

    async fn read_pieces(
        &mut self,
        declared: Option<usize>,
        limit: usize,
        lease: &mut BodyLease<'_>,
        crowded_out: &CancellationToken,
    ) -> Result<Buffer, Refusal> {
        let mut buffer = Buffer::new();
        let mut reserved = 0;
        let mut pace = Pace::new(self.max_pause);
        let mut next_turn_at = READ_BYTES;
        loop {
            let len = buffer.len();
            tokio::select! {
                biased;
                read = self.read_some(&mut buffer, reserved - len) => read.map_err(broken_off)?,
                refusal = pace.evict_when_stalled(lease, crowded_out) => return Err(refusal),
            }
            if self.has_ended() {
                return Ok(buffer);
            }
            pace.note_read(buffer.len() - len);
            if buffer.len() >= next_turn_at {
                next_turn_at = buffer.len() + READ_BYTES;
                tokio::task::yield_now().await;
            }
            // Nothing was appended, so bytes have come for which there is no room.
            if buffer.len() == len {
                if len == limit {
                    return Err(too_large(limit));
                }
                let whole = declared.unwrap_or(if len < PRESUMED_BYTES { PRESUMED_BYTES.min(limit) } else { limit });
                let has_barely_begun = len + self.wire.unread().len() < FREE_BODY_BYTES / 2;
                // In few sizes, so that the allocator can use again what other requests gave up.
                let next_size = if has_barely_begun { FREE_BODY_BYTES } else { FIRST_LEASE_BYTES.max(2 * len) };
                reserved = next_size.min(whole);
                lease.cover(reserved, whole).await?;
                lease.reserve(&mut buffer, reserved, whole)?;
                // Waiting for memory was not the client's doing.
                pace = Pace::new(self.max_pause);
            }
        }
    }

    /// Appends up to `room` bytes. Without room it only waits for some, so that no memory is leased for a silent client.
    async fn read_some(&mut self, buffer: &mut Buffer, room: usize) -> io::Result<()> {
        if std::mem::take(&mut self.expects_continue) {
            self.wire.write(CONTINUE).await;
        }
        let piece_bytes = self.framing.next_piece(&mut self.wire, &mut self.ignored_bytes).await?;
        if piece_bytes == 0 {
            return Ok(());
        }
        if room > 0 {
            let read_bytes = self.wire.read_into(buffer, piece_bytes.min(room).min(READ_BYTES)).await?;
            self.framing.advance(read_bytes);
        } else if self.wire.unread().is_empty() && buffer.len() == 0 {
            self.wire.read_more().await?;
        } else if self.wire.unread().is_empty() {
            // What needs no lease has been read already.
            self.wire.read_one_byte().await?;
        }
        Ok(())
    }

    /// Reads what is left, up to a limit, and drops it.
    pub async fn discard(&mut self) -> io::Result<()> {
        let mut discarded = 0;
        while discarded < DISCARD_BYTES {
            let piece_bytes = self.framing.next_piece(&mut self.wire, &mut self.ignored_bytes).await?;
            if piece_bytes == 0 {
                break;
            }
            let bytes = self.wire.discard(piece_bytes).await?;
            self.framing.advance(bytes);
            discarded += bytes;
        }
        Ok(())
    }
}

fn too_large(limit: usize) -> Refusal {
    Refusal::request_too_large("as sent", limit)
}

fn broken_off(cause: io::Error) -> Refusal {
    Refusal::invalid("incomplete_body", format!("the body is incomplete: {cause}"))
}

/// Tells when a client has stalled. Each byte earns it time, but it can save up no more than one pause.
struct Pace {
    stalls_at: Instant,
    max_pause: Duration,
}

impl Pace {
    fn new(max_pause: Duration) -> Self {
        Self { stalls_at: Instant::now() + max_pause, max_pause }
    }

    fn note_read(&mut self, bytes: usize) {
        let now = Instant::now();
        let earned = Duration::from_secs_f64(bytes as f64 / MIN_BYTES_PER_SECOND);
        self.stalls_at = (self.stalls_at + earned).min(now + self.max_pause);
    }

    /// Returns once the client has stalled and another needs what it holds.
    async fn evict_when_stalled(&self, lease: &BodyLease<'_>, crowded_out: &CancellationToken) -> Refusal {
        sleep_until(self.stalls_at).await;
        let slot_is_needed = async {
            sleep_until(self.stalls_at + SLOT_GRACE).await;
            crowded_out.cancelled().await;
        };
        tokio::select! {
            () = lease.asked_to_give_way() => NoMemory.into(),
            () = slot_is_needed => Refusal::crowded_out(),
        }
    }
}
