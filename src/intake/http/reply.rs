//! An answer's bytes.

use std::cell::RefCell;
use std::time::{Duration, UNIX_EPOCH};

use hyper::StatusCode;

use super::head::Head;
use crate::http::{JSON, Response};
use crate::runtime::time::unix_ms;

/// Enough for the status line and the headers of any usual answer.
const HEAD_BYTES: usize = 256;

/// What a request is told.
pub enum Answer {
    /// This many events. Nearly all answers are of this kind, so it is written without a [`Response`].
    Accepted(u32),
    Other(Box<Response>),
}

impl Answer {
    pub fn status(&self) -> StatusCode {
        match self {
            Self::Accepted(_) => StatusCode::OK,
            Self::Other(response) => response.status(),
        }
    }
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self::Other(Box::new(response))
    }
}

/// How a request wants its answer written. The default is for something that is no request.
#[derive(Default)]
pub struct Reply {
    is_http_10: bool,
    omits_body: bool,
    pub keeps_alive: bool,
}

impl Reply {
    pub fn to(head: &Head<'_>) -> Self {
        Self { is_http_10: head.is_http_10, omits_body: head.method == "HEAD", keeps_alive: head.keeps_alive() }
    }

    pub fn encode(&self, answer: Answer) -> Vec<u8> {
        match answer {
            Answer::Accepted(count) => {
                let body = [r#"{"accepted":"#, itoa::Buffer::new().format(count), "}"].concat();
                self.encode_parts(StatusCode::OK, [("content-type", JSON.as_bytes())], body.as_bytes())
            }
            Answer::Other(response) => {
                let (head, body) = response.into_parts();
                let headers = head.headers.iter().map(|(name, value)| (name.as_str(), value.as_bytes()));
                self.encode_parts(head.status, headers, &body.into_inner().unwrap_or_default())
            }
        }
    }

    fn encode_parts<'a>(
        &self,
        status: StatusCode,
        headers: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        body: &[u8],
    ) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(HEAD_BYTES + body.len());
        let version = if self.is_http_10 { "HTTP/1.0 " } else { "HTTP/1.1 " };
        for part in [version, status.as_str(), " ", status.canonical_reason().unwrap_or_default(), "\r\n"] {
            bytes.extend_from_slice(part.as_bytes());
        }
        for (name, value) in headers {
            write_header(&mut bytes, name, value);
        }
        if !self.keeps_alive {
            write_header(&mut bytes, "connection", b"close");
        } else if self.is_http_10 {
            write_header(&mut bytes, "connection", b"keep-alive");
        }
        write_header(&mut bytes, "content-length", itoa::Buffer::new().format(body.len()).as_bytes());
        write_date(&mut bytes);
        bytes.extend_from_slice(b"\r\n");
        if !self.omits_body {
            bytes.extend_from_slice(body);
        }
        bytes
    }
}

fn write_header(bytes: &mut Vec<u8>, name: &str, value: &[u8]) {
    for part in [name.as_bytes(), b": ", value, b"\r\n"] {
        bytes.extend_from_slice(part);
    }
}

/// It is formatted once a second.
fn write_date(bytes: &mut Vec<u8>) {
    thread_local!(static LATEST: RefCell<(Option<u64>, String)> = RefCell::default());
    let now = unix_ms() / 1000;
    LATEST.with_borrow_mut(|(second, date)| {
        if second.replace(now) != Some(now) {
            *date = httpdate::fmt_http_date(UNIX_EPOCH + Duration::from_secs(now));
        }
        write_header(bytes, "date", date.as_bytes());
    });
}
