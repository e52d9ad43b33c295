//! The Firehose-compatible API, as it is on the wire.

use std::collections::HashSet;
use std::net::{TcpListener, TcpStream};
use std::{io, thread};

use serde_json::{Value, json};

use super::{MIB, assert_mentions, count};
use crate::support::{PRIVATE, Reply, STREAM, Setup, Sidecar, wait_for};

pub fn signed(access_key: &str, region: &str) -> String {
    let scope = format!("{access_key}/20250101/{region}/firehose/aws4_request");
    format!("authorization: AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=00")
}

fn call(sidecar: &Sidecar, operation: &str, headers: &[&str], input: &Value) -> Reply {
    let target = format!("x-amz-target: Firehose_20150804.{operation}");
    sidecar.post_to("/", &[&[target.as_str()], headers].concat(), input.to_string())
}

fn record(data: &[u8]) -> Value {
    json!({"Data": base64_simd::STANDARD.encode_to_string(data)})
}

pub fn put_record(sidecar: &Sidecar, headers: &[&str], data: &[u8]) -> Reply {
    call(sidecar, "PutRecord", headers, &json!({"DeliveryStreamName": STREAM, "Record": record(data)}))
}

fn put_batch(sidecar: &Sidecar, records: &[&[u8]]) -> Reply {
    let records: Vec<_> = records.iter().map(|data| record(data)).collect();
    call(sidecar, "PutRecordBatch", &[], &json!({"DeliveryStreamName": STREAM, "Records": records}))
}

/// Returns the message.
#[track_caller]
pub fn assert_exception(reply: &Reply, status: u16, exception: &str) -> String {
    assert_eq!((reply.status, reply.json()["__type"].as_str()), (status, Some(exception)), "{reply:?}");
    assert_eq!(reply.header("content-type"), Some("application/x-amz-json-1.1"));
    assert!(reply.header("x-amzn-RequestId").is_some());
    reply.json()["message"].as_str().unwrap().into()
}

#[test]
fn answers_have_the_services_shape_and_ids_stay_unique_across_restarts() {
    let setup = Setup::new();
    let mut ids = HashSet::new();
    for _ in 0..2 {
        let sidecar = setup.start();
        let single = put_record(&sidecar, &[], b"a");
        assert_eq!((single.status, single.header("content-type")), (200, Some("application/x-amz-json-1.1")));
        let mut id = |entry: &Value| {
            let id = entry["RecordId"].as_str().unwrap().to_owned();
            assert!(!id.is_empty() && ids.insert(id.clone()));
            id
        };
        assert_eq!(single.json(), json!({"Encrypted": false, "RecordId": id(&single.json())}));
        let batch = put_batch(&sidecar, &[&b"a"[..]; 500]).json();
        let entries: Vec<_> = (0..500).map(|at| json!({"RecordId": id(&batch["RequestResponses"][at])})).collect();
        assert_eq!(batch, json!({"Encrypted": false, "FailedPutCount": 0, "RequestResponses": entries}));
    }
}

#[test]
fn records_arrive_byte_for_byte_whatever_they_hold() {
    let setup = Setup::new().set("delivery.packing", "off");
    let sidecar = setup.start();
    let records: [&[u8]; 5] = [b"{\n  \"a\": 1\n}", b"a,b\r\n", b"", b"\x00\xff\n\x1f\x8b", PRIVATE.as_bytes()];
    assert_eq!(put_batch(&sidecar, &records).status, 200);
    sidecar.flush();
    assert_eq!(setup.firehose.records(STREAM), records);
    sidecar.assert_adds_up(0, 5);
}

#[test]
fn the_shortest_records_have_room_for_their_newlines() {
    let setup = Setup::new().set("delivery.terminate_records", "true");
    let sidecar = setup.start();
    let input = json!({"DeliveryStreamName": STREAM, "Records": vec![[""]; 500]});
    assert_eq!(call(&sidecar, "PutRecordBatch", &[], &input).status, 200);
    sidecar.flush();
    assert_eq!(setup.firehose.records(STREAM).concat(), [b'\n'; 500]);
}

#[test]
fn terminate_records_adds_a_newline_where_there_is_none() {
    let setup = Setup::new().set("delivery.terminate_records", "true");
    let sidecar = setup.start();
    let longest = "x".repeat(1_023_999);
    assert_eq!(put_batch(&sidecar, &[b"a", b"b\n", longest.as_bytes()]).status, 200);
    let refusal = put_batch(&sidecar, &[b"c", &[b'x'; 1_024_000]]);
    assert_mentions(&assert_exception(&refusal, 400, "InvalidArgumentException"), &["record 2", "newline"]);
    super::assert_delivers(&setup, &sidecar, &["a", "b", &longest]);
}

#[test]
fn the_services_limits_hold_exactly() {
    let setup = Setup::new();
    let sidecar = setup.start();
    let bytes = vec![b'x'; 1_024_001];
    let (largest, rest) = (&bytes[1..], 4 * MIB - 4 * 1_024_000);
    assert_eq!(put_batch(&sidecar, &[largest, largest, largest, largest, &bytes[..rest]]).status, 200);
    for (refusal, limit) in [
        (put_batch(&sidecar, &[largest, largest, largest, largest, &bytes[..=rest]]), "4194304"),
        (put_batch(&sidecar, &[b"a", &bytes]), "1024000"),
        (put_record(&sidecar, &[], &bytes), "1024000"),
        (put_batch(&sidecar, &[&b"a"[..]; 501]), "1 to 500"),
        (put_batch(&sidecar, &[]), "1 to 500"),
    ] {
        assert_mentions(&assert_exception(&refusal, 400, "InvalidArgumentException"), &[limit]);
    }
    sidecar.flush();
    assert_eq!(setup.firehose.records(STREAM).concat().len(), 4 * MIB);
    sidecar.assert_adds_up(0, 5);
}

#[test]
fn a_bad_call_gets_the_services_exception_and_keeps_nothing() {
    let setup = Setup::new();
    let sidecar = setup.start();
    let input = |stream: &str, record: Value| json!({"DeliveryStreamName": stream, "Record": record});
    let (good, invalid) = (input(STREAM, record(b"a")), "InvalidArgumentException");
    for (operation, input, exception, cause) in [
        ("PutRecord", &input("other", record(b"a")), "ResourceNotFoundException", "\"other\""),
        ("PutRecord", &input(STREAM, json!({"Data": "not base64"})), invalid, "base64"),
        ("PutRecord", &input(STREAM, json!(PRIVATE)), invalid, "line 1, column"),
        ("PutRecord", &json!({"Record": record(b"a")}), invalid, "PutRecord request"),
        ("PutRecordBatch", &good, invalid, "0 records"),
        ("DescribeDeliveryStream", &input("other", json!(null)), "ResourceNotFoundException", "\"other\""),
        ("ListDeliveryStreams", &good, "UnknownOperationException", "ListDeliveryStreams"),
    ] {
        let message = assert_exception(&call(&sidecar, operation, &[], input), 400, exception);
        assert!(message.contains(cause) && !message.contains(PRIVATE), "{message}");
    }
    assert_exception(&call(&sidecar, "PutRecord", &["content-encoding: br"], &good), 400, invalid);
    let get = sidecar.connect().request("GET", "/", &["x-amz-target: Firehose_20150804.PutRecord"], "").unwrap();
    assert_exception(&get, 400, "UnknownOperationException");
    assert_eq!(count(&sidecar, "events_accepted_total"), 0);
}

#[test]
fn a_delivered_wait_that_runs_out_is_service_unavailable_with_the_cause() {
    let setup = Setup::new().set("spool.ack", "delivered");
    setup.firehose.on_put(|_| Some(crate::support::firehose::error(400, "AccessDeniedException")));
    let sidecar = setup.start();
    let message = assert_exception(&put_record(&sidecar, &[], b"a"), 504, "ServiceUnavailableException");
    assert_mentions(&message, &["firehose:PutRecordBatch"]);
    assert_eq!(count(&sidecar, "events_pending"), 1);
}

#[test]
fn a_call_signed_for_another_region_is_taken_with_a_warning() {
    let setup = Setup::new();
    let sidecar = setup.start();
    assert_eq!(put_record(&sidecar, &[], b"a").status, 200);
    sidecar.flush();
    assert_eq!(put_record(&sidecar, &[&signed(PRIVATE, "us-west-2")], b"a").status, 200);
    assert!(!sidecar.log().contains("signed for"));
    assert_eq!(put_record(&sidecar, &[&signed(PRIVATE, "eu-west-1")], b"a").status, 200);
    assert_mentions(&sidecar.wait_for_log("signed for"), &["WARN", "eu-west-1", "us-west-2"]);
}

#[test]
fn the_daemon_refuses_its_own_calls_and_names_the_variable() {
    // The daemon's port is known only once it runs, so its calls come back through a relay.
    let relay = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", relay.local_addr().unwrap());
    let setup = Setup::new().variable("AWS_ENDPOINT_URL_FIREHOSE", &endpoint).set("delivery.packing", "off");
    let sidecar = setup.start();
    sidecar.post("{}").assert_accepted(1);
    relay.set_nonblocking(true).unwrap();
    let (caller, _) = wait_for("a call", || relay.accept().ok());
    let listener = TcpStream::connect(sidecar.http()).unwrap();
    for (mut from, mut to) in [(caller.try_clone().unwrap(), listener.try_clone().unwrap()), (listener, caller)] {
        thread::spawn(move || io::copy(&mut from, &mut to));
    }
    assert_mentions(&sidecar.wait_for_log("calling itself"), &["ERROR", "AWS_ENDPOINT_URL_FIREHOSE"]);
    crate::support::wait_until("the refusal to be seen", || count(&sidecar, "operator_action_needed") == 1);
    assert_eq!((count(&sidecar, "events_accepted_total"), count(&sidecar, "events_pending")), (1, 1));

    let of_another_sidecar = format!("{}: 0123", standpipe::firehose::INSTANCE_HEADER);
    assert_eq!(put_record(&sidecar, &[&of_another_sidecar], b"a").status, 200);
}

#[test]
fn a_configured_stream_is_described_in_an_outage_and_each_reply_has_its_own_request_id() {
    let setup = super::outage();
    let sidecar = setup.start();
    let input = json!({"DeliveryStreamName": STREAM});
    let described = call(&sidecar, "DescribeDeliveryStream", &[&signed(PRIVATE, "us-west-2")], &input);
    let description = &described.json()["DeliveryStreamDescription"];
    assert_eq!(
        (&description["DeliveryStreamName"], &description["DeliveryStreamStatus"]),
        (&json!(STREAM), &json!("ACTIVE"))
    );
    assert_eq!(description["DeliveryStreamARN"], "arn:aws:firehose:us-west-2:000000000000:deliverystream/events");
    assert_eq!(description["Destinations"], json!([{"DestinationId": "destinationId-000000000001"}]));
    let replies = [described, put_record(&sidecar, &[], b"a"), put_batch(&sidecar, &[b"a"])];
    let ids: HashSet<_> = replies.iter().map(|reply| reply.header("x-amzn-RequestId").unwrap()).collect();
    assert_eq!(ids.len(), 3);
}
