//! Cuts a byte stream into lines. A bad line is reported, and the lines after it go on.
//!
//! A line ends at a newline, at a record separator, or at a NUL behind `}`. It is stored or rejected whole, unless it
//! grows long or is released: then the whole events at its start leave, and what remains counts as the line.

use std::ops::Range;

use bytes::Bytes;
use encoding_rs::Encoding;

use super::braces::Braces;
use super::collector::{Collector, write_line};
use super::error::{Error, Fault, Location, Problem};
use super::splitter::{RECORD_SEPARATOR, Splitter};
use crate::event::Batch;
use crate::firehose::limits::MAX_EVENT_BYTES;

/// The most that is held of a line: the largest event and a carriage return.
const MAX_PARTIAL_BYTES: usize = MAX_EVENT_BYTES + 1;
/// A line that grows to this is released.
const LONG_LINE_BYTES: usize = 64 << 10;
/// One call of [`LineFramer::feed`] stops after this many, so that a flood of them takes little time and memory.
const MAX_BAD_LINES: usize = 64;

/// A line that is no event, and why.
pub struct BadLine {
    /// Of an oversize line, only the start.
    pub bytes: Bytes,
    pub error: Error,
}

/// Holds the line that has not ended yet.
pub struct LineFramer {
    partial: Vec<u8>,
    /// Where `partial` begins.
    location: Location,
    /// Where `partial` begins in the line's grammar: it may be inside an array.
    splitter: Splitter,
    /// What the last release left. The next waits for twice as much, or a long event would be scanned at every read.
    unreleased_bytes: usize,
    skip: Skip,
    last_byte: u8,
}

/// What is being dropped, because it has been reported already.
enum Skip {
    Nothing,
    RestOfLine,
    RestOfObject(Braces),
}

impl Default for LineFramer {
    fn default() -> Self {
        Self {
            partial: Vec::new(),
            location: Location::START,
            splitter: Splitter::default(),
            unreleased_bytes: 0,
            skip: Skip::Nothing,
            last_byte: b'\n',
        }
    }
}

impl LineFramer {
    /// Takes bytes from the start of `chunk`, and returns the events that they complete. Call it until none are left.
    pub fn feed(&mut self, chunk: &mut Bytes, bad_lines: &mut Vec<BadLine>) -> Vec<Batch> {
        let mut batches = Vec::new();
        if self.is_inside_a_line() {
            let end = line_end(chunk, self.last_byte);
            let rest_of_line = chunk.split_to(end.unwrap_or(chunk.len()));
            match rest_of_line.split_last() {
                Some((&terminator, content)) if end.is_some() => {
                    self.extend_partial(content, &mut batches, bad_lines);
                    batches.extend(self.end_partial(Some(terminator), bad_lines));
                }
                _ => {
                    self.extend_partial(&rest_of_line, &mut batches, bad_lines);
                    return batches;
                }
            }
        }
        batches.extend(self.take_whole_lines(chunk, bad_lines));
        if bad_lines.len() < MAX_BAD_LINES {
            self.extend_partial(&std::mem::take(chunk), &mut batches, bad_lines);
        }
        batches
    }

    /// Ends the input. Its last line needs no newline.
    pub fn finish(&mut self, bad_lines: &mut Vec<BadLine>) -> Option<Batch> {
        self.end_partial(None, bad_lines)
    }

    /// Takes the whole events from the start of the current line, without waiting for its end.
    pub fn release(&mut self) -> Option<Batch> {
        let text = &self.partial[..Encoding::utf8_valid_up_to(&self.partial)];
        let (mut lines, mut count, mut at) = (Vec::new(), 0, 0);
        loop {
            let splitter = self.splitter;
            let before = at;
            let Ok(Some(object)) = self.splitter.next(text, &mut at) else { break };
            if write_line(text, object, &mut lines).is_err() {
                (self.splitter, at) = (splitter, before);
                break;
            }
            count += 1;
        }
        self.take_from_partial(at);
        self.unreleased_bytes = self.partial.len();
        (count > 0).then(|| Batch::json(lines.into(), count))
    }

    /// Gives up the current event, and returns what has come of it.
    pub fn abandon(&mut self) -> Bytes {
        let start = self.take_from_partial(self.partial.len());
        let mut braces = Braces::default();
        let is_open_object = start.starts_with(b"{") && braces.find_close(&start).is_none();
        self.skip = if is_open_object { Skip::RestOfObject(braces) } else { Skip::RestOfLine };
        start
    }

    pub fn partial_bytes(&self) -> usize {
        self.partial.len()
    }

    /// The number of newlines so far.
    pub fn ended_lines(&self) -> u64 {
        self.location.line - 1
    }

    fn is_inside_a_line(&self) -> bool {
        !self.partial.is_empty() || !matches!(self.skip, Skip::Nothing) || self.splitter.is_inside_array()
    }

    /// The fast path: lines that lie wholly in the chunk are not copied.
    fn take_whole_lines(&mut self, chunk: &mut Bytes, bad_lines: &mut Vec<BadLine>) -> Option<Batch> {
        let mut events = Collector::new(chunk);
        let mut valid_end = Encoding::utf8_valid_up_to(chunk);
        let mut start = events.push_plain_lines(valid_end);
        if start > 0 {
            self.last_byte = b'\n';
            self.location = Location { line: self.location.line + u64::from(events.count()), column: 1 };
        }
        while bad_lines.len() < MAX_BAD_LINES
            && let Some(len) = line_end(&chunk[start..], self.last_byte)
        {
            let end = start + len;
            if valid_end <= start {
                valid_end = start + Encoding::utf8_valid_up_to(&chunk[start..]);
            }
            if let Err(fault) = push_line(&mut events, Splitter::default(), start..end - 1, valid_end) {
                bad_lines.push(self.bad_line(chunk.slice(start..end), fault));
            }
            self.pass_line(&chunk[start..end]);
            start = end;
        }
        let batch = events.finish();
        *chunk = chunk.slice(start..);
        (batch.count() > 0).then_some(batch)
    }

    /// `bytes` hold no line's end.
    fn extend_partial(&mut self, mut bytes: &[u8], batches: &mut Vec<Batch>, bad_lines: &mut Vec<BadLine>) {
        let Some(&last_byte) = bytes.last() else { return };
        self.last_byte = last_byte;
        match &mut self.skip {
            Skip::Nothing => {}
            Skip::RestOfLine => return,
            Skip::RestOfObject(braces) => {
                let Some(end) = braces.find_close(bytes) else { return };
                bytes = &bytes[end..];
                self.skip = Skip::Nothing;
                self.splitter.pass_object();
            }
        }
        // Exactly, because the memory limit counts its length. One more is for the line's end.
        self.partial.reserve_exact(bytes.len() + 1);
        self.partial.extend_from_slice(bytes);
        if self.partial.len() >= (2 * self.unreleased_bytes).clamp(LONG_LINE_BYTES, MAX_PARTIAL_BYTES + 1) {
            batches.extend(self.release());
        }
        while self.partial.len() > MAX_PARTIAL_BYTES {
            bad_lines.push(self.reject_overflow());
            batches.extend(self.release());
        }
    }

    /// The line has grown too long behind something that is no event.
    fn reject_overflow(&mut self) -> BadLine {
        let too_large = Error { problem: Problem::TooLarge, location: self.location };
        let mut braces = Braces::default();
        let first_close = if self.partial.starts_with(b"{") { braces.find_close(&self.partial) } else { None };
        let Some(mut end) = first_close else { return BadLine { bytes: self.abandon(), error: too_large } };
        let mut error = too_large;
        if end <= MAX_EVENT_BYTES {
            if let Err(found) = super::split(&Bytes::copy_from_slice(&self.partial[..end])) {
                let column = self.location.column + found.location.column - 1;
                error = Error { location: Location { column, ..self.location }, ..found };
            }
            // Like the rest of any bad line, the objects that have come behind it are kept aside with it.
            while let Some(len) = braces.find_close(&self.partial[end..]) {
                end += len;
            }
        }
        self.splitter.pass_object();
        BadLine { bytes: self.take_from_partial(end), error }
    }

    fn end_partial(&mut self, terminator: Option<u8>, bad_lines: &mut Vec<BadLine>) -> Option<Batch> {
        let mut line = std::mem::take(&mut self.partial);
        let content = 0..line.len();
        line.extend(terminator);
        let line = Bytes::from(line);
        let splitter = std::mem::take(&mut self.splitter);
        let was_reported = !matches!(std::mem::replace(&mut self.skip, Skip::Nothing), Skip::Nothing);
        self.unreleased_bytes = 0;

        let mut events = Collector::new(&line);
        if !was_reported
            && let Err(fault) = push_line(&mut events, splitter, content, Encoding::utf8_valid_up_to(&line))
        {
            bad_lines.push(self.bad_line(line.clone(), fault));
        }
        self.pass_line(&line);
        let batch = events.finish();
        (batch.count() > 0).then_some(batch)
    }

    fn take_from_partial(&mut self, len: usize) -> Bytes {
        if len == 0 {
            return Bytes::new();
        }
        let rest = self.partial.split_off(len);
        let start = std::mem::replace(&mut self.partial, rest);
        self.location = self.location.after(&start);
        start.into()
    }

    fn bad_line(&self, bytes: Bytes, fault: Fault) -> BadLine {
        BadLine { error: fault.locate(&bytes, self.location), bytes }
    }

    fn pass_line(&mut self, line: &[u8]) {
        let Some(&last_byte) = line.last() else { return };
        self.last_byte = last_byte;
        self.location = match last_byte {
            b'\n' => Location { line: self.location.line + 1, column: 1 },
            _ => self.location.after(line),
        };
    }
}

/// The offset behind the first byte that ends a line. `byte_before` came before `bytes`.
#[inline]
fn line_end(bytes: &[u8], byte_before: u8) -> Option<usize> {
    // Other NULs end nothing, or a line of UTF-16 would be rejected letter by letter.
    let ends_line = |&at: &usize| bytes[at] != 0 || bytes[..at].last().unwrap_or(&byte_before) == &b'}';
    memchr::memchr3_iter(b'\n', RECORD_SEPARATOR, 0, bytes).find(ends_line).map(|at| at + 1)
}

/// The text is UTF-8 up to `valid_end`. A fault's offset counts from the line's start.
#[inline]
fn push_line(
    events: &mut Collector<'_>,
    splitter: Splitter,
    line: Range<usize>,
    valid_end: usize,
) -> Result<(), Fault> {
    if valid_end < line.end {
        return Err(Fault { problem: Problem::Encoding("UTF-8"), offset: valid_end - line.start });
    }
    events.push_all(splitter, line)
}
