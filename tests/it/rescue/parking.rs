//! When events move to the bucket, and what the sidecar then says of them.

use std::time::{Duration, Instant};

use super::*;
use crate::commands::lambda_host::Sandbox;
use crate::support::stand_in::Answer;
use crate::support::{STREAM, event, memory_mib};

#[test]
fn a_stop_in_an_outage_exits_0_and_a_new_volume_delivers_everything_once() {
    let (s3, sent) = (S3::start(), events(0..30_000, 700));
    park(&s3, &sent);
    assert!(s3.keys().len() > 1 && lines_in(&s3, "") == sent);

    let setup = setup(&s3);
    let sidecar = setup.start();
    setup.firehose.assert_gets(STREAM, &sent);
    wait_until_empty(&s3);
    wait_for_metric(&sidecar, "events_adopted_total", sent.len());
    assert_adds_up(&sidecar);
    wait_until("the scratch files to go", || !setup.path("spool/adopting-events").exists());
}

#[test]
fn events_of_the_largest_size_that_hardly_compress_come_back_whole() {
    let mut rng = fastrand::Rng::with_seed(4);
    let random_event = |_| format!("{{\"a\":\"{}\"}}", (0..1_023_991).map(|_| rng.alphanumeric()).collect::<String>());
    let (s3, sent) = (S3::start(), (0..7).map(random_event).collect::<Vec<_>>());
    park(&s3, &sent);
    let setup = setup(&s3).set("delivery.max_memory", "4MiB");
    let _sidecar = setup.start();
    setup.firehose.assert_gets(STREAM, &sent);
}

#[test]
fn parked_events_outlive_a_kill_and_the_volume() {
    let (s3, sent) = (S3::start(), events(0..500, 100));
    let first = setup(&s3).set("rescue.after", "1s");
    first.firehose.go_down();
    let sidecar = first.start();
    post(&sidecar, &sent);
    wait_for_metric(&sidecar, "events_parked_total", sent.len());
    assert_eq!((metric(&sidecar, "events_pending"), metric(&sidecar, "events_delivered_total")), (0, 0));
    drop((sidecar, first));

    s3.expire_claims();
    let second = setup(&s3);
    let _sidecar = second.start();
    second.firehose.assert_gets(STREAM, &sent);
}

#[test]
fn a_flush_says_where_parked_events_are_until_they_are_delivered_even_across_a_restart() {
    let (s3, sent) = (S3::start(), events(0..50, 100));
    let setup = setup(&s3).set("rescue.after", "1s");
    setup.firehose.go_down();
    let mut sidecar = setup.start();
    post(&sidecar, &sent[1..]);
    let post_with_key = |sidecar: &Sidecar| {
        sidecar.post_to("/v1/events?ack=delivered&timeout=200ms", &["Idempotency-Key: first"], &sent[0])
    };
    assert_eq!(post_with_key(&sidecar).status, 504);
    wait_for_metric(&sidecar, "events_parked_total", sent.len());
    let reply = post_with_key(&sidecar);
    assert!(reply.status == 504 && reply.body.contains(&format!("parked in s3://rescue/{FOLDER}")), "{reply:?}");
    assert!(failed_flush(&sidecar).contains(URL));
    assert_eq!(sidecar.stop(), 0);

    let sidecar = setup.start();
    assert!(failed_flush(&sidecar).contains(URL) && post_with_key(&sidecar).body.contains(URL));
    setup.firehose.recover();
    sidecar.flush();
    assert_eq!(post_with_key(&sidecar).status, 200);
    assert_eq!(setup.firehose.lines(STREAM), sent);
    assert_adds_up(&sidecar);
}

#[test]
fn a_quiet_stream_finds_out_by_itself_that_the_outage_is_over() {
    let (s3, sent) = (S3::start(), events(0..50, 100));
    let setup = setup(&s3).set("rescue.after", "1s");
    setup.firehose.script(|_, _| Some(error(400, "ResourceNotFoundException")));
    let sidecar = setup.start();
    post(&sidecar, &sent);
    wait_until("a try", || s3.calls().iter().any(|call| call.is_about_claim() && call.method == "DELETE"));
    assert_eq!(metric(&sidecar, "operator_action_needed"), 1);
    setup.firehose.recover();
    setup.firehose.assert_gets(STREAM, &sent);
    wait_for_metric(&sidecar, "operator_action_needed", 0);
    wait_for_metric(&sidecar, "rescue_events", 0);
}

#[test]
fn an_error_ends_when_another_sidecar_has_delivered_the_parked_events() {
    let (s3, sent) = (S3::start(), events(0..50, 100));
    let denied = setup(&s3).set("rescue.after", "1s");
    denied.firehose.script(|_, _| Some(error(400, "AccessDeniedException")));
    let sidecar = denied.start();
    post(&sidecar, &sent);
    wait_for_metric(&sidecar, "events_parked_total", 50);
    assert_eq!(metric(&sidecar, "operator_action_needed"), 1);

    let allowed = setup(&s3);
    let _other = allowed.start();
    allowed.firehose.assert_gets(STREAM, &sent);
    wait_for_metric(&sidecar, "operator_action_needed", 0);
    assert!(sidecar.get("/status").body.contains("\"ongoing\":false"));
    post(&sidecar, &events(50..51, 100));
    wait_for_metric(&sidecar, "operator_action_needed", 1);
}

#[test]
fn a_spool_that_is_nearly_full_makes_room() {
    let (s3, sent) = (S3::start(), events(0..40_000, 1000));
    let setup = setup(&s3).set("spool.max_size", "16MiB").set("listen.full_wait", "80s");
    setup.firehose.go_down();
    let mut sidecar = setup.start();
    post(&sidecar, &sent);
    assert_adds_up(&sidecar);
    assert_eq!(sidecar.stop(), 0);
    assert!(lines_in(&s3, "") == sent);
}

#[test]
fn a_healthy_stream_only_looks_once_however_long_its_events_may_linger() {
    let (s3, sent) = (S3::start(), events(0..5, 100));
    let setup = setup(&s3).set("rescue.after", "1s").set("delivery.linger", "1h");
    let mut sidecar = setup.start();
    wait_until("the first look", || !s3.calls().is_empty());
    post(&sidecar, &sent);
    setup.firehose.assert_gets(STREAM, &sent);
    assert_eq!((sidecar.stop(), s3.calls().len()), (0, 1));
}

#[test]
fn calls_that_hang_do_not_keep_their_events_from_being_parked_at_a_stop() {
    let (s3, sent) = (S3::start(), events(0..20_000, 1000));
    let setup = setup(&s3).set("delivery.max_memory", "4MiB").set("shutdown.timeout", "6s");
    setup.firehose.on_put(|_| Some(Answer::Silence));
    let mut sidecar = setup.start();
    post(&sidecar, &sent);
    assert_eq!(sidecar.stop(), 0);
    assert!(lines_in(&s3, "") == sent);
}

#[test]
fn the_events_of_a_call_that_times_out_are_parked_rather_than_sent_again() {
    let (s3, sent) = (S3::start(), events(0..50, 100));
    let setup = setup(&s3).set("rescue.after", "1s");
    setup.firehose.on_put(|_| Some(Answer::Silence));
    let sidecar = setup.start();
    post(&sidecar, &sent);
    wait_for_metric(&sidecar, "events_parked_total", sent.len());
    assert_eq!(lines_in(&s3, ""), sent);
}

#[test]
fn stuck_events_and_rejected_lines_are_set_apart_at_a_stop_and_not_adopted() {
    let (s3, sent) = (S3::start(), events(0..200, 100));
    let first = setup(&s3);
    always_refuse(&first, sent[7].clone());
    let mut sidecar = first.start();
    post(&sidecar, &sent);
    let mut lines = sidecar.connect_to_socket();
    lines.write("no event\n").unwrap();
    lines.half_close();
    wait_for_metric(&sidecar, "events_stuck", 1);
    assert_eq!(sidecar.stop(), 0);
    assert_eq!((lines_in(&s3, "stuck/"), lines_in(&s3, "")), (vec![sent[7].clone()], Vec::new()));
    assert!(matches!(&lines_in(&s3, "rejected/")[..], [line] if line.contains("no event")));
    assert!(!first.path("spool/stream-events/rejected.ndjson").exists());

    let second = setup(&s3);
    wait_for_metric(&second.start(), "rescue_objects_left", 1);
    assert!(second.firehose.lines(STREAM).is_empty());
    assert_eq!(second.output(&["spool", "drain", "--from", URL]).0, 0);
    second.firehose.assert_gets(STREAM, &sent[7..8]);
}

#[test]
fn opaque_records_survive_exactly_beside_events() {
    let (s3, record) = (S3::start(), (0..=255).collect::<Vec<u8>>());
    let first = setup(&s3);
    first.firehose.go_down();
    let mut sidecar = first.start();
    let data = base64_simd::STANDARD.encode_to_string(&record);
    let body = serde_json::json!({"DeliveryStreamName": STREAM, "Record": {"Data": data}}).to_string();
    let headers = ["X-Amz-Target: Firehose_20150804.PutRecord", "Content-Type: application/x-amz-json-1.1"];
    assert_eq!(sidecar.post_to("/", &headers, body).status, 200);
    post(&sidecar, &events(0..1, 64));
    assert_eq!(sidecar.stop(), 0);

    let second = setup(&s3).set("delivery.packing", "off");
    let _sidecar = second.start();
    wait_until_empty(&s3);
    assert_eq!(second.firehose.records(STREAM), [record, ndjson(&events(0..1, 64)).into()]);
}

#[test]
fn lambda_parks_before_a_freeze_and_adopts_in_a_later_invocation() {
    let s3 = S3::start();
    let setup = setup(&s3).set("spool.ack", "written").set("rescue.after", "1s");
    setup.firehose.script(|_, _| Some(error(400, "ResourceNotFoundException")));
    let mut sandbox = Sandbox::start(&setup);
    let id = sandbox.invoke(Duration::from_secs(900));
    post(&sandbox.extension, &events(0..3, 64));
    sandbox.finish(&id);
    assert_eq!((lines_in(&s3, ""), s3.keys().len()), (events(0..3, 64), 1));

    setup.firehose.recover();
    wait_until("the bucket to be empty", || {
        let id = sandbox.invoke(Duration::from_secs(900));
        sandbox.finish(&id);
        assert!(s3.keys().iter().all(|key| !key.contains("/claims/")), "a claim is frozen");
        s3.keys().is_empty()
    });
    setup.firehose.assert_gets(STREAM, &events(0..3, 64));
}

/// Set `PARK_MIB` for another size, and `PARK_RANDOM` for events that hardly compress.
#[test]
#[ignore = "a measurement, for a release build"]
fn a_full_spool_is_parked_within_the_default_stop_and_then_adopted() {
    let mib: usize = std::env::var("PARK_MIB").map_or(1024, |mib| mib.parse().unwrap());
    let random_bytes = if std::env::var_os("PARK_RANDOM").is_some() { 900 } else { 120 };
    let s3 = S3::start();
    let defaults = ["STANDPIPE_SHUTDOWN__TIMEOUT", "STANDPIPE_SHUTDOWN__QUIET"];
    let setup = defaults.into_iter().fold(setup(&s3), Setup::without_variable).set("listen.full_wait", "0s");
    let setup = setup.set("spool.max_size", &format!("{mib}MiB")).set("rescue.url", "");
    setup.firehose.go_down();
    let (filling, mut rng, mut accepted) = (setup.start(), fastrand::Rng::with_seed(1), 0);
    let body: String = {
        let line = |number| {
            let random: String = (0..random_bytes).map(|_| rng.alphanumeric()).collect();
            format!("{{\"id\":\"{random}\",\"event\":{}}}\n", event(number, 980 - random_bytes))
        };
        (0..1000).map(line).collect()
    };
    // The body is larger than the compressor's window, so repeating it helps that nothing.
    while filling.post_to("/v1/events?ack=written", &[], &body).status == 200 {
        accepted += 1000;
    }
    drop(filling);

    let setup = setup.set("rescue.url", URL);
    let (mut sidecar, started, mut peak_mib) = (setup.start(), Instant::now(), 0.0);
    sidecar.signal(nix::sys::signal::Signal::SIGTERM);
    while metric(&sidecar, "events_parked_total") < accepted * 9 / 10 {
        peak_mib = memory_mib(sidecar.pid(), "VmHWM");
        std::thread::sleep(Duration::from_millis(20));
    }
    assert_eq!(sidecar.exit_code(), 0);
    let (seconds, objects) = (started.elapsed().as_secs_f64(), s3.objects());
    let stored_mib = objects.iter().map(|(_, body)| body.len()).sum::<usize>() >> 20;
    println!(
        "{accepted} events, {seconds:.1} s, {} objects of {stored_mib} MiB, peak {peak_mib:.1} MiB",
        objects.len()
    );
    let count = |(_, body): &(String, bytes::Bytes)| memchr::memchr_iter(b'\n', &gunzip(body)).count();
    assert_eq!(objects.iter().map(count).sum::<usize>(), accepted);

    setup.firehose.recover();
    let (adopter, started) = (setup.start(), Instant::now());
    wait_for_metric(&adopter, "events_adopted_total", accepted);
    wait_until_empty(&s3);
    let (seconds, peak_mib) = (started.elapsed().as_secs_f64(), memory_mib(adopter.pid(), "VmHWM"));
    let metrics = adopter.get("/metrics").body;
    let cpu_seconds = metrics.lines().find_map(|line| line.strip_prefix("process_cpu_seconds_total ")).unwrap();
    println!("adopted in {seconds:.1} s, with {cpu_seconds} s of CPU time, peak {peak_mib:.1} MiB");
    assert_eq!(metric(&adopter, "events_delivered_total"), accepted);
}
