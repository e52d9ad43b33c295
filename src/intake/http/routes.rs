//! Standpipe's own HTTP API: posting events, and flushing.

use std::borrow::Cow;
use std::time::Duration;

use hyper::header::{CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING};
use hyper::http::request::Parts;
use hyper::{HeaderMap, Method, StatusCode};
use percent_encoding::percent_decode_str;

use super::encoding::Encoding;
use super::exchange::Exchange;
use super::query::Query;
use super::refusal::{Refusal, quoted};
use super::{events, key};
use crate::http::{self, Response};
use crate::intake::submission::{self, DELIVERY_TIMEOUT, Failure};
use crate::queue::Producer;

pub async fn answer(exchange: &mut Exchange<'_>, head: Parts) -> Result<Response, Refusal> {
    exchange.check_access(&head.headers)?;
    let stream = route(exchange, head.uri.path())?;
    if head.method != Method::POST {
        return Err(Refusal::not_post(&head.method));
    }
    let query = Query::parse(head.uri.query().unwrap_or_default())?;
    match stream {
        Some(stream) => post_events(exchange, head, &stream, query).await,
        None => Box::pin(flush(exchange, head, query.timeout.unwrap_or(DELIVERY_TIMEOUT))).await,
    }
}

/// The stream that the path names, or none for a flush.
fn route(exchange: &mut Exchange<'_>, path: &str) -> Result<Option<Producer>, Refusal> {
    let path: Cow<'_, str> = percent_decode_str(path).decode_utf8_lossy();
    let name = match path.strip_suffix('/').unwrap_or(&path) {
        "" | "/v1/events" => return exchange.choose_default_stream().map(Some),
        "/v1/flush" => return Ok(None),
        path => path.strip_prefix("/v1/streams/").and_then(|rest| rest.strip_suffix("/events")),
    };
    let Some(name) = name else {
        let advice = "post to /v1/events, /v1/streams/NAME/events or /v1/flush; metrics and health are on listen.admin";
        let message = format!("there is no path {}; {advice}", quoted(&path));
        return Err(Refusal::new(StatusCode::NOT_FOUND, "not_found", message));
    };
    exchange.choose_stream(name).map(Some)
}

async fn post_events(
    exchange: &mut Exchange<'_>,
    head: Parts,
    stream: &Producer,
    query: Query,
) -> Result<Response, Refusal> {
    // HTTP takes such a body for empty, so its events would get a 200 and be dropped.
    if !head.headers.contains_key(CONTENT_LENGTH) && !head.headers.contains_key(TRANSFER_ENCODING) {
        let message = "the request needs Content-Length, or Transfer-Encoding: chunked";
        return Err(Refusal::new(StatusCode::LENGTH_REQUIRED, "length_required", message));
    }
    let encoding = Encoding::of(&head.headers)?;
    let key = key::of_request(&head.headers)?;
    let is_form = is_form(&head.headers);
    drop(head);

    let context = exchange.context();
    let text = exchange.read_body(encoding).await?;
    let (text_bytes, limit) = (text.len(), context.max_request_bytes(Some(stream)));
    let was_inflated = matches!(encoding, Encoding::Compressed(_));
    let batch = events::split(text, was_inflated, limit, &context.worker).await.map_err(|mut refusal| {
        if is_form && refusal.code == "invalid_json" {
            refusal.message += "; a form is not decoded, so the body must be the JSON itself";
        }
        refusal
    })?;
    let count = batch.count();
    let (ack, timeout) = (query.ack.unwrap_or(context.default_ack), query.timeout.unwrap_or(DELIVERY_TIMEOUT));
    exchange.submit(stream, batch.with_key(key), text_bytes, ack, timeout).await?;
    Ok(http::response(StatusCode::OK, http::JSON, format!("{{\"accepted\":{count}}}")))
}

/// This only explains an error: curl labels JSON as a form too.
fn is_form(headers: &HeaderMap) -> bool {
    let Some(kind) = headers.get(CONTENT_TYPE) else { return false };
    kind.as_bytes().starts_with(b"multipart/") || kind.as_bytes().starts_with(b"application/x-www-form-urlencoded")
}

async fn flush(exchange: &Exchange<'_>, head: Parts, timeout: Duration) -> Result<Response, Refusal> {
    drop(head);
    let context = exchange.context();
    let streams = context.streams.producers();
    let give_up = exchange.waited_enough_for_delivery(&streams);
    let failures = submission::flush(&streams, timeout, context.wait_mode, give_up).await;
    // A loss or a failed sync decides the status: waiting longer would not cure it.
    let worst = failures.iter().find(|failure| !matches!(failure, Failure::NotDelivered { .. }));
    let Some(worst) = worst.or(failures.first()) else {
        return Ok(http::response(StatusCode::OK, http::JSON, r#"{"flushed":true}"#));
    };
    let mut refusal = Refusal::of_failure(worst, 0);
    refusal.message = failures.iter().map(Failure::to_string).collect::<Vec<_>>().join(". Also, ");
    Err(refusal)
}
