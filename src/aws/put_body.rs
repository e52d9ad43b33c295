//! The JSON body of a PutRecordBatch call, and the memory that the call holds.
//!
//! The SDK would encode each record into a string of its own, and copy that into a body that grows by doubling. Here
//! each record is encoded once, into a buffer of the right size.

use base64_simd::AsOut;
use bytes::{BufMut, Bytes};

use crate::firehose::limits::MAX_CALL_RECORDS;
use crate::runtime::buffers::{BufferPool, capacity_for};

const RECORD_START: &[u8] = br#"{"Data":""#;
const RECORD_END: &[u8] = br#""}"#;
const BODY_END: &[u8] = b"]}";

/// The JSON around one record, with its comma.
const RECORD_JSON_BYTES: usize = RECORD_START.len() + RECORD_END.len() + 1;

/// The JSON around all records, with the longest name of a stream.
const BODY_JSON_BYTES: usize = 128;

/// A connection with its TLS state and its read buffers, and the SDK's state for one call.
const CALL_BYTES: usize = 80 << 10;

/// The most that TLS holds of a body that it has encrypted and not yet written.
const TLS_SEND_BYTES: usize = 64 << 10;

/// A record's entry in the reply: its id, or its error.
const REPLY_ENTRY_BYTES: usize = 256;

/// The memory that a put of this many bytes of records holds until its reply is read, however many records they are.
pub fn call_memory(record_bytes: usize) -> usize {
    put_memory(record_bytes, record_bytes.min(MAX_CALL_RECORDS))
}

/// The most bytes of records, up to `most`, whose [`call_memory`] fits `memory`.
pub fn largest_call(memory: usize, most: usize) -> usize {
    let (mut fitting, mut too_large) = (0, most + 1);
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        if call_memory(middle) <= memory {
            fitting = middle;
        } else {
            too_large = middle;
        }
    }
    fitting
}

/// Like [`call_memory`], for a known number of records, which is much less for a few small ones. The records themselves are not
/// counted: a put drops them before it first waits.
pub fn put_memory(record_bytes: usize, records: usize) -> usize {
    // Base64 pads each record to a multiple of three bytes.
    let body_bytes = (record_bytes + 2 * records).div_ceil(3) * 4 + records * RECORD_JSON_BYTES + BODY_JSON_BYTES;
    // The send buffer is free again by the time that the reply comes.
    let transfer_bytes = body_bytes.min(TLS_SEND_BYTES).max(records * REPLY_ENTRY_BYTES);
    capacity_for(body_bytes) + transfer_bytes + CALL_BYTES
}

/// Far more than a true reply needs: to refuse one would send its records again, for ever.
pub fn max_reply_bytes(records: usize) -> usize {
    (32 << 10) + records * 4 * REPLY_ENTRY_BYTES
}

pub fn encode(stream: &str, records: Vec<Bytes>, buffers: &BufferPool) -> Bytes {
    let base64 = base64_simd::STANDARD;
    let start = format!(r#"{{"DeliveryStreamName":{},"Records":["#, serde_json::Value::from(stream));
    let records_bytes: usize =
        records.iter().map(|record| base64.encoded_length(record.len()) + RECORD_JSON_BYTES).sum();
    let last_comma_bytes = usize::from(!records.is_empty());

    let mut buffer = buffers.take(start.len() + records_bytes - last_comma_bytes + BODY_END.len());
    let mut rest = &mut buffer[..];
    rest.put_slice(start.as_bytes());
    for (index, record) in records.into_iter().enumerate() {
        if index > 0 {
            rest.put_u8(b',');
        }
        rest.put_slice(RECORD_START);
        let encoded_bytes = base64.encode(&record, rest.as_out()).len();
        rest = &mut rest[encoded_bytes..];
        rest.put_slice(RECORD_END);
    }
    rest.put_slice(BODY_END);
    Bytes::from_owner(buffer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_body_holds_its_records_and_fits_what_is_charged_for_it() {
        let (mut random, stream) = (fastrand::Rng::with_seed(1), "s".repeat(64));
        for count in [0, 1, 2, 3, 100, MAX_CALL_RECORDS] {
            let records: Vec<_> = (0..count).map(|_| Bytes::from(vec![random.u8(..); random.usize(1..300)])).collect();
            let body = encode(&stream, records.clone(), &BufferPool::default());

            let entry = |record| serde_json::json!({ "Data": base64_simd::STANDARD.encode_to_string(record) });
            let entries: Vec<_> = records.iter().map(entry).collect();
            let expected = serde_json::json!({ "DeliveryStreamName": stream, "Records": entries });
            assert_eq!(serde_json::from_slice::<serde_json::Value>(&body).unwrap(), expected);

            let record_bytes = records.iter().map(Bytes::len).sum();
            assert!(capacity_for(body.len()) + CALL_BYTES <= put_memory(record_bytes, count));
            assert!(put_memory(record_bytes, count) <= call_memory(record_bytes));
        }
    }
}
