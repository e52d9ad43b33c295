//! Finds the end of a JSON string, and writes one, many bytes at a time. Most of an event's bytes are in strings.

use wide::u8x16;

use super::scanner::ScanError;

const LANES: usize = 16;
const BLOCK: usize = 64;

/// Whether a byte stands for itself in a string.
static IS_PLAIN: [bool; 256] = {
    let mut table = [false; 256];
    let mut byte = b' ' as usize;
    while byte < table.len() {
        table[byte] = byte != b'"' as usize && byte != b'\\' as usize;
        byte += 1;
    }
    table
};

/// One bit for each byte, the first byte's lowest.
#[inline(always)]
fn mask<const N: usize>(block: &[u8; N], test: impl Fn(u8x16) -> u8x16) -> u64 {
    let parts = block.as_chunks::<LANES>().0.iter().enumerate();
    parts
        .fold(0, |mask, (index, part)| mask | u64::from(test(u8x16::from_array(*part)).to_bitmask()) << (index * LANES))
}

#[inline(always)]
fn is(bytes: u8x16, wanted: u8) -> u8x16 {
    bytes.simd_eq(u8x16::splat(wanted))
}

#[inline(always)]
fn is_control(bytes: u8x16) -> u8x16 {
    bytes.min(u8x16::splat(0x1F)).simd_eq(bytes)
}

/// `at` is behind the opening quote. Returns the offset behind the closing one.
#[inline(always)]
pub fn skip(text: &[u8], at: usize) -> Result<usize, ScanError> {
    // Most values are short and plain.
    if let Some(end) = plain_end::<LANES>(text, at) {
        return Ok(end);
    }
    if let Some(end) = plain_end::<{ 3 * LANES }>(text, at) {
        return Ok(end);
    }
    skip_blocks(text, at)
}

/// Like [`skip`]. Keys recur from event to event, so the CPU predicts where this loop ends, and need not wait for it.
#[inline(always)]
pub fn skip_key(text: &[u8], mut at: usize) -> Result<usize, ScanError> {
    while let Some(&byte) = text.get(at)
        && IS_PLAIN[usize::from(byte)]
    {
        at += 1;
    }
    if text.get(at) == Some(&b'"') { Ok(at + 1) } else { skip_blocks(text, at) }
}

/// The offset behind the closing quote, if that is among the next `N` bytes and no escape comes before it.
#[inline(always)]
fn plain_end<const N: usize>(text: &[u8], at: usize) -> Option<usize> {
    let block = text.get(at..)?.first_chunk::<N>()?;
    let quotes = mask(block, |bytes| is(bytes, b'"'));
    let others = mask(block, |bytes| is(bytes, b'\\') | is_control(bytes));
    let through_first_quote = quotes ^ quotes.wrapping_sub(1);
    (quotes != 0 && others & through_first_quote == 0).then(|| at + quotes.trailing_zeros() as usize + 1)
}

/// Has no branch for the commonest escapes, as their places cannot be predicted.
fn skip_blocks(text: &[u8], mut at: usize) -> Result<usize, ScanError> {
    let mut last_block;
    loop {
        let rest = text.get(at..).unwrap_or_default();
        let block = match rest.first_chunk::<BLOCK>() {
            Some(block) => block,
            // Zeros are control characters, so the string stops where the text does.
            None => {
                last_block = [0; BLOCK];
                last_block[..rest.len()].copy_from_slice(rest);
                &last_block
            }
        };
        let (quotes, backslashes) = (mask(block, |bytes| is(bytes, b'"')), mask(block, |bytes| is(bytes, b'\\')));
        let mut escapes = backslashes;
        // The second of two backslashes is escaped, and begins no escape itself.
        while let seconds @ 1.. = escapes & (escapes << 1) {
            escapes ^= 1 << seconds.trailing_zeros();
        }
        let escaped = escapes << 1;
        let stops = (quotes & !escaped) | mask(block, is_control);
        let through_first_stop = stops ^ stops.wrapping_sub(1);
        let mut rare = escaped & through_first_stop & !(quotes | backslashes | mask(block, |bytes| is(bytes, b'n')));
        while rare != 0 {
            check_escape(text, at + rare.trailing_zeros() as usize)?;
            rare &= rare - 1;
        }
        if stops != 0 {
            let end = at + stops.trailing_zeros() as usize;
            let is_closed = text.get(end) == Some(&b'"');
            return if is_closed { Ok(end + 1) } else { Err(ScanError::syntax(end, "control character in a string")) };
        }
        at += BLOCK;
        if escapes >> (BLOCK - 1) == 1 {
            check_escape(text, at)?;
            at += 1;
        }
    }
}

/// `at` is behind the backslash.
fn check_escape(text: &[u8], at: usize) -> Result<(), ScanError> {
    let invalid = match text.get(at) {
        Some(b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't') => None,
        Some(b'u') => (at + 1..at + 5).find(|&digit| !text.get(digit).is_some_and(u8::is_ascii_hexdigit)),
        _ => Some(at),
    };
    invalid.map_or(Ok(()), |offset| Err(ScanError::syntax(offset, "invalid escape")))
}

/// Appends any bytes as a JSON string. What is not UTF-8 becomes U+FFFD.
pub fn write_string(text: &[u8], out: &mut Vec<u8>) {
    out.push(b'"');
    if encoding_rs::Encoding::utf8_valid_up_to(text) == text.len() {
        write_escaped(text, out);
    } else {
        write_escaped(String::from_utf8_lossy(text).as_bytes(), out);
    }
    out.push(b'"');
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    let (blocks, tail) = text.as_chunks::<LANES>();
    let mut last_block = [b' '; LANES];
    last_block[..tail.len()].copy_from_slice(tail);
    let mut written = 0;
    for (index, block) in blocks.iter().chain([&last_block]).enumerate() {
        let mut special = mask(block, |bytes| is(bytes, b'"') | is(bytes, b'\\') | is_control(bytes));
        while special != 0 {
            let at = index * LANES + special.trailing_zeros() as usize;
            out.extend_from_slice(&text[written..at]);
            write_escape(text[at], out);
            written = at + 1;
            special &= special - 1;
        }
    }
    out.extend_from_slice(&text[written..]);
}

fn write_escape(byte: u8, out: &mut Vec<u8>) {
    let hex = |digit: u8| b"0123456789abcdef"[usize::from(digit)];
    let letter = match byte {
        b'"' | b'\\' => byte,
        b'\n' => b'n',
        b'\r' => b'r',
        b'\t' => b't',
        0x08 => b'b',
        0x0C => b'f',
        _ => return out.extend_from_slice(&[b'\\', b'u', b'0', b'0', hex(byte >> 4), hex(byte & 0xF)]),
    };
    out.extend_from_slice(&[b'\\', letter]);
}
