//! Gathers the objects of a text as lines. Text that already has that form is not copied.

use std::ops::Range;

use bytes::Bytes;

use super::error::{Fault, Problem};
use super::scanner::{Object, scan};
use super::splitter::Splitter;
use crate::event::Batch;
use crate::firehose::limits::MAX_EVENT_BYTES;

/// The events of one text, as they are stored.
pub struct Collector<'a> {
    text: &'a Bytes,
    /// The lines so far are the first `len` bytes of the text, or of `copy` once there is one.
    len: usize,
    copy: Option<Vec<u8>>,
    count: u32,
}

impl<'a> Collector<'a> {
    pub fn new(text: &'a Bytes) -> Self {
        Self { text, len: 0, copy: None, count: 0 }
    }

    /// Adds the lines at the text's start that each hold one object and nothing else, and returns where they end.
    /// That is nearly always all lines, and saves searching for their ends first. The text is UTF-8 up to `valid_end`.
    pub fn push_plain_lines(&mut self, valid_end: usize) -> usize {
        let text = &self.text[..valid_end];
        while text.get(self.len) == Some(&b'{')
            && let Ok(object) = scan(text, self.len)
            && self.is_next_line(&object)
        {
            self.len = object.bytes.end + 1;
            self.count += 1;
        }
        self.len
    }

    /// Adds all the objects in this part of the text, or none of them. A fault's offset counts from the part's start.
    pub fn push_all(&mut self, splitter: Splitter, part: Range<usize>) -> Result<(), Fault> {
        let (len, count) = (self.len, self.count);
        let Err(fault) = self.push_each(splitter, part.clone()) else { return Ok(()) };
        (self.len, self.count) = (len, count);
        if let Some(copy) = &mut self.copy {
            copy.truncate(len);
        }
        Err(Fault { offset: fault.offset - part.start, ..fault })
    }

    fn push_each(&mut self, mut splitter: Splitter, part: Range<usize>) -> Result<(), Fault> {
        let mut at = part.start;
        while let Some(object) = splitter.next(&self.text[..part.end], &mut at)? {
            self.push(object)?;
        }
        splitter.finish(at)
    }

    #[inline]
    fn push(&mut self, object: Object) -> Result<(), Fault> {
        let text = self.text;
        if self.is_next_line(&object) {
            self.len = object.bytes.end + 1;
        } else {
            let copy = self.copy.get_or_insert_with(|| {
                let mut copy = Vec::with_capacity(text.len() + 1);
                copy.extend_from_slice(&text[..self.len]);
                copy
            });
            write_line(text, object, copy)?;
            self.len = copy.len();
        }
        self.count += 1;
        Ok(())
    }

    /// Whether the object stands in the text just as it is to be stored, behind the lines so far.
    #[inline]
    fn is_next_line(&self, Object { bytes, has_line_break }: &Object) -> bool {
        let is_line = self.text.get(bytes.end) == Some(&b'\n') && !has_line_break && bytes.len() <= MAX_EVENT_BYTES;
        is_line && bytes.start == self.len && self.copy.is_none()
    }

    pub fn count(&self) -> u32 {
        self.count
    }

    pub fn finish(self) -> Batch {
        Batch::json(self.copy.map_or_else(|| self.text.slice(..self.len), Bytes::from), self.count)
    }
}

/// Writes a valid object on one line, then a newline.
pub fn write_line(text: &[u8], object: Object, out: &mut Vec<u8>) -> Result<(), Fault> {
    let start = out.len();
    for part in line_parts(text, &object) {
        if out.len() - start + part.len() > MAX_EVENT_BYTES {
            out.truncate(start);
            return Err(Fault { problem: Problem::TooLarge, offset: object.bytes.start });
        }
        out.extend_from_slice(&text[part]);
    }
    out.push(b'\n');
    Ok(())
}

/// The parts of a valid object that are stored: all but its line breaks and the indentation behind them.
/// Valid JSON has no raw line break inside a string, so no value changes.
#[inline]
pub fn line_parts<'a>(text: &'a [u8], object: &Object) -> impl Iterator<Item = Range<usize>> + use<'a> {
    let (Range { mut start, end }, has_line_break) = (object.bytes.clone(), object.has_line_break);
    std::iter::from_fn(move || {
        if start == end {
            return None;
        }
        let mut part = start..end;
        if has_line_break {
            part.start = end - text[start..end].trim_ascii_start().len();
            if let Some(len) = memchr::memchr2(b'\n', b'\r', &text[part.clone()]) {
                part.end = part.start + len;
            }
        }
        start = part.end;
        Some(part)
    })
}
