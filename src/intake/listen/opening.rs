//! Tells a connection's protocol from its first bytes.

use std::io::{self, ErrorKind};

use bytes::Bytes;
use tokio_util::sync::CancellationToken;

use super::slots::Slot;
use crate::intake::socket::Socket;

const READ_BYTES: usize = 512;
/// No request line is longer.
const MAX_UNDECIDED_BYTES: usize = 8 << 10;
const MAX_METHOD_BYTES: usize = 16;
const USUAL_STARTS: [&str; 7] = ["POST /", "GET /", "PUT /", "HEAD /", "DELETE /", "OPTIONS /", "PATCH /"];
const TLS_HANDSHAKE: &[u8] = &[0x16, 0x03];

/// What a connection speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Opening {
    Http,
    Http2,
    Tls,
    /// Anything else, or nothing at all.
    Lines,
}

/// Whether a connection starts as JSON text does. Nothing from a browser can: a request starts with its method, which
/// holds no bracket, and TLS, STUN and TURN start with other control characters than the record separator.
pub fn starts_like_json(first: &[u8]) -> bool {
    let has_mark = ["\u{feff}", "\u{1e}"].iter().any(|mark| first.starts_with(mark.as_bytes()));
    has_mark || matches!(first.trim_ascii_start().first(), Some(b'{' | b'['))
}

/// Reads until the protocol is known. Returns what was read, too.
pub async fn read(socket: &impl Socket, slot: &mut Slot, stop: &CancellationToken) -> (Opening, Bytes) {
    let must_end = async {
        tokio::select! {
            () = stop.cancelled() => {}
            () = slot.wait_in_silence() => {}
        }
    };
    tokio::pin!(must_end);
    let mut is_ending = false;
    let mut first = Vec::new();
    loop {
        let read = tokio::select! {
            biased;
            read = read_more(socket, &mut first) => read,
            () = &mut must_end, if !is_ending => {
                // Closing could lose lines that arrive just now. This way they are read, or their write fails.
                socket.stop_the_writer();
                is_ending = true;
                continue;
            }
        };
        if let Some(opening) = classify(&first) {
            return (opening, first.into());
        }
        if !matches!(read, Ok(1..)) || first.len() >= MAX_UNDECIDED_BYTES {
            return (Opening::Lines, first.into());
        }
    }
}

/// Takes no memory while it waits.
async fn read_more(socket: &impl Socket, first: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        socket.readable().await?;
        first.reserve(READ_BYTES);
        match socket.try_read(first) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            read => return read,
        }
    }
}

/// None if more bytes are needed. A request line is `METHOD TARGET HTTP/x.y`, and blank lines may come before it.
fn classify(first: &[u8]) -> Option<Opening> {
    if first.starts_with(TLS_HANDSHAKE) {
        return Some(Opening::Tls);
    }
    let text = first.trim_ascii_start();
    let method_bytes = text.iter().take_while(|byte| byte.is_ascii_alphabetic()).count();
    if method_bytes > MAX_METHOD_BYTES || text.get(method_bytes).is_some_and(|&byte| byte != b' ') {
        return Some(Opening::Lines);
    }
    let Some(line_end) = memchr::memchr(b'\n', text) else {
        // From here on, HTTP's limits on a head apply.
        let is_usual = USUAL_STARTS.iter().any(|start| text.starts_with(start.as_bytes()));
        return is_usual.then_some(Opening::Http);
    };
    let last_word = text[..line_end].trim_ascii_end().rsplit(|&byte| byte == b' ').next().unwrap_or_default();
    match last_word {
        b"HTTP/2.0" => Some(Opening::Http2),
        version if version.starts_with(b"HTTP/") => Some(Opening::Http),
        _ => Some(Opening::Lines),
    }
}
