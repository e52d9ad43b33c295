//! Turns text into events: validates it, finds each object, and puts it on a line of its own.
//! Nothing here does I/O, builds a tree, or quotes the text in an error.

mod braces;
mod collector;
mod error;
mod layout;
mod lines;
mod members;
mod pieces;
mod scanner;
mod splitter;
mod strings;

use std::borrow::Cow;

use bytes::Bytes;
use encoding_rs::{DecoderResult, Encoding, UTF_8};

use self::collector::Collector;
pub use self::collector::write_line;
pub use self::error::{Error, Fault, Location, Problem};
pub use self::layout::Layout;
pub use self::lines::{BadLine, LineFramer};
pub use self::members::{Key, keys_of, quoted_time};
pub use self::pieces::{Piece, PieceSplitter, decode_into};
pub use self::scanner::{Object, scan};
use self::splitter::Splitter;
pub use self::splitter::{BYTE_ORDER_MARK, RECORD_SEPARATOR, trim_padding};
pub use self::strings::write_string;
use crate::event::Batch;

pub const MAX_DEPTH: usize = 512;

/// UTF-8, or UTF-16 behind a byte order mark.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, Error> {
    let (encoding, mark_bytes) = Encoding::for_bom(bytes).unwrap_or((UTF_8, 0));
    let text = &bytes[mark_bytes..];
    if let Some(decoded) = encoding.decode_without_bom_handling_and_without_replacement(text) {
        return Ok(decoded);
    }
    if encoding == UTF_8 {
        return Err(bad_encoding(encoding, &text[..Encoding::utf8_valid_up_to(text)]));
    }
    let mut valid = Vec::new();
    pieces::decode_into(&mut UTF_8.new_decoder(), bytes, true, &mut valid);
    Err(bad_encoding(encoding, &valid))
}

pub fn is_utf16(bytes: &[u8]) -> bool {
    Encoding::for_bom(bytes).is_some_and(|(encoding, _)| encoding != UTF_8)
}

/// Like [`decode`], but into the caller's memory. Returns the length, or none if `utf8` is too short.
pub fn transcode(bytes: &[u8], utf8: &mut [u8]) -> Result<Option<usize>, Error> {
    let mut decoder = UTF_8.new_decoder();
    match decoder.decode_to_utf8_without_replacement(bytes, utf8, true) {
        (DecoderResult::InputEmpty, _, len) => Ok(Some(len)),
        (DecoderResult::OutputFull, ..) => Ok(None),
        (DecoderResult::Malformed(..), _, len) => Err(bad_encoding(decoder.encoding(), &utf8[..len])),
    }
}

fn bad_encoding(encoding: &'static Encoding, valid_start: &[u8]) -> Error {
    Error { problem: Problem::Encoding(encoding.name()), location: Location::START.after(valid_start) }
}

/// All the events of a request's body.
pub fn split(body: &Bytes) -> Result<Batch, Error> {
    let text = match decode(body)? {
        Cow::Borrowed(text) => body.slice_ref(text.as_bytes()),
        Cow::Owned(text) => text.into(),
    };
    let mut events = Collector::new(&text);
    events.push_all(Splitter::default(), 0..text.len()).map_err(|fault| fault.locate(&text, Location::START))?;
    Ok(events.finish())
}

/// The object that `text` is, if it is one valid object and nothing else.
pub fn only_object(text: &[u8]) -> Option<Object> {
    if !text.starts_with(b"{") || Encoding::utf8_valid_up_to(text) < text.len() {
        return None;
    }
    scan(text, 0).ok().filter(|object| object.bytes.end == text.len())
}

/// If `text` is one valid event and nothing else but whitespace, appends it as it is stored, without its newline.
pub fn write_if_object(text: &[u8], out: &mut Vec<u8>) -> bool {
    let text = text.trim_ascii();
    let Some(object) = only_object(text) else { return false };
    if collector::write_line(text, object, out).is_err() {
        return false;
    }
    out.pop();
    true
}
