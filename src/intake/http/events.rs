//! Turns a body into JSON events.

use bytes::Bytes;

use super::refusal::Refusal;
use crate::event::Batch;
use crate::intake::memory::{Buffer, NoMemory};
use crate::intake::worker::Worker;
use crate::json;

/// Splitting more than this is a long job.
const QUICK_BYTES: usize = 1 << 20;
/// The same for a body that was inflated, which its client could send with no effort.
const QUICK_INFLATED_BYTES: usize = 64 << 10;

pub async fn split(text: Buffer, was_inflated: bool, limit: usize, worker: &Worker) -> Result<Batch, Refusal> {
    let quick_bytes = if was_inflated { QUICK_INFLATED_BYTES } else { QUICK_BYTES };
    worker.run(text.len() > quick_bytes, move || split_now(text, limit)).await
}

fn split_now(mut text: Buffer, limit: usize) -> Result<Batch, Refusal> {
    if matches!(text, Buffer::Mapped { .. }) && json::is_utf16(text.as_ref()) {
        text = to_utf8(text, limit)?;
    }
    // A mapped body is large, or one of many, so it is not copied.
    let Buffer::Mapped { mut pages, len } = text else { return Ok(json::split(&text.into_bytes())?) };
    let layout = json::Layout::of(&pages[..len])?;
    if layout.stored_bytes() > limit {
        return Err(Refusal::request_too_large("as stored", limit));
    }
    let lines = layout.rewrite(&mut pages);
    Ok(Batch::json(Bytes::from_owner(pages).slice(lines), layout.count()))
}

fn to_utf8(utf16: Buffer, limit: usize) -> Result<Buffer, Refusal> {
    let mut utf8 = Buffer::mapped(limit).map_err(|_| NoMemory)?;
    utf8.overwrite_with(limit, |output| match json::transcode(utf16.as_ref(), output)? {
        Some(len) => Ok(len),
        None => Err(Refusal::request_too_large("as UTF-8", limit)),
    })?;
    Ok(utf8)
}
