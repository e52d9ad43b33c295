//! The Firehose-compatible API, for an unchanged AWS SDK.

mod replies;

use hyper::StatusCode;

pub use self::replies::exception;
use super::context::Context;
use super::http::{Answer, Credential, Encoding, Exchange, Head, Headers, Refusal, find_stream, key, quoted};
use super::memory::Buffer;
use super::submission::DELIVERY_TIMEOUT;
use crate::config::{self, Compression, StreamSettings};
use crate::event::{Batch, KeyId, KeyRule, RECORD_PREFIX_BYTES};
use crate::firehose::wire::{self, BadCall, Call, Operation, TARGET_HEADER};
use crate::firehose::{INSTANCE_HEADER, gzip};
use crate::queue::Producer;

/// Decoding a larger body is a long job. No smaller one has a record that must be compressed to know whether it fits.
const QUICK_BYTES: usize = gzip::MAX_SAFE_INPUT_BYTES;

/// What the head of an SDK's call says.
pub struct SdkCall {
    operation: Operation,
    encoding: Encoding,
    signed_region: Option<String>,
    key: Option<(KeyId, KeyRule)>,
}

impl SdkCall {
    pub fn new(head: &Head<'_>) -> Result<Self, Refusal> {
        Ok(Self {
            operation: operation(head)?,
            encoding: Encoding::of(head.headers)?,
            signed_region: signed_region(head.headers),
            key: key::of_sdk_call(head.headers)?,
        })
    }

    /// Sets `chosen` to the stream of a put as soon as that is known.
    pub async fn answer(self, exchange: &mut Exchange<'_>, chosen: &mut Option<Producer>) -> Result<Answer, Refusal> {
        let (context, operation) = (exchange.context(), self.operation);
        let mut likely_stream = None;
        if operation != Operation::DescribeDeliveryStream && context.memory.is_busy() {
            // So that a full stream's calls take no memory from the others.
            let name = wire::stream_named_first(exchange.start_of_body().await);
            likely_stream = name.and_then(|name| find_stream(&*context.streams, name).ok());
        }
        let read = exchange.read_body(self.encoding, context.max_request_bytes(None), likely_stream.as_ref(), self.key);
        let body = read.await.inspect_err(|_| *chosen = likely_stream)?;
        let (streams, records) = (context.streams.clone(), exchange.buffer_for_decoding(&body)?);
        let is_long = body.len() > QUICK_BYTES;
        let decode = move || -> Result<_, Refusal> {
            let call = Call::parse(operation, body.as_ref())?;
            let stream = find_stream(&*streams, &call.stream)?;
            Ok((batch_of(&call, &stream.settings(), records, body.len()), stream))
        };
        let (batch, stream) = context.worker.run(is_long, decode).await?;
        if operation == Operation::DescribeDeliveryStream {
            return Ok(replies::description(&stream, self.signed_region).into());
        }
        *chosen = Some(stream.clone());
        if let Some(signed_region) = self.signed_region {
            warn_of_other_region(&stream, &signed_region);
        }
        let batch = batch?;
        let count = batch.count() as usize;
        exchange.submit(&stream, batch.with_key(self.key), 0, context.default_ack, DELIVERY_TIMEOUT).await?;
        Ok(wire::put_reply(operation, std::iter::repeat_n(None, count)).into())
    }
}

pub fn refuse_own_call(context: &Context, head: &Head<'_>) -> Result<(), Refusal> {
    if head.headers.text(INSTANCE_HEADER) != Some(context.instance.as_str()) {
        return Ok(());
    }
    let message = "the sidecar is calling itself: AWS_ENDPOINT_URL_FIREHOSE (or AWS_ENDPOINT_URL) names its own \
                   listener; set that variable for the application only";
    if context.log_limit.allows("own_call") {
        tracing::error!("{message}");
    }
    Err(Refusal::new(StatusCode::FORBIDDEN, "own_call", message))
}

fn operation(head: &Head<'_>) -> Result<Operation, Refusal> {
    head.require_post()?;
    let target = head.headers.get(TARGET_HEADER).unwrap_or_default();
    Operation::of_target(target).ok_or_else(|| {
        let message = format!(
            "the sidecar takes only PutRecord, PutRecordBatch and DescribeDeliveryStream; send {} to AWS itself",
            quoted(&String::from_utf8_lossy(target))
        );
        Refusal::new(StatusCode::NOT_FOUND, "unknown_operation", message)
    })
}

/// None unless it looks like a region: anything else in that place could be a secret.
fn signed_region(headers: Headers<'_>) -> Option<String> {
    config::region(Credential::of(headers)?.region).ok()
}

fn warn_of_other_region(stream: &Producer, signed: &str) {
    let Some(ours) = stream.monitor().region() else { return };
    if signed != ours && stream.log_limit().allows("region") {
        tracing::warn!(
            stream = stream.name(),
            "a call was signed for {signed}, but its records go to {ours}; set the stream's region if that is wrong"
        );
    }
}

/// `records` has room for `capacity` bytes. The body's size is enough, as a record's JSON is at least as long as its
/// prefix and a newline.
fn batch_of(
    call: &Call<'_>,
    settings: &StreamSettings,
    mut records: Buffer,
    capacity: usize,
) -> Result<Batch, BadCall> {
    records.overwrite_with(capacity, |out| {
        let mut end = 0;
        for index in 0..call.record_count() {
            let start = end + RECORD_PREFIX_BYTES;
            let len = write_record(call, index, settings, &mut out[start..])?;
            out[end..start].copy_from_slice(&(len as u32).to_le_bytes());
            end = start + len;
        }
        Ok::<_, BadCall>(end)
    })?;
    Ok(Batch::prefixed(records.into_bytes(), call.record_count() as u32))
}

/// Returns the record's size as it is stored.
fn write_record(call: &Call<'_>, index: usize, settings: &StreamSettings, out: &mut [u8]) -> Result<usize, BadCall> {
    let mut len = call.decode_record(index, out)?;
    if settings.terminate_records && !out[..len].ends_with(b"\n") {
        out[len] = b'\n';
        len += 1;
        wire::check_record(index, len, " with its newline")?;
    }
    // Only these records can fail to shrink: JSON never uses a sixth of the byte values.
    if settings.compression == Compression::Gzip
        && let Some(compressed_bytes) = gzip::size_if_near_limit(&out[..len])
    {
        wire::check_record(index, compressed_bytes, " once compressed")?;
    }
    Ok(len)
}
