//! A client that asks little of one stream, and times the answers.

use std::io;
use std::ops::Range;
use std::time::{Duration, Instant};

use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::client::{Socket, connect, exchange};
use crate::options::{Shape, Via};
use crate::request::Requests;
use crate::run::Run;

const PACE: Duration = Duration::from_millis(20);
const ANSWER_WITHIN: Duration = Duration::from_secs(5);
const LINE_BYTES: u64 = 20_000;
const LARGE_BODY_BYTES: u64 = 100_000;

/// How the client hands over its events.
#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    NewConnection,
    KeptConnection,
    /// A body that needs memory of the daemon's, on a new connection.
    LargeBody,
    /// One long line on a new connection to the stream's socket, then a half-close for the answer.
    Line,
}

/// What the client saw.
#[derive(Default)]
pub struct Answers {
    pub waits_us: Vec<u32>,
    /// How late its own timer fired. If that is large, the client was starved and its waits say little.
    pub lags_us: Vec<u32>,
    pub refused: u64,
    pub unanswered: u64,
    /// How often the daemon had closed the kept connection.
    pub reconnects: u64,
}

impl Answers {
    /// A long wait also held up the requests that were due during it. Without them a stall would be one sample.
    fn record_wait(&mut self, mut wait: Duration) {
        self.waits_us.push(wait.as_micros() as u32);
        while wait > 2 * PACE {
            wait -= PACE;
            self.waits_us.push(wait.as_micros() as u32);
        }
    }
}

/// Sends to `stream` in one way, a request at a time, for `time`.
pub async fn ask(run: &Run, stream: usize, way: Way, time: Duration) -> Answers {
    let mut client = Client { run, stream, way, kept: None, answers: Answers::default() };
    let end = Instant::now() + time;
    while Instant::now() < end {
        let began = Instant::now();
        match timeout(ANSWER_WITHIN, client.send_or_reconnect()).await {
            Ok(Ok(true)) => {}
            Ok(Ok(false)) => client.answers.refused += 1,
            Ok(Err(_)) | Err(_) => client.answers.unanswered += 1,
        }
        client.answers.record_wait(began.elapsed());
        let due = Instant::now() + PACE;
        sleep(PACE).await;
        client.answers.lags_us.push(due.elapsed().as_micros() as u32);
    }
    client.answers
}

struct Client<'a> {
    run: &'a Run,
    stream: usize,
    way: Way,
    kept: Option<Box<dyn Socket>>,
    answers: Answers,
}

impl Client<'_> {
    /// A server may close an idle connection at any time, so a failure on one gets a second try.
    async fn send_or_reconnect(&mut self) -> io::Result<bool> {
        let was_kept = self.kept.is_some();
        let result = self.send().await;
        if was_kept && result.is_err() {
            self.answers.reconnects += 1;
            return self.send().await;
        }
        result
    }

    /// Returns whether the events were accepted.
    async fn send(&mut self) -> io::Result<bool> {
        let count = match self.way {
            Way::NewConnection | Way::KeptConnection => 1,
            Way::LargeBody => LARGE_BODY_BYTES.div_ceil(self.run.setup.event_bytes),
            Way::Line => LINE_BYTES.div_ceil(self.run.setup.event_bytes),
        };
        let seqs = self.run.ledger().issue(self.stream, count);
        let accepted =
            if self.way == Way::Line { self.write_line(seqs.clone()).await? } else { self.post(seqs.clone()).await? };
        if accepted {
            self.run.ledger().accept(seqs);
        } else {
            self.run.ledger().refuse(seqs);
        }
        Ok(accepted)
    }

    async fn post(&mut self, seqs: Range<u64>) -> io::Result<bool> {
        let shape = Shape { reconnect: self.way != Way::KeptConnection, ..Shape::default() };
        let mut requests = Requests::new(shape, &self.run.events, &self.run.streams);
        let mut socket = match self.kept.take() {
            Some(socket) => socket,
            None => connect(self.run, Via::Http, self.stream).await?,
        };
        let reply = exchange(&mut socket, Via::Http, requests.build(self.stream, seqs, 1), &mut Vec::new()).await?;
        if reply.keep_alive && self.way == Way::KeptConnection {
            self.kept = Some(socket);
        }
        Ok(reply.accepted())
    }

    async fn write_line(&self, seqs: Range<u64>) -> io::Result<bool> {
        let mut line = Vec::new();
        for seq in seqs.clone() {
            self.run.events.write(seq, &mut line);
        }
        line.push(b'\n');
        let mut socket = connect(self.run, Via::Lines, self.stream).await?;
        socket.write_all(&line).await?;
        socket.shutdown().await?;
        let mut answer = Vec::new();
        socket.read_to_end(&mut answer).await?;
        let answer: Value = serde_json::from_slice(&answer)?;
        Ok(answer["accepted"] == seqs.end - seqs.start)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::percentiles;

    #[test]
    fn one_stall_among_many_quick_answers_shows_in_the_99th_percentile() {
        let mut answers = Answers::default();
        for _ in 0..400 {
            answers.record_wait(Duration::from_millis(1));
        }
        answers.record_wait(Duration::from_secs(1));
        assert_eq!(percentiles(answers.waits_us), [Some(1_000), Some(920_000)]);
    }
}
