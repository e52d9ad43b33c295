//! Standpipe's own HTTP API: posting events, and flushing.

use std::borrow::Cow;
use std::time::Duration;

use hyper::StatusCode;
use percent_encoding::percent_decode_str;

use super::encoding::Encoding;
use super::exchange::{Exchange, find_stream};
use super::head::{CONTENT_LENGTH, Head, TRANSFER_ENCODING};
use super::headers::Headers;
use super::query::Query;
use super::refusal::{Refusal, quoted};
use super::reply::Answer;
use super::{events, key};
use crate::config::Ack;
use crate::event::{KeyId, KeyRule};
use crate::http;
use crate::intake::context::Context;
use crate::intake::submission::{self, DELIVERY_TIMEOUT, Failure};
use crate::queue::Producer;

/// The stream that the path names, or none for a flush.
pub fn stream_of(context: &Context, path: &str, default_stream: &str) -> Result<Option<Producer>, Refusal> {
    let path: Cow<'_, str> = percent_decode_str(path).decode_utf8_lossy();
    let name = match path.strip_suffix('/').unwrap_or(&path) {
        "" | "/v1/events" => return find_stream(&*context.streams, default_stream).map(Some),
        "/v1/flush" => return Ok(None),
        path => path.strip_prefix("/v1/streams/").and_then(|rest| rest.strip_suffix("/events")),
    };
    let Some(name) = name else {
        let advice = "post to /v1/events, /v1/streams/NAME/events or /v1/flush; metrics and health are on listen.admin";
        let message = format!("there is no path {}; {advice}", quoted(&path));
        return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message));
    };
    find_stream(&*context.streams, name).map(Some)
}

fn query_of(head: &Head<'_>) -> Result<Query, Refusal> {
    head.require_post()?;
    Query::parse(head.target.query().unwrap_or_default())
}

/// What the head of a request with events says.
pub struct Post {
    encoding: Encoding,
    key: Option<(KeyId, KeyRule)>,
    ack: Ack,
    timeout: Duration,
    is_form: bool,
}

impl Post {
    pub fn new(head: &Head<'_>, default_ack: Ack) -> Result<Self, Refusal> {
        let query = query_of(head)?;
        // HTTP takes such a body for empty, so its events would get a 200 and be dropped.
        if !head.headers.contains(CONTENT_LENGTH) && !head.headers.contains(TRANSFER_ENCODING) {
            let message = "the request needs Content-Length, or Transfer-Encoding: chunked";
            return Err(Refusal::new(StatusCode::LENGTH_REQUIRED, "length_required", message));
        }
        Ok(Self {
            encoding: Encoding::of(head.headers)?,
            key: key::of_request(head.headers)?,
            ack: query.ack.unwrap_or(default_ack),
            timeout: query.timeout.unwrap_or(DELIVERY_TIMEOUT),
            is_form: is_form(head.headers),
        })
    }

    pub async fn answer(&self, exchange: &mut Exchange<'_>, stream: &Producer) -> Result<Answer, Refusal> {
        let context = exchange.context();
        let limit = context.max_request_bytes(Some(stream));
        let text = exchange.read_body(self.encoding, limit, Some(stream), self.key).await?;
        let text_bytes = text.len();
        let was_inflated = matches!(self.encoding, Encoding::Compressed(_));
        let batch = events::split(text, was_inflated, limit, &context.worker).await.map_err(|mut refusal| {
            if self.is_form && refusal.code == "invalid_json" {
                refusal.message += "; a form is not decoded, so the body must be the JSON itself";
            }
            refusal
        })?;
        let count = batch.count();
        exchange.submit(stream, batch.with_key(self.key), text_bytes, self.ack, self.timeout).await?;
        Ok(Answer::Accepted(count))
    }
}

/// This only explains an error: curl labels JSON as a form too.
fn is_form(headers: Headers<'_>) -> bool {
    let Some(kind) = headers.get("content-type") else { return false };
    kind.starts_with(b"multipart/") || kind.starts_with(b"application/x-www-form-urlencoded")
}

pub fn flush_timeout(head: &Head<'_>) -> Result<Duration, Refusal> {
    Ok(query_of(head)?.timeout.unwrap_or(DELIVERY_TIMEOUT))
}

pub async fn flush(exchange: &Exchange<'_>, timeout: Duration) -> Result<Answer, Refusal> {
    let context = exchange.context();
    let streams = context.streams.producers();
    let give_up = Box::pin(exchange.waited_enough_for_delivery(&streams));
    let failures = submission::flush(&streams, timeout, context.wait_mode, give_up).await;
    // A loss or a failed sync decides the status: waiting longer would not cure it.
    let worst = failures.iter().find(|failure| !matches!(failure, Failure::NotDelivered { .. }));
    let Some(worst) = worst.or(failures.first()) else {
        return Ok(http::response(StatusCode::OK, http::JSON, r#"{"flushed":true}"#).into());
    };
    let mut refusal = Refusal::of_failure(worst, 0);
    refusal.message = failures.iter().map(Failure::to_string).collect::<Vec<_>>().join(". Also, ");
    Err(refusal)
}
