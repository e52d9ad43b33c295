//! Validates one object by JSON's grammar, in one pass that also limits its depth and notices line breaks.
//! serde_json's skipping does neither, and is slower. Tests and a fuzzer hold the two to the same answers.

use std::ops::Range;

use super::error::{Fault, Problem};
use super::{MAX_DEPTH, strings};

/// A valid object in a text.
pub struct Object {
    pub bytes: Range<usize>,
    pub has_line_break: bool,
}

/// Where scanning stopped, and the syntax error there. Without one, the nesting is too deep.
pub struct ScanError(usize, Option<&'static str>);

impl ScanError {
    pub fn syntax(offset: usize, error: &'static str) -> Self {
        Self(offset, Some(error))
    }

    #[cold]
    fn explain(self, text: &[u8]) -> Fault {
        let Self(offset, error) = self;
        let problem = match (text.get(offset..).unwrap_or_default(), error) {
            ([], _) => Problem::Truncated,
            (_, None) => Problem::TooDeep,
            ([0, ..], _) => Problem::Nul,
            (rest, _) if rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") => Problem::NotFinite,
            (_, Some(error)) => Problem::Syntax(error),
        };
        Fault { problem, offset }
    }
}

/// The object that begins at `start`. The text's UTF-8 is the caller's to check.
#[inline]
pub fn scan(text: &[u8], start: usize) -> Result<Object, Fault> {
    let mut scanner = Scanner { text, has_line_break: false };
    let end = scanner.object(start, 1).map_err(|error| error.explain(text))?;
    Ok(Object { bytes: start..end, has_line_break: scanner.has_line_break })
}

/// Each method takes the offset of what it scans, and returns the offset behind that.
struct Scanner<'a> {
    text: &'a [u8],
    has_line_break: bool,
}

type Scanned = Result<usize, ScanError>;

impl Scanner<'_> {
    /// Behind the text's end are zeros, which fit nowhere in the grammar.
    #[inline(always)]
    fn byte(&self, at: usize) -> u8 {
        self.text.get(at).copied().unwrap_or(0)
    }

    /// The next byte that is not whitespace, and its offset.
    #[inline(always)]
    fn token(&mut self, mut at: usize) -> (usize, u8) {
        loop {
            match self.byte(at) {
                byte @ b'!'.. => return (at, byte),
                b' ' | b'\t' => {}
                b'\n' | b'\r' => self.has_line_break = true,
                byte => return (at, byte),
            }
            at += 1;
        }
    }

    fn object(&mut self, open: usize, depth: usize) -> Scanned {
        self.elements(open, b'}', "expected `,` or `}`", |scanner, at, first| {
            if first != b'"' {
                return Err(ScanError::syntax(at, "a key must be a string in double quotes"));
            }
            match scanner.token(strings::skip_key(scanner.text, at + 1)?) {
                (colon, b':') => {
                    let (at, first) = scanner.token(colon + 1);
                    scanner.value(at, first, depth)
                }
                (at, _) => Err(ScanError::syntax(at, "expected `:`")),
            }
        })
    }

    fn array(&mut self, open: usize, depth: usize) -> Scanned {
        self.elements(open, b']', "expected `,` or `]`", |scanner, at, first| scanner.value(at, first, depth))
    }

    #[inline(always)]
    fn elements(
        &mut self,
        open: usize,
        close: u8,
        expected: &'static str,
        element: impl Fn(&mut Self, usize, u8) -> Scanned,
    ) -> Scanned {
        let (mut at, mut first) = self.token(open + 1);
        if first == close {
            return Ok(at + 1);
        }
        loop {
            let end = element(self, at, first)?;
            (at, first) = match self.token(end) {
                (comma, b',') => self.token(comma + 1),
                (at, byte) if byte == close => return Ok(at + 1),
                (at, _) => return Err(ScanError::syntax(at, expected)),
            };
            if first == close {
                return Err(ScanError::syntax(at, "trailing comma"));
            }
        }
    }

    /// `depth` is that of the object or array that holds the value.
    #[inline(always)]
    fn value(&mut self, at: usize, first: u8, depth: usize) -> Scanned {
        match first {
            b'"' => strings::skip(self.text, at + 1),
            b'-' => self.number(at + 1),
            b'0'..=b'9' => self.number(at),
            b'{' | b'[' if depth == MAX_DEPTH => Err(ScanError(at, None)),
            b'{' => self.object(at, depth + 1),
            b'[' => self.array(at, depth + 1),
            b't' => self.word(at, b"true"),
            b'f' => self.word(at, b"false"),
            b'n' => self.word(at, b"null"),
            _ => Err(ScanError::syntax(at, "expected value")),
        }
    }

    #[inline(always)]
    fn word(&self, at: usize, word: &[u8]) -> Scanned {
        let wrong = (at..).zip(word).find(|&(at, &letter)| self.byte(at) != letter);
        wrong.map_or(Ok(at + word.len()), |(at, _)| Err(ScanError::syntax(at, "expected true, false or null")))
    }

    /// Without its sign.
    #[inline(always)]
    fn number(&self, start: usize) -> Scanned {
        let mut at = self.digits(start)?;
        if self.byte(start) == b'0' && at > start + 1 {
            return Err(ScanError::syntax(start + 1, "a number with a leading zero"));
        }
        if self.byte(at) == b'.' {
            at = self.digits(at + 1)?;
        }
        if matches!(self.byte(at), b'e' | b'E') {
            at = self.digits(at + 1 + usize::from(matches!(self.byte(at + 1), b'+' | b'-')))?;
        }
        Ok(at)
    }

    #[inline(always)]
    fn digits(&self, start: usize) -> Scanned {
        let mut at = start;
        while self.byte(at).is_ascii_digit() {
            at += 1;
        }
        if at > start { Ok(at) } else { Err(ScanError::syntax(at, "invalid number")) }
    }
}
