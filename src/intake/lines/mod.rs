//! Bare JSON lines. Backpressure is not reading, and the only answer comes at the end.

mod rejected;

use std::future::pending;
use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, sleep_until};

pub use self::rejected::RejectedLines;
use super::context::{Context, Endpoint};
use super::memory::{EVICT_LINE_AFTER, LineLease, READ_BYTES};
use super::socket::Socket;
use super::submission::{DELIVERY_TIMEOUT, Submission};
use crate::event::Batch;
use crate::http::error_body;
use crate::json::LineFramer;
use crate::queue::Producer;

/// How long whole events wait for their line to end. Some writers put nothing between events.
const RELEASE_AFTER: Duration = Duration::from_millis(500);

/// The listener's stream, or else the answer for its writer.
pub fn find_stream(context: &Context, endpoint: &Endpoint) -> Result<Producer, Value> {
    let name = &endpoint.route().default_stream;
    if let Ok(Some(stream)) = context.streams.find(name) {
        return Ok(stream);
    }
    if context.log_limit.allows("lines without a stream") {
        tracing::warn!(stream = name, "refused a JSON Lines connection: the stream is not running");
    }
    Err(error_body("unknown_stream", &format!("stream {name} is not running; nothing was stored")))
}

/// `first_bytes` were read from the socket already.
pub async fn serve(
    context: &Context,
    endpoint: &Endpoint,
    mut socket: impl Socket,
    stream: Result<Producer, Value>,
    first_bytes: Bytes,
) {
    let answer = match stream {
        Ok(stream) => {
            let mut session = Session::new(context, &stream);
            tokio::select! {
                biased;
                () = socket.stop_the_writer_at(&endpoint.stop) => {}
                () = session.read_all(&socket, first_bytes) => {}
            }
            session.answer().await
        }
        Err(refusal) => refusal,
    };
    // Most writers just close.
    let _ = socket.write_all(format!("{answer}\n").as_bytes()).await;
}

/// What a wait for the writer ended with.
enum Input {
    Chunk(Bytes),
    /// The current line is overdue.
    Pause,
    /// The writer has stalled, and another needs its line's memory.
    Eviction,
    End,
}

/// One connection of lines.
struct Session<'a> {
    context: &'a Context,
    stream: &'a Producer,
    submission: Submission<'a>,
    framer: LineFramer,
    lease: LineLease<'a>,
    rejected: RejectedLines<'a>,
    /// When to store the whole events of the current line, if it has not ended by then.
    release_at: Option<Instant>,
    /// How long the current line has waited for its writer while it held memory.
    waited: Duration,
}

impl<'a> Session<'a> {
    fn new(context: &'a Context, stream: &'a Producer) -> Self {
        Self {
            context,
            stream,
            submission: Submission::new(stream, context.default_ack, context.wait_mode),
            framer: LineFramer::default(),
            lease: context.memory.line_lease(),
            rejected: RejectedLines::new("a line", stream, &context.memory.rejected_lines_turn),
            release_at: None,
            waited: Duration::ZERO,
        }
    }

    async fn read_all(&mut self, socket: &impl Socket, first_bytes: Bytes) {
        let mut input = Input::Chunk(first_bytes);
        loop {
            match input {
                Input::Chunk(chunk) => self.take(chunk).await,
                Input::Pause => {
                    self.release_at = None;
                    let events = self.framer.release();
                    self.store(events).await;
                }
                Input::Eviction => {
                    let line_number = self.framer.ended_lines() + 1;
                    self.rejected.keep_evicted(line_number, self.framer.abandon()).await;
                }
                Input::End => break,
            }
            self.lease.shrink_to(self.framer.partial_bytes());
            input = self.next_input(socket).await;
        }
        let mut bad_lines = Vec::new();
        let last = self.framer.finish(&mut bad_lines);
        self.rejected.keep(bad_lines).await;
        self.store(last).await;
        self.lease.shrink_to(0);
    }

    /// Reads only once the spool and the budget have room for what may come.
    async fn next_input(&mut self, socket: &impl Socket) -> Input {
        let partial_bytes = self.framer.partial_bytes();
        let room = (partial_bytes + READ_BYTES) as u64;
        loop {
            if let Some(input) = self.wait_for_writer(socket).await {
                return input;
            }
            if !self.stream.has_room(room) {
                // An end needs no room.
                if !socket.has_more().await {
                    return Input::End;
                }
                self.stream.wait_for_room(room).await;
            }
            let read_bytes = self.lease.cover_read(partial_bytes, self.stream).await;
            if self.stream.has_room(room) {
                let mut chunk = Vec::with_capacity(read_bytes);
                match socket.try_read(&mut chunk) {
                    Ok(1..) => return Input::Chunk(chunk.into()),
                    Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
                    Ok(0) | Err(_) => return Input::End,
                }
            }
            self.lease.shrink_to(partial_bytes);
        }
    }

    /// None when a read is worth trying. Only this wait counts against a line, and none for the spool or for memory.
    async fn wait_for_writer(&mut self, socket: &impl Socket) -> Option<Input> {
        let pause = async {
            match self.release_at {
                Some(release_at) => sleep_until(release_at).await,
                None => pending().await,
            }
        };
        if self.framer.partial_bytes() < self.lease.free_bytes() {
            return tokio::select! {
                biased;
                readable = socket.readable() => readable.err().map(|_| Input::End),
                () = pause => Some(Input::Pause),
            };
        }
        let started = Instant::now();
        let eviction = async {
            sleep(EVICT_LINE_AFTER.saturating_sub(self.waited)).await;
            self.lease.asked_to_give_way().await;
        };
        let input = tokio::select! {
            biased;
            // This makes sure, so that a line never waits for memory with nothing to read.
            has_more = socket.has_more() => (!has_more).then_some(Input::End),
            () = pause => Some(Input::Pause),
            () = eviction, if self.framer.partial_bytes() > self.lease.free_bytes() => Some(Input::Eviction),
        };
        self.waited += started.elapsed();
        input
    }

    async fn take(&mut self, mut chunk: Bytes) {
        let (chunk_bytes, partial_bytes) = (chunk.len(), self.framer.partial_bytes());
        while !chunk.is_empty() {
            self.context.note_activity();
            let mut bad_lines = Vec::new();
            let batches = self.framer.feed(&mut chunk, &mut bad_lines);
            self.rejected.keep(bad_lines).await;
            self.store(batches).await;
        }
        let only_grew = self.framer.partial_bytes() == partial_bytes + chunk_bytes;
        if !only_grew {
            self.waited = Duration::ZERO;
            self.release_at = None;
        }
        if self.release_at.is_none() && self.framer.partial_bytes() > 0 {
            self.release_at = Some(Instant::now() + RELEASE_AFTER);
        }
        // A socket that is always readable would otherwise keep the thread.
        tokio::task::consume_budget().await;
    }

    async fn store(&mut self, batches: impl IntoIterator<Item = Batch>) {
        for batch in batches {
            for part in self.context.fields.parts_of(batch) {
                self.submission.store_patiently(self.context.fields.add_to(part, self.stream)).await;
            }
        }
    }

    async fn answer(&self) -> Value {
        match self.submission.acknowledge(DELIVERY_TIMEOUT, pending()).await {
            Ok(()) => json!({"accepted": self.submission.accepted(), "rejected": self.rejected.count()}),
            Err(failure) => error_body(failure.code(), &failure.to_string()),
        }
    }
}
