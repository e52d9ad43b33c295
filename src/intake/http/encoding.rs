//! A body's compression: what the head says of it, and undoing it.

use std::io::{self, ErrorKind};

use flate2::bufread::{DeflateDecoder, MultiGzDecoder, ZlibDecoder};
use hyper::StatusCode;
use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::head::TRANSFER_ENCODING;
use super::headers::Headers;
use super::refusal::Refusal;
use crate::intake::memory::{BodyLease, Buffer};
use crate::intake::worker::Worker;

/// Memory is first leased for a body that inflates by this much, and for the limit only if that is too little.
const USUAL_RATIO: usize = 15;
const MIN_FIRST_TRY_BYTES: usize = 16 << 10;
/// Inflating and then splitting more than this is a long job. It is low, as a few bytes from a client can cause it.
const QUICK_BYTES: usize = 64 << 10;

/// How a body was sent.
#[derive(Clone, Copy)]
pub enum Encoding {
    Identity,
    Compressed(Compression),
}

/// The compressions that can be undone.
#[derive(Clone, Copy)]
pub enum Compression {
    Gzip,
    Deflate,
    Zstd,
}

impl Encoding {
    pub fn of(headers: Headers<'_>) -> Result<Self, Refusal> {
        let unsupported = |message| Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "unsupported_encoding", message);
        // Only `chunked` is undone, so any other coding would pass as if there were none.
        let transfer_codings = codings(headers, TRANSFER_ENCODING);
        if transfer_codings.len() > 1 {
            let found = transfer_codings.join(", ");
            let advice = "use only chunked, and name the compression in Content-Encoding";
            return Err(unsupported(format!("Transfer-Encoding {found:?} is not supported; {advice}")));
        }
        match codings(headers, "content-encoding").join(", ").as_str() {
            "" => Ok(Self::Identity),
            "gzip" | "x-gzip" => Ok(Self::Compressed(Compression::Gzip)),
            "deflate" => Ok(Self::Compressed(Compression::Deflate)),
            "zstd" => Ok(Self::Compressed(Compression::Zstd)),
            found => {
                let advice = "use one of gzip, deflate and zstd, or none";
                Err(unsupported(format!("Content-Encoding {found:?} is not supported; {advice}")))
            }
        }
    }
}

/// The codings in all headers of this name, in lower case, but for those that change nothing.
fn codings(headers: Headers<'_>, name: &'static str) -> Vec<String> {
    let named = headers.items(name).filter(|coding| !coding.is_empty() && !coding.eq_ignore_ascii_case(b"identity"));
    named.map(|coding| String::from_utf8_lossy(coding).to_ascii_lowercase()).collect()
}

impl Compression {
    /// Leases the memory for the result before it makes it.
    pub async fn inflate(
        self,
        sent: Buffer,
        limit: usize,
        lease: &mut BodyLease<'_>,
        worker: &Worker,
    ) -> Result<Buffer, Refusal> {
        let sent = sent.into_bytes();
        let mut most_bytes = (USUAL_RATIO * sent.len()).max(MIN_FIRST_TRY_BYTES).min(limit);
        loop {
            // One byte more shows whether there was more.
            let capacity = most_bytes + 1;
            lease.cover(sent.len() + capacity, sent.len() + capacity).await?;
            let mut text = Buffer::new();
            lease.reserve(&mut text, capacity, capacity)?;
            let input = sent.clone();
            let job = move || self.inflate_into(&input, text, capacity);
            match worker.run(most_bytes > QUICK_BYTES, job).await {
                Ok(Some(text)) if text.len() <= most_bytes => {
                    lease.settle(text.len());
                    return Ok(text);
                }
                Ok(_) if most_bytes == limit => return Err(Refusal::request_too_large("once inflated", limit)),
                Ok(_) => most_bytes = limit,
                Err(cause) => {
                    let message = format!("the body is not valid {}: {cause}", self.name());
                    return Err(Refusal::invalid("invalid_encoding", message));
                }
            }
            lease.settle(sent.len());
        }
    }

    /// None if `capacity` is too small.
    fn inflate_into(self, mut sent: &[u8], mut text: Buffer, capacity: usize) -> io::Result<Option<Buffer>> {
        match self {
            Self::Gzip => text.fill_from(MultiGzDecoder::new(&mut sent), capacity)?,
            // HTTP's deflate is zlib, but some clients leave out its wrapper.
            Self::Deflate if has_zlib_header(sent) => text.fill_from(ZlibDecoder::new(&mut sent), capacity)?,
            Self::Deflate => text.fill_from(DeflateDecoder::new(&mut sent), capacity)?,
            Self::Zstd => return inflate_zstd(sent, text, capacity),
        }
        if text.len() == capacity {
            return Ok(None);
        }
        if !sent.is_empty() {
            return Err(io::Error::new(ErrorKind::InvalidData, "more bytes follow its end"));
        }
        Ok(Some(text))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
        }
    }
}

/// By RFC 1950: the method is 8, and the first two bytes are a multiple of 31.
fn has_zlib_header(bytes: &[u8]) -> bool {
    matches!(bytes, &[method, flags, ..] if method & 0x0F == 8 && u16::from_be_bytes([method, flags]) % 31 == 0)
}

/// In one call, because then the output serves as the decoder's window, which would otherwise take as much again.
fn inflate_zstd(sent: &[u8], mut text: Buffer, capacity: usize) -> io::Result<Option<Buffer>> {
    // Zstd returns its error codes negated.
    const OUTPUT_TOO_SMALL: usize = (ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall as usize).wrapping_neg();
    let mut decoder = DCtx::try_create().ok_or(ErrorKind::OutOfMemory)?;
    match text.overwrite_with(capacity, |output| decoder.decompress(output, sent)) {
        Ok(()) => Ok(Some(text)),
        Err(OUTPUT_TOO_SMALL) => Ok(None),
        Err(code) => Err(io::Error::new(ErrorKind::InvalidData, zstd_safe::get_error_name(code))),
    }
}
