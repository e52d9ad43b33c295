//! One HTTP connection: its requests in turn, its time limits, and its orderly end.
//!
//! Hyper's server is not used here, because it keeps 16 KiB or more of buffers for each connection, even one that only
//! waits. A thousand clients would take more than all of `listen.max_memory`.

use std::pin::{Pin, pin};
use std::time::Duration;

use bytes::Bytes;
use hyper::StatusCode;
use tokio::time::{Instant, Sleep, sleep, timeout};

use super::body::Body;
use super::closing::Closing;
use super::framing::Framing;
use super::head::{self, Head, MAX_HEAD_BYTES};
use super::refusal::Refusal;
use super::reply::Reply;
use super::request::Request;
use super::wire::Wire;
use crate::intake::context::{Context, Endpoint};
use crate::intake::listen::{Slot, TIME_TO_SPEAK};
use crate::intake::socket::Socket;
use crate::runtime::until;

const HEAD_TIMEOUT: Duration = Duration::from_secs(10);
/// Clients write a head all at once, so one that pauses this long is the first to give way.
const MAX_PAUSE_IN_HEAD: Duration = Duration::from_millis(50);
/// Among many connections, no more than about this much of an unfinished head is held.
const LONG_HEAD_BYTES: usize = 1 << 10;
/// Longer than the usual clients keep a connection (Java 17: 20 minutes), so that they close first.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3600);
/// A client that takes no answer for this long gets no more of them.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a connection that must close waits for its client: for a head, to take an answer, or to end a refused body.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

/// `first_bytes` were read from the socket already.
pub async fn serve(context: &Context, endpoint: &Endpoint, socket: impl Socket, first_bytes: Bytes, slot: &Slot) {
    let connection = Connection { context, endpoint, closing: Closing::new(slot) };
    tokio::select! {
        biased;
        () = connection.closing.watch(&endpoint.stop) => {}
        () = connection.serve_requests(Wire::new(socket, first_bytes)) => {}
    }
}

/// Answers a client that does not speak HTTP/1.
pub async fn refuse_connection(context: &Context, socket: impl Socket, slot: &Slot, refusal: Refusal) {
    // Only briefly: a client that reads no answers learns of the refusal when its writes fail.
    let refuse = timeout(TIME_TO_SPEAK, refuse(context, Wire::new(socket, Bytes::new()), refusal));
    until(slot.asked_while_held_up(), refuse).await;
}

/// Answers something that is no request.
async fn refuse(context: &Context, mut wire: Wire, refusal: Refusal) {
    refusal.report(context, None, refusal.status);
    wire.write(&Reply::default().encode(refusal.response().into())).await;
    wait_for_close(wire).await;
}

/// Ends a connection after its last answer. Some clients read no answer until they have written all that they have.
async fn finish(mut body: Body, lacks_length: bool) {
    let is_malformed = body.discard().await.is_err();
    let has_pipelined = body.has_ended() && !body.wire().unread().is_empty();
    if is_malformed || lacks_length || has_pipelined {
        wait_for_close(body.into_wire()).await;
    } else {
        body.wire().end_output().await;
    }
}

/// Closing a socket with input unread resets it, and a client that is still writing would never see its answer.
async fn wait_for_close(mut wire: Wire) {
    wire.end_output().await;
    let _ = Body::without_end(wire).discard().await;
}

/// What a request's head has said.
struct HeadSummary {
    request: Request,
    reply: Reply,
    framing: Framing,
    expects_continue: bool,
}

/// What a connection's requests share.
struct Connection<'a> {
    context: &'a Context,
    endpoint: &'a Endpoint,
    closing: Closing<'a>,
}

impl Connection<'_> {
    async fn serve_requests(&self, mut wire: Wire) {
        // One timer for the connection's life, as moving it costs less than making one.
        let mut idle = pin!(sleep(IDLE_TIMEOUT));
        while self.wait_for_request(&mut wire, idle.as_mut()).await {
            // Boxed, so that an idle connection is small.
            match Box::pin(self.serve_request(wire)).await {
                Some(kept) => wire = kept,
                None => return,
            }
            idle.as_mut().reset(Instant::now() + IDLE_TIMEOUT);
        }
    }

    /// False if none will come.
    async fn wait_for_request(&self, wire: &mut Wire, mut idle: Pin<&mut Sleep>) -> bool {
        // Some clients end a body with a spare line break, which begins no request.
        while wire.unread().trim_ascii_start().is_empty() {
            wire.skip(wire.unread().len());
            let has_read = tokio::select! {
                biased;
                read = wire.read_more() => read.is_ok(),
                () = &mut idle => false,
                () = self.closing.begun() => false,
            };
            if !has_read {
                return false;
            }
        }
        true
    }

    /// Returns the wire if another request may follow.
    async fn serve_request(&self, mut wire: Wire) -> Option<Wire> {
        let HeadSummary { request, mut reply, framing, expects_continue } = match self.read_head(&mut wire).await {
            Ok(summary) => summary?,
            Err(refusal) => {
                self.end_refused(refuse(self.context, wire, refusal)).await;
                return None;
            }
        };
        let mut body = Body::new(wire, framing, expects_continue);
        let answer = request.answer(self.context, &self.closing, &mut body).await;
        let has_timed_out = answer.status() == StatusCode::REQUEST_TIMEOUT;
        // What follows such a head is its body, and no request.
        let lacks_length = answer.status() == StatusCode::LENGTH_REQUIRED;
        if !body.has_ended() || lacks_length || self.closing.has_begun() {
            reply.keeps_alive = false;
        }
        let bytes = reply.encode(answer);
        if self.wait_for_client(ANSWER_TIMEOUT, body.wire().write(&bytes)).await.is_none() {
            if self.closing.has_begun() {
                return None;
            }
            self.stop_answering(body.wire()).await;
        }
        drop(bytes);
        if reply.keeps_alive {
            return Some(body.into_wire());
        }
        if has_timed_out {
            return None;
        }
        if body.has_ended() {
            self.wait_for_client(DISCARD_TIMEOUT, Box::pin(finish(body, lacks_length))).await;
        } else {
            self.end_refused(finish(body, lacks_length)).await;
        }
        None
    }

    /// A new client cuts this short. The refused one may then miss its answer, but still sees that it has failed.
    async fn end_refused(&self, end: impl Future<Output = ()>) {
        if !self.closing.crowded_out().is_cancelled() {
            Box::pin(self.wait_for_client(DISCARD_TIMEOUT, until(self.closing.crowded_out_while_held_up(), end))).await;
        }
    }

    /// For a client that never reads. Waiting for it would block its writes for good.
    async fn stop_answering(&self, wire: &mut Wire) {
        if self.context.log_limit.allows("unread answers") {
            tracing::warn!("an HTTP client does not read its responses; its requests are now processed without any");
        }
        wire.end_output().await;
    }

    /// None if the connection ends first.
    async fn read_head(&self, wire: &mut Wire) -> Result<Option<HeadSummary>, Refusal> {
        let read = async {
            loop {
                if let Some((len, summary)) = Head::parse(wire.unread(), |head| (head.len, self.summarise(head)))? {
                    wire.skip(len);
                    return Ok(Some(summary));
                }
                if !Box::pin(self.read_more_of_head(wire)).await {
                    return Ok(None);
                }
            }
        };
        match self.wait_for_client(HEAD_TIMEOUT, read).await {
            Some(result) => result,
            None if self.closing.has_begun() => Ok(None),
            None => Err(Refusal::timeout("the request's headers", HEAD_TIMEOUT)),
        }
    }

    fn summarise(&self, head: &Head<'_>) -> HeadSummary {
        HeadSummary {
            request: Request::new(self.context, self.endpoint, head),
            reply: Reply::to(head),
            framing: head.framing,
            expects_continue: head.expects_continue(),
        }
    }

    /// False if the connection ends first.
    async fn read_more_of_head(&self, wire: &mut Wire) -> bool {
        let crowded_out = async {
            sleep(MAX_PAUSE_IN_HEAD).await;
            self.closing.crowded_out_while_held_up().await;
        };
        let read = async {
            // In a crowd, the rest of a long head is left with the kernel until all of it has come.
            let mut pause = Duration::from_millis(1);
            while wire.unread().len() >= LONG_HEAD_BYTES
                && self.closing.slot().is_one_of_many()
                && !head::may_end_within(&wire.peek(MAX_HEAD_BYTES))
            {
                sleep(pause).await;
                pause = CLOSE_TIMEOUT.min(2 * pause);
            }
            wire.read_more().await
        };
        matches!(until(crowded_out, pin!(read)).await, Some(Ok(())))
    }

    /// None after `limit`, or sooner if the connection must close. Work that need not wait sets no timer.
    async fn wait_for_client<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        let must_close = async {
            self.closing.begun().await;
            sleep(CLOSE_TIMEOUT).await;
        };
        tokio::select! {
            biased;
            result = work => Some(result),
            _ = async { timeout(limit, must_close).await } => None,
        }
    }
}
