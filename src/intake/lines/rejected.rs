//! `rejected.ndjson`: lines that are no events. They cannot be refused, so they are kept aside.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use serde::Serialize;
use tokio::sync::Mutex;

use crate::json::{BadLine, Problem};
use crate::metrics::Rejection;
use crate::queue::Producer;

/// Enough of an oversize line to see what wrote it. Escaped, that still fits the smallest file.
const START_BYTES: usize = 64 << 10;
/// Any line fits this unless it is full of control characters, which take six bytes each.
const MAX_ESCAPED_BYTES: u64 = 2 << 20;
/// More than an entry's other fields take.
const FIELDS_BYTES: u64 = 512;
/// So many at once are a flood. It is slowed down, or it would take the CPU time that other streams need.
const FLOOD_INPUTS: usize = 32;
const FLOOD_PAUSE: Duration = Duration::from_millis(1);

/// Writes one connection's rejected lines.
pub struct RejectedLines<'a> {
    /// What the log calls one.
    subject: &'static str,
    stream: &'a Producer,
    /// Shared by all connections.
    turn: &'a Mutex<()>,
    count: u64,
}

#[derive(Serialize)]
struct Entry<'a> {
    time: String,
    reason: &'static str,
    message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line_base64: Option<String>,
}

impl<'a> RejectedLines<'a> {
    pub fn new(subject: &'static str, stream: &'a Producer, turn: &'a Mutex<()>) -> Self {
        Self { subject, stream, turn, count: 0 }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    pub async fn keep(&mut self, lines: Vec<BadLine>) {
        let explain = |BadLine { bytes, error }| {
            let reason = if error.problem == Problem::TooLarge { Rejection::TooLarge } else { Rejection::Invalid };
            (reason, error.to_string(), bytes.slice_ref(bytes.strip_suffix(b"\n").unwrap_or(&bytes)))
        };
        self.keep_all(lines.into_iter().map(explain).collect()).await;
    }

    pub async fn keep_evicted(&mut self, line_number: u64, start: Bytes) {
        let message = format!("line {line_number} stalled while other clients waited for listen.max_memory");
        self.keep_all(vec![(Rejection::NoRoom, message, start)]).await;
    }

    /// Each input comes with its reason and its message.
    pub async fn keep_all(&mut self, inputs: Vec<(Rejection, String, impl AsRef<[u8]>)>) {
        if inputs.is_empty() {
            return;
        }
        let _turn = self.turn.lock().await;
        if inputs.len() >= FLOOD_INPUTS {
            tokio::time::sleep(FLOOD_PAUSE).await;
        }
        let mut entries = Vec::new();
        for (reason, message, bytes) in inputs {
            entries.push(self.reject(reason, message, bytes.as_ref()));
        }
        self.stream.keep_rejected(entries).await;
    }

    /// Counts and logs the line, and returns its entry for the file.
    fn reject(&mut self, reason: Rejection, mut message: String, line: &[u8]) -> String {
        self.count += 1;
        self.stream.metrics().reject(reason, 1);
        if self.stream.log_limit().allows("rejected line") {
            let (subject, path) = (self.subject, self.stream.rejected_path());
            tracing::warn!(stream = self.stream.name(), "{subject} was rejected, and saved in {path:?}: {message}");
        }
        let start = &line[..line.len().min(START_BYTES)];
        let mut kept = line;
        if matches!(reason, Rejection::TooLarge) {
            kept = start;
        } else if line.len() > START_BYTES && !self.fits_the_file(line) {
            kept = start;
            message += " (only the start of the line was saved)";
        }
        let text = match std::str::from_utf8(kept) {
            Ok(text) => Some(text),
            // The cut fell inside a character.
            Err(error) if error.error_len().is_none() && kept.len() < line.len() => {
                std::str::from_utf8(&kept[..error.valid_up_to()]).ok()
            }
            Err(_) => None,
        };
        let entry = Entry {
            time: humantime::format_rfc3339_millis(SystemTime::now()).to_string(),
            reason: reason.label(),
            message,
            line: text,
            line_base64: text.is_none().then(|| base64_simd::STANDARD.encode_to_string(kept)),
        };
        serde_json::to_string(&entry).unwrap_or_default() + "\n"
    }

    fn fits_the_file(&self, line: &[u8]) -> bool {
        let escaped_len = |byte: &u8| match byte {
            b'"' | b'\\' | b'\t' | b'\r' => 2,
            ..b' ' => 6,
            _ => 1,
        };
        let entry_bytes = match std::str::from_utf8(line) {
            Ok(_) => line.iter().map(escaped_len).sum(),
            Err(_) => base64_simd::STANDARD.encoded_length(line.len()) as u64,
        };
        entry_bytes + FIELDS_BYTES <= self.stream.rejected_file_bytes().min(MAX_ESCAPED_BYTES)
    }
}
