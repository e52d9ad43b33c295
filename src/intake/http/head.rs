//! A request's head, and what it says of the body and the connection, by RFC 9112.

use std::fmt::Display;
use std::mem::MaybeUninit;

use bytes::Bytes;
use httparse::Status;
use hyper::{StatusCode, Uri};
use memchr::memmem;

use super::framing::Framing;
use super::headers::Headers;
use super::refusal::Refusal;

pub const MAX_HEAD_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 100;
pub const CONTENT_LENGTH: &str = "content-length";
pub const TRANSFER_ENCODING: &str = "transfer-encoding";

/// A whole and valid head.
pub struct Head<'a> {
    /// Its length in bytes.
    pub len: usize,
    pub method: &'a str,
    pub target: Uri,
    pub is_http_10: bool,
    pub headers: Headers<'a>,
    pub framing: Framing,
}

impl Head<'_> {
    /// Shows `read` the head at the start of `input`. None if more bytes are needed.
    pub fn parse<T>(input: &Bytes, read: impl FnOnce(&Head<'_>) -> T) -> Result<Option<T>, Refusal> {
        let mut headers = [MaybeUninit::uninit(); MAX_HEADERS];
        let mut parsed = httparse::Request::new(&mut []);
        let allowed = &input[..input.len().min(MAX_HEAD_BYTES)];
        let len = match parsed.parse_with_uninit_headers(allowed, &mut headers) {
            Ok(Status::Complete(len)) => len,
            Ok(Status::Partial) if allowed.len() < MAX_HEAD_BYTES => return Ok(None),
            Ok(Status::Partial) | Err(httparse::Error::TooManyHeaders) => return Err(too_large()),
            Err(cause) => return Err(invalid(cause)),
        };
        let (headers, is_http_10) = (Headers(parsed.headers), parsed.version == Some(0));
        let target = input.slice_ref(parsed.path.unwrap_or_default().as_bytes());
        Ok(Some(read(&Head {
            len,
            method: parsed.method.unwrap_or_default(),
            target: Uri::from_maybe_shared(target).map_err(invalid)?,
            is_http_10,
            headers,
            framing: framing_of(headers, is_http_10)?,
        })))
    }

    pub fn require_post(&self) -> Result<(), Refusal> {
        if self.method == "POST" { Ok(()) } else { Err(Refusal::not_post(self.method)) }
    }

    /// Whether the client waits for `100 Continue` before it sends the body.
    pub fn expects_continue(&self) -> bool {
        !self.is_http_10 && self.headers.lists("expect", "100-continue")
    }

    /// Whether another request may follow this one.
    pub fn keeps_alive(&self) -> bool {
        // With both, a proxy may think that the request ends elsewhere.
        let is_ambiguous = self.headers.contains(TRANSFER_ENCODING) && self.headers.contains(CONTENT_LENGTH);
        if is_ambiguous || self.headers.lists("connection", "close") {
            return false;
        }
        !self.is_http_10 || self.headers.lists("connection", "keep-alive")
    }
}

/// Whether parsing `input` would come to a result, as it has an empty line or reaches the limit.
pub fn may_end_within(input: &[u8]) -> bool {
    let text = input.trim_ascii_start();
    input.len() >= MAX_HEAD_BYTES || ["\n\r\n", "\n\n"].iter().any(|end| memmem::find(text, end.as_bytes()).is_some())
}

fn framing_of(headers: Headers<'_>, is_http_10: bool) -> Result<Framing, Refusal> {
    if let Some(last_coding) = headers.items(TRANSFER_ENCODING).last() {
        if is_http_10 {
            return Err(invalid("HTTP/1.0 has no Transfer-Encoding"));
        }
        if !last_coding.eq_ignore_ascii_case(b"chunked") {
            return Err(invalid("Transfer-Encoding must end with chunked"));
        }
        return Ok(Framing::ChunkSize);
    }
    let mut length = None;
    for value in headers.get_all(CONTENT_LENGTH) {
        // `parse` alone would take a sign.
        let digits = str::from_utf8(value).ok().filter(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        let Some(number) = digits.and_then(|digits| digits.parse().ok()) else {
            return Err(invalid("Content-Length is not a number of bytes"));
        };
        if length.is_some_and(|earlier| earlier != number) {
            return Err(invalid("it has two different Content-Lengths"));
        }
        length = Some(number);
    }
    Ok(Framing::Length(length.unwrap_or(0)))
}

fn too_large() -> Refusal {
    let message = format!("the request's headers are larger than {MAX_HEAD_BYTES} bytes, or too many");
    Refusal::new(StatusCode::REQUEST_HEADER_FIELDS_TOO_LARGE, "head_too_large", message)
}

fn invalid(cause: impl Display) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "invalid_head", format!("the request line or a header is not valid: {cause}"))
}
