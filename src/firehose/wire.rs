//! The server's side of Firehose's JSON protocol, for the compatible API and the stand-in alike.

use std::borrow::Cow;

use base64_simd::AsOut;
use hyper::StatusCode;
use hyper::header::HeaderValue;
use serde::de::{SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};
use uuid::Uuid;

use super::limits::{MAX_CALL_BYTES, MAX_CALL_RECORDS, MAX_RECORD_BYTES};
use crate::http::{self, Response};

pub const TARGET_HEADER: &str = "x-amz-target";
const REQUEST_ID_HEADER: &str = "x-amzn-requestid";
const CONTENT_TYPE: &str = "application/x-amz-json-1.1";

/// The operations that are served.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    PutRecord,
    PutRecordBatch,
    DescribeDeliveryStream,
}

impl Operation {
    pub fn of_target(target: &[u8]) -> Option<Self> {
        match target.strip_prefix(b"Firehose_20150804.")? {
            b"PutRecord" => Some(Self::PutRecord),
            b"PutRecordBatch" => Some(Self::PutRecordBatch),
            b"DescribeDeliveryStream" => Some(Self::DescribeDeliveryStream),
            _ => None,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Input<'a> {
    delivery_stream_name: String,
    #[serde(borrow)]
    record: Option<InputRecord<'a>>,
    #[serde(borrow, default)]
    records: InputRecords<'a>,
}

/// Past the limit, records are only counted: a body of tiny ones would take many times its size.
#[derive(Default)]
struct InputRecords<'a> {
    first: Vec<InputRecord<'a>>,
    count: usize,
}

impl<'de: 'a, 'a> Deserialize<'de> for InputRecords<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for InputRecords<'a> {
    type Value = Self;

    fn expecting(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a list of records")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut records: A) -> Result<Self, A::Error> {
        while let Some(record) = records.next_element()? {
            self.count += 1;
            if self.count <= MAX_CALL_RECORDS {
                self.first.push(record);
            }
        }
        Ok(self)
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct InputRecord<'a> {
    #[serde(borrow)]
    data: Cow<'a, str>,
}

/// The stream of a call that begins with these bytes, if they show it. Most SDKs write its name first.
pub fn stream_named_first(start: &[u8]) -> Option<&str> {
    let mut rest = start;
    for token in ["{", r#""DeliveryStreamName""#, ":", "\""] {
        rest = rest.trim_ascii_start().strip_prefix(token.as_bytes())?;
    }
    str::from_utf8(&rest[..memchr::memchr(b'"', rest)?]).ok()
}

/// Why a call is invalid.
#[derive(Debug, thiserror::Error)]
pub enum BadCall {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    TooLarge(String),
}

/// A request to the service.
pub struct Call<'a> {
    pub operation: Operation,
    pub stream: String,
    /// Still in base64.
    records: Vec<InputRecord<'a>>,
}

impl<'a> Call<'a> {
    /// Succeeds only for a call that keeps the service's limits.
    pub fn parse(operation: Operation, body: &'a [u8]) -> Result<Self, BadCall> {
        let input: Input<'_> = serde_json::from_slice(body).map_err(|cause| {
            // The parser's own message would quote the caller's data.
            let (line, column) = (cause.line(), cause.column());
            BadCall::Malformed(format!(
                "the body is not a valid {operation:?} request: see line {line}, column {column}"
            ))
        })?;
        let (records, count, allowed) = match operation {
            Operation::PutRecord => {
                let count = usize::from(input.record.is_some());
                (Vec::from_iter(input.record), count, 1..=1)
            }
            Operation::PutRecordBatch => (input.records.first, input.records.count, 1..=MAX_CALL_RECORDS),
            Operation::DescribeDeliveryStream => (Vec::new(), 0, 0..=0),
        };
        if !allowed.contains(&count) {
            let most = allowed.end();
            return Err(BadCall::Malformed(format!("the call has {count} records; it needs 1 to {most}")));
        }
        let mut bytes = 0;
        for (index, record) in records.iter().enumerate() {
            let len = base64_simd::STANDARD.decoded_length(record.data.as_bytes()).map_err(|_| not_base64(index))?;
            check_record(index, len, "")?;
            bytes += len;
        }
        if bytes > MAX_CALL_BYTES {
            return Err(BadCall::TooLarge(format!("the call has {bytes} bytes; the limit is {MAX_CALL_BYTES}")));
        }
        Ok(Self { operation, stream: input.delivery_stream_name, records })
    }

    pub fn record_count(&self) -> usize {
        self.records.len()
    }

    /// Writes a record to the start of `out`, and returns its size. All records together are smaller than the body.
    pub fn decode_record(&self, index: usize, out: &mut [u8]) -> Result<usize, BadCall> {
        let decoded = base64_simd::STANDARD.decode(self.records[index].data.as_bytes(), out.as_out());
        decoded.map(|record| record.len()).map_err(|_| not_base64(index))
    }
}

fn not_base64(index: usize) -> BadCall {
    BadCall::Malformed(format!("record {} is not base64", index + 1))
}

/// `state` says what was done to the record, if anything.
pub fn check_record(index: usize, bytes: usize, state: &str) -> Result<(), BadCall> {
    if bytes <= MAX_RECORD_BYTES {
        return Ok(());
    }
    Err(BadCall::TooLarge(format!("record {} has {bytes} bytes{state}; the limit is {MAX_RECORD_BYTES}", index + 1)))
}

#[derive(Serialize)]
#[serde(rename_all_fields = "PascalCase", untagged)]
enum Output<'a> {
    Put { encrypted: bool, record_id: RecordId },
    PutBatch { encrypted: bool, failed_put_count: usize, request_responses: Vec<Self> },
    Stored { record_id: RecordId },
    Failed { error_code: &'a str, error_message: &'a str },
}

/// The request's id, and the record's place in the request.
struct RecordId(Uuid, usize);

impl Serialize for RecordId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{}{:03}", self.0.simple(), self.1))
    }
}

/// The answer to a put, from each record's error code, if it has one.
pub fn put_reply<'a>(operation: Operation, failures: impl IntoIterator<Item = Option<&'a str>>) -> Response {
    let request_id = new_request_id();
    let mut request_responses = Vec::new();
    let mut failed_put_count = 0;
    for (index, failure) in failures.into_iter().enumerate() {
        if let Some(error_code) = failure {
            failed_put_count += 1;
            request_responses.push(Output::Failed { error_code, error_message: "the record was not stored" });
        } else {
            request_responses.push(Output::Stored { record_id: RecordId(request_id, index) });
        }
    }
    let output = match (operation, request_responses.first()) {
        (Operation::PutRecord, Some(Output::Failed { error_code, error_message })) => {
            return error_reply(StatusCode::INTERNAL_SERVER_ERROR, error_code, error_message);
        }
        (Operation::PutRecord, _) => Output::Put { encrypted: false, record_id: RecordId(request_id, 0) },
        _ => Output::PutBatch { encrypted: false, failed_put_count, request_responses },
    };
    response(StatusCode::OK, request_id, &output)
}

/// The answer to DescribeDeliveryStream, around the one entry of its `Destinations`.
pub fn description(stream: &str, arn: &str, mut destination: Value) -> Value {
    if let Some(fields) = destination.as_object_mut() {
        fields.insert("DestinationId".into(), "destinationId-000000000001".into());
    }
    json!({"DeliveryStreamDescription": {
        "DeliveryStreamName": stream,
        "DeliveryStreamARN": arn,
        "DeliveryStreamStatus": "ACTIVE",
        "DeliveryStreamType": "DirectPut",
        "VersionId": "1",
        "Destinations": [destination],
        "HasMoreDestinations": false,
    }})
}

/// For a stream whose account is not known.
pub fn placeholder_arn(region: &str, stream: &str) -> String {
    format!("arn:aws:firehose:{region}:000000000000:deliverystream/{stream}")
}

pub fn reply(output: &impl Serialize) -> Response {
    response(StatusCode::OK, new_request_id(), output)
}

pub fn error_reply(status: StatusCode, code: &str, message: &str) -> Response {
    response(status, new_request_id(), &json!({"__type": code, "message": message}))
}

/// From the kernel each time: a generator in this process would repeat itself in every restore of a Lambda snapshot.
fn new_request_id() -> Uuid {
    Uuid::new_v4()
}

fn response(status: StatusCode, request_id: Uuid, body: &impl Serialize) -> Response {
    let mut response = http::json_as(status, CONTENT_TYPE, body);
    if let Ok(value) = HeaderValue::from_str(request_id.hyphenated().encode_lower(&mut Uuid::encode_buffer())) {
        response.headers_mut().insert(REQUEST_ID_HEADER, value);
    }
    response
}
