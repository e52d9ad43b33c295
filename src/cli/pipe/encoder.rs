//! Makes events of any bytes: a line that is one JSON object stays as it is, and any other becomes `{"log":"..."}`.

use std::borrow::Cow;

use serde::Serialize;
use uuid::Uuid;

use crate::firehose::limits::MAX_EVENT_BYTES;
use crate::json::{self, BYTE_ORDER_MARK};

/// The largest event, between a byte order mark and a carriage return.
const MAX_LINE_BYTES: usize = MAX_EVENT_BYTES + BYTE_ORDER_MARK.len() + 1;
/// Escaping and base64 together make a text less than this many times as long.
const MAX_GROWTH: usize = 8;

/// Holds the line that has not ended yet.
#[derive(Default)]
pub struct Encoder {
    unfinished: Vec<u8>,
    /// If the line has grown too long, its start has left in parts.
    parts: Option<Parts>,
}

impl Encoder {
    /// Appends the events that these bytes complete, each with a newline.
    pub fn feed(&mut self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if self.unfinished.is_empty() {
                write_line(&bytes[start..end], out);
            } else {
                self.unfinished.extend_from_slice(&bytes[start..end]);
                self.end_line(out);
            }
            start = end + 1;
        }
        self.unfinished.extend_from_slice(&bytes[start..]);
        if self.unfinished.len() > MAX_LINE_BYTES {
            let parts = self.parts.get_or_insert_with(|| Parts::new(MAX_EVENT_BYTES));
            self.unfinished = parts.write_all_but_last(&self.unfinished, out).to_vec();
        }
    }

    /// At a newline, or at the end of the input.
    pub fn end_line(&mut self, out: &mut Vec<u8>) {
        match self.parts.take() {
            Some(parts) => parts.finish(without_carriage_return(&self.unfinished), out),
            None => write_line(&self.unfinished, out),
        }
        self.unfinished.clear();
    }
}

fn without_carriage_return(line: &[u8]) -> &[u8] {
    line.strip_suffix(b"\r").unwrap_or(line)
}

fn write_line(line: &[u8], out: &mut Vec<u8>) {
    let line = without_carriage_return(line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line));
    if line.trim_ascii().is_empty() {
        return;
    }
    let trimmed = json::trim_padding(line);
    if is_event(trimmed) {
        out.extend_from_slice(trimmed);
        out.push(b'\n');
        return;
    }
    let start = out.len();
    write_text(line, None, out);
    if out.len() - start > MAX_EVENT_BYTES + 1 {
        out.truncate(start);
        write_in_parts(line, MAX_EVENT_BYTES, out);
    }
}

fn is_event(text: &[u8]) -> bool {
    text.len() <= MAX_EVENT_BYTES && json::only_object(text).is_some()
}

/// The event for a line of text, or for a part of one.
#[derive(Serialize)]
struct Text<'a> {
    log: &'a str,
    /// The exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    log_base64: Option<String>,
    #[serde(flatten)]
    part: Option<Part<'a>>,
}

/// Named as Docker names the parts of its long lines.
#[derive(Serialize)]
struct Part<'a> {
    partial_id: &'a str,
    partial_ordinal: u64,
    partial_last: bool,
}

fn write_text(bytes: &[u8], part: Option<Part<'_>>, out: &mut Vec<u8>) {
    let log = String::from_utf8_lossy(bytes);
    let log_base64 = matches!(log, Cow::Owned(_)).then(|| base64_simd::STANDARD.encode_to_string(bytes));
    // Writing strings and numbers to memory cannot fail.
    let _ = serde_json::to_writer(&mut *out, &Text { log: &log, log_base64, part });
    out.push(b'\n');
}

/// Appends the text as several events, each smaller than `max_event_bytes`. That must be at least [`MIN_SPLIT_BYTES`].
pub fn write_in_parts(text: &[u8], max_event_bytes: usize, out: &mut Vec<u8>) {
    Parts::new(max_event_bytes).finish(text, out);
}

/// Below this, a part's own fields could make it as large as what was split.
pub const MIN_SPLIT_BYTES: usize = 2048;

/// Numbers the parts of one line.
struct Parts {
    id: String,
    written: u64,
    text_bytes: usize,
}

impl Parts {
    fn new(max_event_bytes: usize) -> Self {
        Self { id: Uuid::new_v4().to_string(), written: 0, text_bytes: max_event_bytes / MAX_GROWTH }
    }

    /// Returns the rest, which is never empty unless the text is.
    fn write_all_but_last<'a>(&mut self, mut text: &'a [u8], out: &mut Vec<u8>) -> &'a [u8] {
        while text.len() > self.text_bytes {
            let (part, rest) = text.split_at(character_start(text, self.text_bytes));
            self.write(part, false, out);
            text = rest;
        }
        text
    }

    fn finish(mut self, text: &[u8], out: &mut Vec<u8>) {
        let last = self.write_all_but_last(text, out);
        self.write(last, true, out);
    }

    fn write(&mut self, text: &[u8], is_last: bool, out: &mut Vec<u8>) {
        self.written += 1;
        let part = Part { partial_id: &self.id, partial_ordinal: self.written, partial_last: is_last };
        write_text(text, Some(part), out);
    }
}

/// Where the UTF-8 character that holds the byte at `offset` begins.
fn character_start(text: &[u8], offset: usize) -> usize {
    let is_continuation = |at: &usize| text[*at] & 0xC0 == 0x80;
    (offset.saturating_sub(3)..=offset).rev().find(|at| !is_continuation(at)).unwrap_or(offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_bytes_become_valid_events_however_they_are_read() {
        let pieces: [&[u8]; 12] =
            [b"{", b"}", b"{}", b"\"a\":1", b"\n", b"\n", b"\r", b" ", b"\xff", b"\0", BYTE_ORDER_MARK, "é".as_bytes()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let input: Vec<u8> = (0..20).flat_map(|_| pieces[random.usize(..pieces.len())]).copied().collect();
            let [whole, chunked] = [input.len(), random.usize(1..8)].map(|read_bytes| {
                let (mut encoder, mut out) = (Encoder::default(), Vec::new());
                input.chunks(read_bytes).for_each(|chunk| encoder.feed(chunk, &mut out));
                encoder.end_line(&mut out);
                out
            });
            assert_eq!(whole, chunked);
            let lines = memchr::memchr_iter(b'\n', &whole).count();
            assert_eq!(json::split(&whole.into()).unwrap().count() as usize, lines);
        }
    }

    #[test]
    fn padding_around_an_object_is_skipped_as_on_every_other_way_in() {
        let mut out = Vec::new();
        Encoder::default().feed("\x1e{}\n\0\0 \u{feff}{}\0\r\n".as_bytes(), &mut out);
        assert_eq!(out, b"{}\n{}\n");
    }

    #[test]
    fn parts_fit_even_if_every_byte_needs_the_longest_escape() {
        for limit in [MIN_SPLIT_BYTES, MAX_EVENT_BYTES] {
            let (mut text, mut out) = (vec![1; limit], Vec::new());
            text[0] = 0xff;
            write_in_parts(&text, limit, &mut out);
            assert!(out.split(|byte| *byte == b'\n').all(|event| event.len() < limit));
        }
    }
}
