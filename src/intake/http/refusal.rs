//! Every answer other than 200.

use std::time::Duration;

use hyper::StatusCode;
use hyper::header::{ALLOW, HeaderValue, RETRY_AFTER, WWW_AUTHENTICATE};

use crate::http::{self, Response};
use crate::intake::context::Context;
use crate::intake::memory::NoMemory;
use crate::intake::submission::Failure;
use crate::json::{self, Problem};
use crate::metrics::Rejection;
use crate::queue::Producer;

const MAX_QUOTED_CHARS: usize = 80;

/// Why a request is refused. The message is logged too, so it never holds event data or a secret.
#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
    /// How many events count as rejected, and why. Where they cannot be counted, the request counts as one.
    rejected: Option<(Rejection, u32)>,
}

impl Refusal {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into(), rejected: None }
    }

    fn rejecting(self, reason: Rejection, count: u32) -> Self {
        Self { rejected: Some((reason, count)), ..self }
    }

    pub fn invalid(code: &'static str, message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code, message).rejecting(Rejection::Invalid, 1)
    }

    pub fn too_large(code: &'static str, message: String) -> Self {
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, code, message).rejecting(Rejection::TooLarge, 1)
    }

    pub fn request_too_large(state: &str, limit: usize) -> Self {
        let advice = "send smaller requests, or raise the smallest of listen.max_request_size, half of \
                      listen.max_memory, and half of the stream's max_size";
        Self::too_large("request_too_large", format!("the body, {state}, is larger than {limit} bytes; {advice}"))
    }

    pub fn not_http(cause: &str) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "not_http", cause)
    }

    pub fn not_post(method: &str) -> Self {
        let message = format!("use POST, not {}", quoted(method));
        Self::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", message)
    }

    pub fn unknown_stream(name: &str) -> Self {
        let name = quoted(name);
        let message = format!("the sidecar has no stream {name}; add it to `streams` in the sidecar's settings");
        Self::new(StatusCode::NOT_FOUND, "unknown_stream", message)
    }

    pub fn timeout(what: &str, limit: Duration) -> Self {
        let message = format!("{what} did not arrive within {} s", limit.as_secs());
        Self::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
    }

    pub fn crowded_out() -> Self {
        let message = "the body stalled while other clients waited for listen.max_connections";
        Self::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message)
    }

    /// For a request with `count` events.
    pub fn of_failure(failure: &Failure, count: u32) -> Self {
        let refusal = |status| Self::new(status, failure.code(), failure.to_string());
        match failure {
            Failure::SpoolFull { .. } | Failure::DiskFull(_) => {
                refusal(StatusCode::SERVICE_UNAVAILABLE).rejecting(Rejection::NoRoom, count)
            }
            Failure::WriteFailed(_) | Failure::NotSynced { .. } | Failure::Lost { .. } => {
                refusal(StatusCode::INTERNAL_SERVER_ERROR)
            }
            Failure::KeyReused => refusal(StatusCode::UNPROCESSABLE_ENTITY).rejecting(Rejection::Invalid, count),
            Failure::NotDelivered { .. } => refusal(StatusCode::GATEWAY_TIMEOUT),
        }
    }

    /// Counts and logs it, as many clients read no answers. `status` is what the client got.
    pub fn report(&self, context: &Context, stream: Option<&Producer>, status: StatusCode) {
        context.metrics.count_request(stream.map(Producer::metrics), status);
        if let (Some(stream), Some((reason, events))) = (stream, self.rejected) {
            stream.metrics().reject(reason, events.into());
        }
        let log_limit = stream.map_or(&context.log_limit, Producer::log_limit);
        if log_limit.allows(self.code) {
            let (stream, status) = (stream.map(Producer::name), status.as_u16());
            tracing::warn!(stream, status, code = self.code, "refused a request: {}", self.message);
        }
    }

    pub fn response(&self) -> Response {
        http::error(self.status, self.code, &self.message)
    }

    /// Adds the header that goes with the status, if one does.
    pub fn add_headers(&self, mut response: Response) -> Response {
        let (name, value) = match self.status {
            StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
            StatusCode::METHOD_NOT_ALLOWED => (ALLOW, "POST"),
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}

/// A client's name or path, for a message. It is cut where it stops looking like one, as what follows may be data.
pub fn quoted(text: &str) -> String {
    let is_plain = |letter: &char| letter.is_ascii_alphanumeric() || "_.-/".contains(*letter);
    let start: String = text.chars().take_while(is_plain).take(MAX_QUOTED_CHARS).collect();
    if start.len() < text.len() { format!("\"{start}...\"") } else { format!("\"{start}\"") }
}

impl From<NoMemory> for Refusal {
    fn from(_: NoMemory) -> Self {
        let message = "other requests are using all of listen.max_memory; nothing was stored, so try again";
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "memory_full", message).rejecting(Rejection::NoRoom, 1)
    }
}

impl From<json::Error> for Refusal {
    fn from(error: json::Error) -> Self {
        match error.problem {
            Problem::TooLarge => Self::too_large("event_too_large", error.to_string()),
            _ => Self::invalid("invalid_json", error.to_string()),
        }
    }
}
