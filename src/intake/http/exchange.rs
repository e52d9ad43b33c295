//! The steps that both HTTP APIs take with a request: reading its body, storing its events, and waiting.

use std::slice;
use std::time::{Duration, Instant};

use hyper::StatusCode;
use tokio::time::{sleep, timeout};

use super::body::Body;
use super::closing::Closing;
use super::encoding::Encoding;
use super::refusal::Refusal;
use crate::config::Ack;
use crate::event::{Batch, KeyId, KeyRule};
use crate::intake::context::Context;
use crate::intake::memory::{BodyLease, Buffer};
use crate::intake::submission::{Failure, Position, Submission};
use crate::queue::{Directory, Producer};
use crate::runtime::until;

/// How long a request may wait for a sound stream's delivery while another client waits for its connection's slot.
const WAIT_WHEN_CROWDED: Duration = Duration::from_secs(1);
/// Enough of a body to hold a stream's name, and how long to wait for it. Some clients write the head by itself.
const START_BYTES: usize = 128;
const START_WAIT: Duration = Duration::from_millis(50);
/// Adding fields to more than this is a long job.
const QUICK_FIELDS_BYTES: usize = 1 << 20;

/// A request that is being answered.
pub struct Exchange<'a> {
    context: &'a Context,
    closing: &'a Closing<'a>,
    body: &'a mut Body,
    lease: BodyLease<'a>,
    /// What is left of `listen.full_wait`.
    full_wait: Duration,
}

pub fn find_stream(streams: &dyn Directory, name: &str) -> Result<Producer, Refusal> {
    match streams.find(name) {
        Ok(Some(stream)) => Ok(stream),
        Ok(None) => Err(Refusal::unknown_stream(name)),
        Err(error) => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "write_failed", error.to_string())),
    }
}

impl<'a> Exchange<'a> {
    pub fn new(context: &'a Context, closing: &'a Closing<'a>, body: &'a mut Body) -> Self {
        // A request that waits for memory gives its slot to a new client, whose request may need none.
        let lease = context.memory.body_lease().giving_up_at(closing.crowded_out());
        let lease = lease.in_crowd(closing.slot().is_one_of_many());
        Self { context, closing, body, lease, full_wait: context.full_wait }
    }

    pub fn context(&self) -> &'a Context {
        self.context
    }

    /// The first bytes of the body, unless they are slow to come.
    pub async fn start_of_body(&mut self) -> &[u8] {
        if self.body.wire().unread().len() < START_BYTES && self.body.is_on_its_way() {
            let _ = timeout(START_WAIT, self.body.wire().read_more()).await;
        }
        self.body.wire().unread()
    }

    /// The whole body, inflated. `stream` is the one that it is for, if that is known.
    pub async fn read_body(
        &mut self,
        encoding: Encoding,
        limit: usize,
        stream: Option<&Producer>,
        key: Option<(KeyId, KeyRule)>,
    ) -> Result<Buffer, Refusal> {
        let sent = if let Some(stream) = stream
            && let Some(bytes) = self.room_to_wait_for(stream, encoding, limit)
            && !key.is_some_and(|(id, _)| stream.knows_key(id))
        {
            Box::pin(self.read_for_full_stream(stream, bytes, limit)).await?
        } else {
            self.body.read(limit, &mut self.lease, self.closing.crowded_out()).await?
        };
        match encoding {
            Encoding::Compressed(compression) if sent.len() > 0 => {
                Box::pin(compression.inflate(sent, limit, &mut self.lease, &self.context.worker)).await
            }
            _ => Ok(sent),
        }
    }

    /// None unless the stream is full and the body is going to take memory.
    fn room_to_wait_for(&self, stream: &Producer, encoding: Encoding, limit: usize) -> Option<u64> {
        let bytes = match (encoding, self.body.declared_bytes()) {
            (_, Some(bytes)) if bytes > limit as u64 => return None,
            (Encoding::Identity, _) if self.body.has_arrived() => return None,
            // An SDK's call may be larger than what is stored of it.
            (Encoding::Identity, Some(bytes)) => bytes.min(self.context.max_request_bytes(Some(stream)) as u64),
            // Its size is not known yet, but is likely to be that of the others.
            _ => stream.unfitting_bytes(),
        };
        (!stream.has_room(bytes)).then_some(bytes)
    }

    /// The body may be invalid, or fit after all. So it is read, unless others need the memory.
    async fn read_for_full_stream(&mut self, stream: &Producer, bytes: u64, limit: usize) -> Result<Buffer, Refusal> {
        let spool_full = || Refusal::of_failure(&Failure::spool_full(stream), 1);
        if self.context.memory.is_busy() {
            let started = Instant::now();
            until(self.waited_enough_for_room(), stream.wait_for_room(bytes)).await.ok_or_else(spool_full)?;
            self.full_wait = self.full_wait.saturating_sub(started.elapsed());
            return self.body.read(limit, &mut self.lease, self.closing.crowded_out()).await;
        }
        self.body.allow_no_pause();
        let read = self.body.read(limit, &mut self.lease, self.closing.crowded_out());
        until(self.closing.crowded_out_while_held_up(), read).await.ok_or_else(spool_full)?
    }

    /// A buffer that will replace the body under its lease. Only one request at a time holds both.
    pub fn buffer_for_decoding(&self, body: &Buffer) -> Result<Buffer, Refusal> {
        let mut buffer = Buffer::new();
        self.lease.reserve(&mut buffer, body.len(), body.len())?;
        Ok(buffer)
    }

    /// Stores the batch, and returns when `ack` is met. It was made from `body_bytes`, which it may still hold.
    pub async fn submit(
        &mut self,
        stream: &Producer,
        mut batch: Batch,
        body_bytes: usize,
        ack: Ack,
        timeout: Duration,
    ) -> Result<(), Refusal> {
        let (count, limit) = (batch.count(), self.context.max_request_bytes(Some(stream)));
        let growth = self.context.fields.growth(&batch);
        if batch.payload().len().saturating_add(growth) > limit {
            return Err(Refusal::request_too_large("as stored", limit));
        }
        let held_bytes = batch.payload().len().max(body_bytes);
        self.lease.settle(held_bytes);
        if growth > 0 {
            let grown_bytes = batch.payload().len() + growth;
            self.lease.cover(held_bytes + grown_bytes, held_bytes + grown_bytes).await?;
            let (fields, producer) = (self.context.fields.clone(), stream.clone());
            let add_fields = move || fields.add_to(batch, &producer);
            batch = self.context.worker.run(grown_bytes > QUICK_FIELDS_BYTES, add_fields).await;
            self.lease.settle(grown_bytes);
        }
        let mut submission = Submission::new(stream, ack, self.context.wait_mode);
        let give_up = async { Box::pin(self.waited_enough_for_room()).await };
        let stored = submission.store(batch, Position::Last, give_up).await;
        self.lease.settle(0);
        stored.map_err(|failure| Refusal::of_failure(&failure, count))?;
        let give_up = async { Box::pin(self.waited_enough_for_delivery(slice::from_ref(stream))).await };
        submission.acknowledge(timeout, give_up).await.map_err(|failure| Refusal::of_failure(&failure, count))
    }

    /// A request that waits for a full spool keeps nothing from other streams' requests.
    async fn waited_enough_for_room(&self) {
        tokio::select! {
            () = sleep(self.full_wait) => {}
            () = self.lease.asked_to_give_way() => {}
            () = self.closing.crowded_out_while_held_up() => {}
            () = self.context.deadline.half_gone() => {}
        }
    }

    /// Ends a long wait before the client's time is up, or for the sake of a new client. One that has gone cannot be
    /// told from one that has half-closed, so this is also how abandoned waits free their slots.
    pub async fn waited_enough_for_delivery(&self, streams: &[Producer]) {
        let crowded_out = async {
            if !streams.iter().any(Producer::is_full_or_failing) {
                sleep(WAIT_WHEN_CROWDED).await;
            }
            self.closing.crowded_out_while_held_up().await;
        };
        tokio::select! {
            () = crowded_out => {}
            () = self.context.deadline.half_gone() => {}
        }
    }
}
