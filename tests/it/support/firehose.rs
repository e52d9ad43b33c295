//! The project's stand-in, with a script for faults and a log of what it stored.

use std::collections::HashMap;
use std::panic::Location;
use std::sync::Arc;

use crate::support::stand_in::{Answer, Backend, StandIn, plain_s3};
use hyper::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use standpipe::emulator::protocol::Call;
use standpipe::firehose::wire::Operation;

use super::wait_until;

/// `None` leaves the call to be answered as a healthy, plain S3 stream would.
type Script = Box<dyn FnMut(&Call, &HeaderMap) -> Option<Answer> + Send>;

#[derive(Default)]
struct Recorder {
    script: Mutex<Option<Script>>,
    stored: Mutex<Vec<(String, Vec<u8>)>>,
    refusals: Mutex<Vec<String>>,
}

impl Backend for Recorder {
    fn answer(&self, call: Call, headers: &HeaderMap) -> Answer {
        let scripted = self.script.lock().as_mut().and_then(|script| script(&call, headers));
        let answer = scripted.unwrap_or_else(|| match call.operation {
            Operation::DescribeDeliveryStream => Answer::Destination(plain_s3("GZIP")),
            _ => Answer::Put(vec![None; call.records.len()]),
        });
        if let Answer::Put(failures) = &answer {
            let stored = call.records.into_iter().zip(failures).filter(|(_, failure)| failure.is_none());
            self.stored.lock().extend(stored.map(|(record, _)| (call.stream.clone(), record)));
        }
        answer
    }

    fn refused(&self, reason: &str) {
        self.refusals.lock().push(reason.into());
    }
}

/// The lines that a stream had when `assert_gets` last passed for it.
struct Confirmed {
    lines: Vec<String>,
    asserted_at: &'static Location<'static>,
}

/// Dropping it checks that no call broke a limit, and that no line came again after `assert_gets` had seen it.
pub struct Firehose {
    pub stand_in: StandIn,
    recorder: Arc<Recorder>,
    /// By stream.
    confirmed: Mutex<HashMap<String, Confirmed>>,
}

impl Firehose {
    pub fn start() -> Self {
        let recorder = Arc::new(Recorder::default());
        Self { stand_in: StandIn::start(recorder.clone()).unwrap(), recorder, confirmed: Mutex::default() }
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.stand_in.address)
    }

    pub fn script(&self, script: impl FnMut(&Call, &HeaderMap) -> Option<Answer> + Send + 'static) {
        *self.recorder.script.lock() = Some(Box::new(script));
    }

    /// Scripts only the puts.
    pub fn on_put(&self, mut script: impl FnMut(&Call) -> Option<Answer> + Send + 'static) {
        self.script(move |call, _| is_put(call).then(|| script(call)).flatten());
    }

    pub fn go_down(&self) {
        self.script(|_, _| Some(error(503, "ServiceUnavailableException")));
    }

    pub fn recover(&self) {
        *self.recorder.script.lock() = None;
    }

    /// In the order in which they were stored.
    pub fn records(&self, stream: &str) -> Vec<Vec<u8>> {
        self.recorder.stored.lock().iter().filter(|(name, _)| name == stream).map(|(_, data)| data.clone()).collect()
    }

    /// The lines of the records joined as in S3, sorted, duplicates included.
    pub fn lines(&self, stream: &str) -> Vec<String> {
        let text = String::from_utf8(self.records(stream).concat()).unwrap();
        let mut lines: Vec<_> = text.split_terminator('\n').map(String::from).collect();
        lines.sort();
        lines
    }

    /// Waits for as many lines, and asserts that they are exactly these, in any order.
    ///
    /// Other lines may follow. A further copy of one of these fails the test at its end, unless a later call expects it.
    #[track_caller]
    pub fn assert_gets(&self, stream: &str, expected: &[impl AsRef<str>]) {
        let mut expected: Vec<_> = expected.iter().map(AsRef::as_ref).collect();
        expected.sort_unstable();
        let newlines = |(name, data): &(String, Vec<u8>)| {
            if name == stream { memchr::memchr_iter(b'\n', data).count() } else { 0 }
        };
        wait_until("the events to reach Firehose", || {
            self.recorder.stored.lock().iter().map(newlines).sum::<usize>() >= expected.len()
        });
        let lines = self.lines(stream);
        let difference = lines.iter().zip(&expected).find(|(got, wanted)| got != *wanted);
        assert!(difference.is_none(), "{:.300}", format!("(got, wanted) = {difference:?}"));
        assert_eq!(lines.len(), expected.len());
        self.confirmed.lock().insert(stream.into(), Confirmed { lines, asserted_at: Location::caller() });
    }

    fn assert_no_late_duplicates(&self, stream: &str, confirmed: &Confirmed) {
        let mut copies_left: HashMap<&[u8], usize> = HashMap::new();
        for line in &confirmed.lines {
            *copies_left.entry(line.as_bytes()).or_default() += 1;
        }
        let stored = self.records(stream).concat();
        for line in stored.split(|byte| *byte == b'\n') {
            if let Some(left) = copies_left.get_mut(line) {
                let (place, text) = (confirmed.asserted_at, String::from_utf8_lossy(line));
                assert!(*left > 0, "a duplicate reached {stream} after the assertion at {place}: {text:.300}");
                *left -= 1;
            }
        }
    }
}

impl Drop for Firehose {
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        let refusals = self.recorder.refusals.lock();
        assert!(refusals.is_empty(), "calls broke the service's limits: {refusals:?}");
        for (stream, confirmed) in self.confirmed.lock().iter() {
            self.assert_no_late_duplicates(stream, confirmed);
        }
    }
}

pub fn is_put(call: &Call) -> bool {
    call.operation != Operation::DescribeDeliveryStream
}

pub fn error(status: u16, code: &'static str) -> Answer {
    Answer::Error { status: StatusCode::from_u16(status).unwrap(), code, message: code.into() }
}

#[test]
#[should_panic(expected = "a duplicate reached events")]
fn a_duplicate_that_comes_after_the_assertion_fails_the_test() {
    let firehose = Firehose::start();
    let store = |record: &str| firehose.recorder.stored.lock().push(("events".into(), record.into()));
    store("a\nb\n");
    firehose.assert_gets("events", &["a", "b"]);
    store("c\nb\n");
}
