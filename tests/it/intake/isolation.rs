//! A full stream, or a crowd that misbehaves, stops nobody else.

use std::io::ErrorKind;
use std::net::TcpStream;
use std::thread;

use nix::sys::signal::Signal;

use super::{
    MIB, allow_many_files, assert_delivers, assert_mentions, count, counts, fill_spool, outage, request,
    wait_for_accepted, zstd,
};
use crate::support::client::head;
use crate::support::{Connection, STREAM, Setup, Sidecar, event, events, wait_until};

const LIMIT: usize = 128;
/// More than the limit and a listener's reserve.
const CROWD: usize = LIMIT + 30;
/// More than all the slots of all kinds.
const MULTITUDE: usize = 6 * LIMIT;

fn two_streams() -> Setup {
    allow_many_files();
    outage().file("[[streams]]\nname = 'other'\nsocket = 'other.sock'")
}

fn two_streams_and_few_slots() -> Setup {
    two_streams().set("listen.max_connections", &LIMIT.to_string())
}

/// Leaves too little room for a read of lines.
fn fill_to_the_brim(sidecar: &Sidecar) -> Vec<String> {
    let (mut accepted, _) = fill_spool(sidecar);
    loop {
        let event = event(2_000_000 + accepted.len(), 100_000);
        if sidecar.post(&event).status != 200 {
            return accepted;
        }
        accepted.push(event);
    }
}

/// Leaves less room than 100 KB.
fn fill_without_refusal(sidecar: &Sidecar) {
    for event in [events(0..16, 1_000_000), events(16..23, 100_000)].concat() {
        sidecar.post(event).assert_accepted(1);
    }
}

fn count_answered(clients: &mut [Connection<TcpStream>]) -> usize {
    let mut answered = 0;
    for client in clients {
        client.socket().set_nonblocking(true).unwrap();
        answered += usize::from(client.socket().peek(&mut [0]).is_ok());
    }
    answered
}

#[track_caller]
fn assert_other_stream_is_served(sidecar: &Sidecar) {
    let path = "/v1/streams/other/events";
    sidecar.post_to(path, &[], "{}").assert_accepted(1);
    sidecar.connect_to_socket().request("POST", path, &[], "{}").unwrap().assert_accepted(1);
}

#[test]
fn writers_that_a_full_stream_holds_up_lock_nobody_out_and_lose_nothing() {
    let setup = two_streams_and_few_slots();
    let sidecar = setup.start();
    let mut expected = fill_to_the_brim(&sidecar);
    for event in events(0..CROWD, 1000) {
        sidecar.connect_to_socket().write(format!("{event}\n")).unwrap();
        expected.push(event);
    }
    assert_other_stream_is_served(&sidecar);
    setup.firehose.recover();
    wait_for_accepted(&sidecar, expected.len());
    assert_delivers(&setup, &sidecar, &expected);
}

#[test]
fn clients_that_say_nothing_give_way_and_none_loses_a_line_untold() {
    let setup = two_streams_and_few_slots();
    let sidecar = setup.start();
    let silent: Vec<_> = (0..MULTITUDE).map(|_| sidecar.connect_to_socket()).collect();
    assert_other_stream_is_served(&sidecar);
    let mut written = 0;
    for mut client in silent {
        match client.write("{}\n") {
            Ok(()) => {
                assert_eq!(client.half_close(), counts(1, 0));
                written += 1;
            }
            Err(error) => assert_eq!(error.kind(), ErrorKind::BrokenPipe),
        }
    }
    assert!(written > 0 && written < MULTITUDE);
    assert_eq!(count(&sidecar, "events_accepted_total"), written);
}

/// Connects a crowd while another stream's client keeps its connection, which fails if that is closed for theirs.
fn crowd_beside_a_kept_connection<C>(sidecar: &Sidecar, size: usize, join: impl Fn(usize) -> C) -> Vec<C> {
    let mut kept = sidecar.connect();
    let mut crowd = Vec::new();
    for number in 0..size {
        crowd.push(join(number));
        kept.request("POST", "/v1/streams/other/events", &[], "{}").unwrap().assert_accepted(1);
    }
    crowd
}

#[test]
fn more_silent_clients_than_the_limit_cost_nobody_a_connection() {
    let setup = two_streams_and_few_slots();
    let sidecar = setup.start();
    for mut client in crowd_beside_a_kept_connection(&sidecar, 2 * LIMIT, |_| sidecar.connect()) {
        client.request("POST", "/", &[], "{}").unwrap().assert_accepted(1);
    }
}

#[test]
fn requests_that_a_full_stream_holds_up_give_way_before_any_other_connection() {
    let setup = two_streams_and_few_slots().set("listen.full_wait", "1h");
    let sidecar = setup.start();
    fill_without_refusal(&sidecar);
    let large = event(0, 100_000);
    let stalled = head("POST", "/", &[], large.len());
    for (request, status) in
        [(request(&large), 503), (stalled, 503), (head("POST", "/v1/flush?timeout=1h", &[], 0), 504)]
    {
        let mut crowd = crowd_beside_a_kept_connection(&sidecar, 2 * LIMIT, |_| {
            let mut client = sidecar.connect();
            client.write(&request).unwrap();
            client
        });
        assert_eq!(crowd[0].reply().unwrap().status, status);
    }
}

#[test]
fn a_full_streams_writers_leave_the_shared_slots_to_others() {
    let setup = two_streams_and_few_slots();
    let sidecar = setup.start();
    let mut expected = fill_to_the_brim(&sidecar);
    let lines = events(0..3 * LIMIT, 1000);
    let write = |number: usize| sidecar.connect_to_socket().write(format!("{}\n", lines[number])).unwrap();
    crowd_beside_a_kept_connection(&sidecar, lines.len(), write);
    let mut others: Vec<_> = (0..20).map(|_| Connection::unix(&setup.path("other.sock")).unwrap()).collect();
    others.iter_mut().for_each(|writer| writer.write("{}\n").unwrap());
    for writer in others.into_iter().rev() {
        assert_eq!(writer.half_close(), counts(1, 0));
    }
    setup.firehose.recover();
    expected.extend(lines);
    wait_for_accepted(&sidecar, expected.len());
    assert_delivers(&setup, &sidecar, &expected);
}

#[test]
fn writers_that_wait_for_a_slot_keep_their_stream_through_a_reload() {
    allow_many_files();
    let setup = outage().set("listen.max_connections", "20").file("[[streams]]\nname = 'old'\nsocket = 'old.sock'");
    let sidecar = setup.start();
    let mut expected = [events(0..16, 1_000_000), events(16..23, 100_000)].concat();
    expected.iter().for_each(|event| sidecar.post_to("/v1/streams/old/events", &[], event).assert_accepted(1));
    let connect = || Connection::unix(&setup.path("old.sock")).unwrap();
    let line = event(23, 1000);
    connect().write(format!("{line}\n")).unwrap();
    expected.push(line);
    // These need little room or none, and so do not wait.
    (0..30).for_each(|_| assert_eq!(connect().half_close(), counts(0, 0)));
    let mut short = connect();
    short.write("{}\n").unwrap();
    assert_eq!(short.half_close(), counts(1, 0));
    expected.push("{}".into());

    std::fs::write(setup.path("config.toml"), "").unwrap();
    assert_mentions(&setup.output(&["reload"]).1, &["old is removed"]);
    setup.firehose.recover();
    setup.firehose.assert_gets("old", &expected);
}

#[test]
fn a_retry_for_a_full_stream_is_recognised_while_memory_is_busy() {
    let setup = two_streams();
    let sidecar = setup.start();
    let post = || sidecar.post_to("/", &["idempotency-key: one"], event(0, 1_000_000));
    post().assert_accepted(1);
    fill_spool(&sidecar);
    let mut holder = sidecar.connect();
    holder.write(head("POST", "/v1/streams/other/events", &[], 2 * MIB) + &" ".repeat(MIB)).unwrap();
    wait_until("the memory to be busy", || sidecar.post("x".repeat(1_000_000)).status == 503);
    post().assert_accepted(1);
}

#[test]
fn in_a_crowd_a_long_head_is_read_when_its_end_has_come() {
    allow_many_files();
    let setup = Setup::new();
    let sidecar = setup.start();
    let mut crowd: Vec<_> = (0..CROWD).map(|_| sidecar.connect()).collect();
    let request = head("POST", "/", &[&format!("x-filler: {}", "x".repeat(7000))], 2) + "{}";
    for piece in request.as_bytes().chunks(2000) {
        crowd.iter_mut().for_each(|client| client.write(piece).unwrap());
        sidecar.post("{}").assert_accepted(1);
    }
    crowd.iter_mut().for_each(|client| client.reply().unwrap().assert_accepted(1));
    sidecar.post_to("/", &[&format!("x-filler: {}", "x".repeat(9000))], "{}").assert_refused(431, "head_too_large");
}

#[test]
fn bodies_for_a_full_stream_wait_for_room_without_memory() {
    let record = base64_simd::STANDARD.encode_to_string(event(0, 1_000_000));
    let call = format!(r#"{{"DeliveryStreamName": "{STREAM}", "Record": {{"Data": "{record}"}}}}"#);
    let sdk_request = head("POST", "/", &["x-amz-target: Firehose_20150804.PutRecord"], call.len()) + &call;
    for request in [request(&event(0, 1_000_000)), sdk_request] {
        let setup = two_streams().set("listen.full_wait", "1h");
        let sidecar = setup.start();
        fill_without_refusal(&sidecar);
        // Four times the pool for bodies. Those that get memory must give it up for the other stream's request.
        let mut crowd = [(); 32].map(|()| sidecar.connect());
        crowd.iter_mut().for_each(|client| client.write(&request[..100_000]).unwrap());
        sidecar.post_to("/v1/streams/other/events", &[], events(0..8, 1_000_000).concat()).assert_accepted(8);
        let refused = count_answered(&mut crowd);
        assert!(refused < 8, "{refused} had taken memory");
    }
}

#[test]
fn abandoned_waits_and_stalled_bodies_give_way() {
    let flush = head("POST", "/v1/flush?timeout=1h", &[], 0);
    let delivered = head("POST", "/?ack=delivered&timeout=1h", &[], 2) + "{}";
    for request in [flush, delivered, head("POST", "/", &[], 1000), "POST / HTTP/1.1\r\n".into()] {
        let setup = two_streams_and_few_slots();
        let sidecar = setup.start();
        sidecar.post("{}").assert_accepted(1);
        let mut crowd: Vec<_> = (0..CROWD).map(|_| sidecar.connect()).collect();
        for client in &mut crowd {
            // One that was slow to speak may have had to give way already.
            let _ = client.write(&request);
        }
        if request.contains("timeout") {
            crowd.clear();
        }
        assert_other_stream_is_served(&sidecar);
    }
}

#[test]
fn long_lines_that_a_full_stream_holds_up_leave_memory_for_another_streams() {
    let setup = two_streams().set("listen.max_memory", "4MiB");
    let sidecar = setup.start();
    let lines = events(0..40, 1_000_000);
    thread::scope(|scope| {
        // Each line begins while the spool has room, so that all of them hold memory when it is full.
        let mut writers: Vec<_> = lines.iter().map(|_| sidecar.connect_to_socket()).collect();
        writers.iter_mut().zip(&lines).for_each(|(writer, line)| writer.write(&line[..100_000]).unwrap());
        for (mut writer, line) in writers.into_iter().zip(&lines) {
            scope.spawn(move || {
                writer.write(format!("{}\n", &line[100_000..])).unwrap();
                assert_eq!(writer.half_close(), counts(1, 0));
            });
        }
        wait_for_accepted(&sidecar, 15);
        for bytes in [20_000, 1_000_000] {
            let mut other = Connection::unix(&setup.path("other.sock")).unwrap();
            other.write(event(0, bytes) + "\n").unwrap();
            assert_eq!(other.half_close(), counts(1, 0));
        }
        sidecar.post_to("/v1/streams/other/events", &[], events(0..2, 1_000_000).concat()).assert_accepted(2);
        setup.firehose.recover();
    });
    assert_delivers(&setup, &sidecar, &lines);
}

#[test]
fn a_small_post_overtakes_a_hundred_bodies_that_inflate_to_the_limit() {
    let setup = Setup::new().set("spool.ack", "written");
    let sidecar = setup.start();
    let body = zstd(&vec![b' '; 8 * MIB]);
    let inflating = [head("POST", "/", &["content-encoding: zstd"], body.len()).as_bytes(), &body].concat();
    sidecar.signal(Signal::SIGSTOP);
    let mut crowd = [(); 100].map(|()| sidecar.connect());
    crowd.iter_mut().for_each(|client| client.write(&inflating).unwrap());
    let mut last = sidecar.connect();
    last.write(request("{}")).unwrap();
    sidecar.signal(Signal::SIGCONT);
    last.reply().unwrap().assert_accepted(1);
    sidecar.signal(Signal::SIGSTOP);
    let answered = count_answered(&mut crowd);
    assert!(answered < 50, "{answered} were answered first");
}
