//! A backlog larger than memory. To measure one of 5 GiB, which needs that much room in `TMPDIR`:
//!
//!     BACKLOG_MIB=5120 cargo test spool::backlog -- --nocapture
#![cfg(target_os = "linux")]

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use crate::support::stand_in::{Answer, Backend, StandIn, plain_s3};
use hyper::HeaderMap;
use standpipe::emulator::protocol::Call;

use super::files::{Files, batch};
use super::number_from_environment;
use crate::support::firehose::is_put;
use crate::support::{Setup, events, memory_mib, wait_until};

const LIMIT_MIB: f64 = 64.0;
const EVENTS_PER_MIB: u64 = 1024;

/// Keeps nothing of what it gets.
#[derive(Default)]
struct LineCounter(AtomicU64);

impl Backend for LineCounter {
    fn answer(&self, call: Call, _: &HeaderMap) -> Answer {
        let lines: usize = call.records.iter().map(|record| memchr::memchr_iter(b'\n', record).count()).sum();
        self.0.fetch_add(lines as u64, Ordering::Relaxed);
        if is_put(&call) { Answer::Put(vec![None; call.records.len()]) } else { Answer::Destination(plain_s3("GZIP")) }
    }
}

#[test]
fn a_backlog_larger_than_the_memory_limit_drains_within_it() {
    let (mib, counter) = (number_from_environment("BACKLOG_MIB", 80), Arc::new(LineCounter::default()));
    let firehose = StandIn::start(counter.clone()).unwrap();
    let setup = Setup::new()
        .variable("AWS_ENDPOINT_URL", &format!("http://{}", firehose.address))
        .set("spool.max_size", &format!("{}MiB", mib + 1024))
        .set("log.level", "info");
    // One frame fewer leaves the last segment nearly full and unsealed, which makes the slowest start.
    let (total, frame) = (mib * EVENTS_PER_MIB - 64, batch(&events(0..64, 1023)));
    Files::of(&setup).append(std::iter::repeat_n(frame, total as usize / 64)).close().unwrap();

    let started = Instant::now();
    let sidecar = setup.start();
    println!(
        "{mib} MiB: ready after {:.0?}, peak RSS {:.1} MiB",
        started.elapsed(),
        memory_mib(sidecar.pid(), "VmHWM")
    );
    let mut delivered = 0;
    for quarter in 1..=4 {
        while delivered < total * quarter / 4 {
            wait_until("delivery to go on", || counter.0.load(Ordering::Relaxed) > delivered);
            delivered = counter.0.load(Ordering::Relaxed);
        }
        println!(
            "{quarter}/4 drained after {:.1?}, peak RSS {:.1} MiB",
            started.elapsed(),
            memory_mib(sidecar.pid(), "VmHWM")
        );
    }
    sidecar.flush();
    sidecar.assert_adds_up(total as usize, counter.0.load(Ordering::Relaxed) as usize);
    assert!(memory_mib(sidecar.pid(), "VmHWM") < LIMIT_MIB);
}
