//! The bytes that a producer writes for a run of events.

use std::io::{self, Write};
use std::ops::Range;

use flate2::{Compression, write::GzEncoder};

use crate::events::Events;
use crate::firehose::{REGION, STREAM};
use crate::forward::Messages;
use crate::options::{Body, Shape, Via};

/// The cheapest level that builds Huffman tables, as clients' defaults do. A higher one would starve the daemon.
const GZIP_LEVEL: u32 = 2;

/// Builds one request after another in the same buffers.
pub struct Requests<'a> {
    shape: Shape,
    events: &'a Events,
    streams: &'a [String],
    /// The start of the HTTP head, for each stream.
    heads: Vec<String>,
    messages: Messages<'a>,
    record: Vec<u8>,
    body: Vec<u8>,
    wire: Vec<u8>,
}

impl<'a> Requests<'a> {
    /// For `Body::Pretty`, `events` must be indented already, and for `Record::Map` in MessagePack.
    pub fn new(shape: Shape, events: &'a Events, streams: &'a [String]) -> Self {
        let heads = streams.iter().map(|stream| head(shape, stream)).collect();
        let messages = Messages::new(shape, events);
        Self { shape, events, streams, heads, messages, record: Vec::new(), body: Vec::new(), wire: Vec::new() }
    }

    /// The request for `seqs`. Attempts count from 1, and differ in nothing but what an SDK would change.
    pub fn build(&mut self, stream: usize, seqs: Range<u64>, attempt: u32) -> &[u8] {
        if self.shape.via == Via::Forward {
            self.wire.clear();
            self.messages.write(&self.streams[stream], seqs, &mut self.wire).expect("writing to memory");
            return &self.wire;
        }
        self.write_body(stream, seqs.clone()).expect("writing to memory");
        if self.shape.via.is_lines() {
            return &self.body;
        }
        self.write_head(stream, seqs.start, attempt).expect("writing to memory");
        self.wire.extend_from_slice(&self.body);
        &self.wire
    }

    fn write_head(&mut self, stream: usize, first_seq: u64, attempt: u32) -> io::Result<()> {
        self.wire.clear();
        self.wire.extend_from_slice(self.heads[stream].as_bytes());
        if self.shape.keys {
            let key = format!("00000000-0000-4000-8000-{first_seq:012x}");
            if matches!(self.shape.body, Body::PutRecord | Body::PutRecordBatch) {
                write!(self.wire, "amz-sdk-invocation-id: {key}\r\namz-sdk-request: attempt={attempt}\r\n")?;
            } else {
                write!(self.wire, "idempotency-key: {key}\r\n")?;
            }
        }
        write!(self.wire, "content-length: {}\r\n\r\n", self.body.len())
    }

    fn write_body(&mut self, stream: usize, seqs: Range<u64>) -> io::Result<()> {
        let name = &self.streams[stream];
        self.body.clear();
        match self.shape.body {
            Body::Ndjson | Body::Pretty => self.events.write_lines(seqs, &mut self.body),
            Body::Array => self.write_array(seqs, |this, seq| this.events.write(seq, &mut this.body)),
            Body::PutRecord => {
                write!(self.body, r#"{{"DeliveryStreamName":"{name}","Record":"#)?;
                self.write_record(seqs);
                self.body.push(b'}');
            }
            Body::PutRecordBatch => {
                write!(self.body, r#"{{"DeliveryStreamName":"{name}","Records":"#)?;
                self.write_array(seqs, |this, seq| this.write_record(seq..seq + 1));
                self.body.push(b'}');
            }
        }
        if self.shape.gzip {
            self.body = gzip(&self.body)?;
        }
        Ok(())
    }

    fn write_array(&mut self, seqs: Range<u64>, write_item: impl Fn(&mut Self, u64)) {
        self.body.push(b'[');
        for seq in seqs.clone() {
            if seq > seqs.start {
                self.body.push(b',');
            }
            write_item(self, seq);
        }
        self.body.push(b']');
    }

    fn write_record(&mut self, seqs: Range<u64>) {
        self.record.clear();
        self.events.write_lines(seqs, &mut self.record);
        self.body.extend_from_slice(br#"{"Data":""#);
        base64_simd::STANDARD.encode_append(&self.record, &mut self.body);
        self.body.extend_from_slice(br#""}"#);
    }
}

/// The HTTP head for `stream`, without the headers that differ from one request to the next.
fn head(shape: Shape, stream: &str) -> String {
    let (path, kind) = match shape.body {
        Body::PutRecord => ("/".into(), sdk_headers("PutRecord")),
        Body::PutRecordBatch => ("/".into(), sdk_headers("PutRecordBatch")),
        Body::Ndjson | Body::Array | Body::Pretty => (events_path(stream), "content-type: application/json\r\n".into()),
    };
    let encoding = if shape.gzip { "content-encoding: gzip\r\n" } else { "" };
    // The side that closes first keeps the port in TIME_WAIT, and the producers would run out of ports.
    let connection = if shape.reconnect { "connection: close\r\n" } else { "" };
    format!("POST {path} HTTP/1.1\r\nhost: localhost\r\n{kind}{encoding}{connection}")
}

pub fn events_path(stream: &str) -> String {
    if stream == STREAM { "/v1/events".into() } else { format!("/v1/streams/{stream}/events") }
}

pub fn gzip(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::new(GZIP_LEVEL));
    encoder.write_all(body)?;
    encoder.finish()
}

/// The daemon reads the signature's region, and does not check the rest.
pub fn sdk_headers(operation: &str) -> String {
    format!(
        "content-type: application/x-amz-json-1.1\r\n\
         x-amz-target: Firehose_20150804.{operation}\r\n\
         x-amz-date: 20270102T110000Z\r\n\
         authorization: AWS4-HMAC-SHA256 Credential=bench/20270102/{REGION}/firehose/aws4_request, \
         SignedHeaders=content-type;host;x-amz-date;x-amz-target, Signature={:064}\r\n",
        0
    )
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use serde_json::Value;

    use super::*;
    use crate::options::Content;

    const SEQS: Range<u64> = 7..10;

    fn events() -> Events {
        Events::new(300, Content::Log, 1)
    }

    fn lines() -> String {
        let mut lines = Vec::new();
        events().write_lines(SEQS, &mut lines);
        String::from_utf8(lines).unwrap()
    }

    /// The head and body of a request that is not the first in its buffers.
    fn request(body: Body, gzip: bool, events: &Events) -> (String, Vec<u8>) {
        let streams = [STREAM.into()];
        let mut requests = Requests::new(Shape { body, gzip, ..Shape::default() }, events, &streams);
        requests.build(0, 0..5, 1);
        let wire = requests.build(0, SEQS, 1);
        let (head, body) = wire.split_at(memchr::memmem::find(wire, b"\r\n\r\n").unwrap() + 4);
        let head = String::from_utf8(head.into()).unwrap();
        assert!(head.ends_with(&format!("\r\ncontent-length: {}\r\n\r\n", body.len())));
        (head, body.into())
    }

    fn data(record: &Value) -> String {
        String::from_utf8(base64_simd::STANDARD.decode_to_vec(record["Data"].as_str().unwrap()).unwrap()).unwrap()
    }

    #[test]
    fn a_retry_keeps_its_key_and_another_request_has_its_own() {
        let (events, streams) = (events(), [STREAM.into()]);
        let text = |body, seqs, attempt| {
            let mut requests = Requests::new(Shape { body, keys: true, ..Shape::default() }, &events, &streams);
            String::from_utf8(requests.build(0, seqs, attempt).into()).unwrap()
        };
        let key = |text: String| text.lines().find(|line| line.starts_with("idempotency-key: ")).unwrap().to_owned();
        assert_eq!(text(Body::Ndjson, SEQS, 1), text(Body::Ndjson, SEQS, 2));
        assert_ne!(key(text(Body::Ndjson, SEQS, 1)), key(text(Body::Ndjson, 10..13, 1)));
        let retry = text(Body::PutRecord, SEQS, 2);
        assert!(retry.contains("\r\namz-sdk-request: attempt=2\r\n"));
        assert_eq!(retry.replace("attempt=2", "attempt=1"), text(Body::PutRecord, SEQS, 1));
    }

    #[test]
    fn an_array_holds_the_events_as_they_are() {
        let expected = format!("[{}]", lines().trim_end().replace('\n', ","));
        assert_eq!(request(Body::Array, false, &events()).1, expected.as_bytes());
    }

    #[test]
    fn pretty_events_are_the_originals_once_breaks_and_indentation_go() {
        let body = String::from_utf8(request(Body::Pretty, false, &events().indented()).1).unwrap();
        assert!(body.lines().count() > 40);
        assert_eq!(serde_json::Deserializer::from_str(&body).into_iter::<Value>().flatten().count(), 3);
        assert_eq!(body.lines().map(str::trim_start).collect::<String>(), lines().replace('\n', ""));
    }

    #[test]
    fn a_gzip_body_says_so_and_inflates_to_the_events() {
        let (head, body) = request(Body::Ndjson, true, &events());
        let mut inflated = String::new();
        flate2::read::GzDecoder::new(&body[..]).read_to_string(&mut inflated).unwrap();
        assert!(head.contains("\r\ncontent-encoding: gzip\r\n"));
        assert_eq!(inflated, lines());
    }

    #[test]
    fn put_record_has_all_events_in_one_record() {
        let (head, body) = request(Body::PutRecord, false, &events());
        assert!(head.contains("\r\nx-amz-target: Firehose_20150804.PutRecord\r\n"));
        assert_eq!(data(&serde_json::from_slice::<Value>(&body).unwrap()["Record"]), lines());
    }

    #[test]
    fn put_record_batch_has_a_record_for_each_event() {
        let (head, body) = request(Body::PutRecordBatch, false, &events());
        assert!(head.contains("\r\nx-amz-target: Firehose_20150804.PutRecordBatch\r\n"));
        let call: Value = serde_json::from_slice(&body).unwrap();
        let records: Vec<_> = call["Records"].as_array().unwrap().iter().map(data).collect();
        assert_eq!(records, lines().split_inclusive('\n').collect::<Vec<_>>());
    }
}
