//! Reads calls as the service does, and words its descriptions.

use bytes::Bytes;
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::{HeaderMap, StatusCode};
use serde_json::{Value, json};

use crate::firehose::limits::MAX_CALL_BYTES;
use crate::firehose::wire::{self, BadCall, Operation};
use crate::http::Response;

/// A call that the service would refuse.
pub struct InvalidCall {
    code: &'static str,
    pub reason: String,
}

impl InvalidCall {
    pub fn reply(&self) -> Response {
        wire::error_reply(StatusCode::BAD_REQUEST, self.code, &self.reason)
    }
}

/// A valid call, with its records decoded.
pub struct Call {
    pub operation: Operation,
    pub stream: String,
    pub records: Vec<Vec<u8>>,
}

/// None if the body breaks off, or is far too large.
pub async fn read_body(body: Incoming) -> Option<Bytes> {
    Some(Limited::new(body, 4 * MAX_CALL_BYTES).collect().await.ok()?.to_bytes())
}

pub fn parse_call(headers: &HeaderMap, body: &[u8]) -> Result<Call, InvalidCall> {
    let target = headers.get(wire::TARGET_HEADER);
    let Some(operation) = target.and_then(|target| Operation::of_target(target.as_bytes())) else {
        return Err(InvalidCall { code: "UnknownOperationException", reason: "the operation is unknown".into() });
    };
    decode(operation, body)
        .map_err(|reason| InvalidCall { code: "InvalidArgumentException", reason: reason.to_string() })
}

fn decode(operation: Operation, body: &[u8]) -> Result<Call, BadCall> {
    let call = wire::Call::parse(operation, body)?;
    let (mut records, mut record) = (Vec::new(), vec![0; body.len()]);
    for index in 0..call.record_count() {
        let len = call.decode_record(index, &mut record)?;
        records.push(record[..len].to_vec());
    }
    Ok(Call { operation, stream: call.stream, records })
}

/// The reply to DescribeDeliveryStream, around one entry of its `Destinations`.
pub fn description(stream: &str, destination: Value) -> Value {
    wire::description(stream, &wire::placeholder_arn("us-east-1", stream), destination)
}

/// S3 with no processor. `compression` is `GZIP` or `UNCOMPRESSED`.
pub fn plain_s3(compression: &str) -> Value {
    let bucket = json!({
        "RoleARN": "arn:aws:iam::000000000000:role/firehose",
        "BucketARN": "arn:aws:s3:::standpipe-dev",
        "CompressionFormat": compression,
    });
    json!({"S3DestinationDescription": bucket, "ExtendedS3DestinationDescription": bucket})
}
