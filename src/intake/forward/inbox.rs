//! Reads a connection's messages, within the memory limits.
//!
//! Reads, split lines and the start of a small message count as lines do. A large message counts as a request's body.

use std::future::pending;
use std::io::ErrorKind;
use std::pin::pin;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::decode::{Framer, Problem, SplitLines};
use crate::intake::context::Context;
use crate::intake::http::{Compression, Refusal};
use crate::intake::memory::{BodyLease, Buffer, EVICT_LINE_AFTER, LineLease, READ_BYTES};
use crate::intake::socket::Socket;
use crate::queue::Producer;

/// A message is large once this much of it has come. The rest is read in steps of this size.
const LARGE_BYTES: usize = 64 << 10;

/// What a wait for the client ended with.
#[derive(PartialEq)]
pub enum Input {
    /// There may be more to read, or a split line may be due.
    More,
    /// The client has stalled inside a message, and another needs its memory.
    Eviction,
    End,
}

/// What has been read and is not handled yet.
pub struct Inbox<'a> {
    context: &'a Context,
    buffer: Buffer,
    framer: Framer,
    line_lease: LineLease<'a>,
    body_lease: BodyLease<'a>,
    /// The size of the buffer, if it is under the body's lease.
    large_bytes: usize,
    /// How long the current message has waited for its client.
    waited: Duration,
}

impl<'a> Inbox<'a> {
    pub fn new(context: &'a Context, first_bytes: Bytes) -> Self {
        Self {
            context,
            buffer: Buffer::Shared(first_bytes),
            framer: Framer::new(context.max_request_bytes(None)),
            line_lease: context.memory.line_lease(),
            body_lease: context.memory.body_lease(),
            large_bytes: 0,
            waited: Duration::ZERO,
        }
    }

    pub fn unread(&self) -> &[u8] {
        self.buffer.as_ref()
    }

    pub fn next_message(&mut self) -> Result<Option<Bytes>, Problem> {
        let Some(len) = self.framer.find_end(self.buffer.as_ref())? else {
            if let Buffer::Shared(rest) = &self.buffer {
                // Copied, so that the handled messages are freed.
                self.buffer = Buffer::Heap(rest.to_vec());
                self.large_bytes = 0;
            }
            return Ok(None);
        };
        let mut rest = std::mem::replace(&mut self.buffer, Buffer::new()).into_bytes();
        let message = rest.split_to(len);
        self.buffer = Buffer::Shared(rest);
        self.waited = Duration::ZERO;
        self.body_lease.settle(self.large_bytes);
        Ok(Some(message))
    }

    /// The result counts against the limit until the next message is taken.
    pub async fn inflate(&mut self, sent: Bytes, how: Compression, stream: &Producer) -> Result<Buffer, Refusal> {
        let (limit, worker) = (self.context.max_request_bytes(None), &self.context.worker);
        loop {
            self.wait_for_room(stream).await;
            match how.inflate(Buffer::Shared(sent.clone()), limit, &mut self.body_lease, worker).await {
                // The spool has filled during the wait for memory.
                Ok(inflated) if !stream.has_room(inflated.len().min(self.room_needed(stream)) as u64) => {
                    self.body_lease.settle(self.large_bytes);
                }
                Ok(inflated) => {
                    self.body_lease.settle(self.large_bytes + inflated.len());
                    return Ok(inflated);
                }
                // There was no memory in time.
                Err(refusal) if refusal.status.is_server_error() => sleep(Duration::from_millis(200)).await,
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Returns when a request waits for the memory of a large or inflated message.
    pub async fn asked_to_give_way(&self) {
        self.body_lease.asked_to_give_way().await;
    }

    /// Waits for a spool, without making other streams wait for the memory of a large or inflated message.
    pub async fn keep_through(&self, wait: impl Future<Output = ()> + Unpin) {
        self.body_lease.keep_through(wait).await;
    }

    /// Gives back the memory that is not in use, and waits until a read is worth trying or a split line is due.
    pub async fn wait_for_client(&mut self, socket: &impl Socket, split_lines: &mut SplitLines) -> Input {
        if self.large_bytes == 0 {
            self.body_lease.settle(0);
            if let Buffer::Heap(bytes) = &mut self.buffer {
                bytes.shrink_to_fit();
            }
        }
        self.line_lease.shrink_to(self.line_bytes(split_lines));
        let line_is_due = async {
            match split_lines.time_until_due() {
                Some(time) => sleep(time).await,
                None => pending().await,
            }
        };
        let eviction = async {
            sleep(EVICT_LINE_AFTER.saturating_sub(self.waited)).await;
            match self.large_bytes {
                0 => self.line_lease.asked_to_give_way().await,
                _ => self.body_lease.asked_to_give_way().await,
            }
        };
        let started = Instant::now();
        let input = tokio::select! {
            biased;
            has_more = socket.has_more() => if has_more { Input::More } else { Input::End },
            () = line_is_due => Input::More,
            () = eviction, if self.buffer.len() > self.line_lease.free_bytes() => Input::Eviction,
        };
        split_lines.note_wait(started.elapsed());
        if self.buffer.len() > 0 {
            self.waited += started.elapsed();
        }
        input
    }

    /// Reads once the spool and the budget have room for what may come.
    pub async fn read(&mut self, socket: &impl Socket, stream: &Producer, split_lines: &SplitLines) -> Input {
        if self.buffer.len() >= LARGE_BYTES {
            return Box::pin(self.read_large(socket, stream)).await;
        }
        let held_bytes = self.line_bytes(split_lines);
        let room = (held_bytes + READ_BYTES) as u64;
        stream.wait_for_room(room).await;
        let read_bytes = self.line_lease.cover_read(held_bytes, stream).await;
        if !stream.has_room(room) {
            return Input::More;
        }
        let mut bytes = Vec::with_capacity(self.buffer.len() + read_bytes);
        bytes.extend_from_slice(self.buffer.as_ref());
        let input = read_into(&mut bytes, socket);
        self.buffer = Buffer::Heap(bytes);
        input
    }

    async fn read_large(&mut self, socket: &impl Socket, stream: &Producer) -> Input {
        let (bytes, whole) = (self.buffer.len() + LARGE_BYTES, self.context.max_request_bytes(None) + LARGE_BYTES);
        // What the client has written cannot be refused, so this waits for as long as it takes.
        while !self.body_lease.covers(bytes) {
            self.wait_for_room(stream).await;
            let is_covered = self.body_lease.cover(bytes, whole).await.is_ok();
            // The spool may have filled during the wait for memory.
            if is_covered && !stream.has_room(self.room_needed(stream) as u64) {
                self.body_lease.settle(self.large_bytes);
            }
        }
        if self.body_lease.reserve(&mut self.buffer, bytes, whole).is_err() {
            return Input::Eviction;
        }
        let mut step = Vec::with_capacity(LARGE_BYTES);
        let input = read_into(&mut step, socket);
        self.buffer.extend(&step);
        self.large_bytes = self.buffer.len();
        input
    }

    /// Before taking memory that all streams' requests share, so that a full stream takes no more of it.
    async fn wait_for_room(&self, stream: &Producer) {
        self.keep_through(pin!(stream.wait_for_room(self.room_needed(stream) as u64))).await;
    }

    /// For a message whose size is not known yet.
    fn room_needed(&self, stream: &Producer) -> usize {
        self.context.max_request_bytes(Some(stream))
    }

    /// What the lease for lines must cover.
    fn line_bytes(&self, split_lines: &SplitLines) -> usize {
        split_lines.held_bytes() + if self.large_bytes == 0 { self.buffer.len() } else { 0 }
    }
}

fn read_into(bytes: &mut Vec<u8>, socket: &impl Socket) -> Input {
    match socket.try_read(bytes) {
        Ok(1..) => Input::More,
        Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => Input::More,
        Ok(0) | Err(_) => Input::End,
    }
}
