//! Many streams, each with a backlog, drain at once after a restart.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tokio::time::{sleep, sleep_until};

use crate::daemon::Daemon;
use crate::metrics::settle;
use crate::misbehaving::{Crowd, LOG_KEY};
use crate::options::{Drain, Load, Misbehaviour, Via};
use crate::pipes::Pipes;
use crate::producer::{Producers, connect_all};
use crate::report::{MIB, add_fault, conclude, round, seconds};
use crate::run::Run;

const FILL_WITHIN_S: f64 = 600.0;
/// Request bytes under way at once while filling: few enough that the daemon refuses none.
const FILL_BYTES_AT_ONCE: u64 = 8_000_000;
/// Time for the stand-in to refuse the killed daemon's last calls.
const LAST_CALLS: Duration = Duration::from_millis(500);
const POLL: Duration = Duration::from_millis(10);

pub async fn measure(run: &Arc<Run>, drain: &Drain) -> Result<Value> {
    ensure!(drain.hung < drain.streams, "--hung must leave a stream to watch");
    let crowd = Crowd::new(Misbehaviour::expand(&drain.clients))?;
    let fill = fill(run, drain).await?;

    run.gate.hang_first(drain.hung);
    let mut watch = Watch::new(run, drain.hung..drain.streams);
    let end = watch.began + Duration::from_secs_f64(drain.seconds);
    let daemon = Daemon::start(run, Via::Forward, &[LOG_KEY]).await?;
    let crowd = crowd.start(run, drain.streams);
    while Instant::now() < end && !watch.is_drained() {
        sleep(POLL).await;
        watch.sample(run);
    }
    let progress = watch.figures(run);
    if !drain.clients.is_empty() {
        sleep_until(end.into()).await;
    }
    let clients = json!({"clients": crowd.stop()?});
    let watched_peak_rss_mib = daemon.peak_rss_mib()?;

    run.gate.recover();
    run.drain().await;
    // Waiting for all the filler too would take minutes.
    if drain.clients.is_empty() {
        settle(run).await;
    }
    let memory = json!({
        "peak_rss_mib": round(daemon.peak_rss_mib()?),
        "watched_peak_rss_mib": round(watched_peak_rss_mib),
    });
    let mut report = conclude([memory, progress, fill, clients], &run.ledger(), &[]);
    if watch.streams.iter().all(|stream| stream.owed == stream.backlog) {
        add_fault(&mut report, "stalled");
    }
    Ok(report)
}

/// Leaves a backlog in every stream's spool, and no daemon.
async fn fill(run: &Arc<Run>, drain: &Drain) -> Result<Value> {
    let event_bytes = run.setup.event_bytes;
    let per_request = (drain.request_bytes / event_bytes).max(1);
    let request_bytes = per_request * event_bytes;
    let requests_per_stream = (drain.backlog_bytes / request_bytes).max(1);
    let load = Load {
        streams: drain.streams,
        per_request,
        connections: (FILL_BYTES_AT_ONCE / request_bytes).clamp(1, 64),
        seconds: FILL_WITHIN_S,
        events: requests_per_stream * per_request * drain.streams as u64,
        ..Load::default()
    };
    run.gate.hold(true);
    // A kill loses nothing that was written, and syncing would only slow the filling.
    let mut daemon = Daemon::start(run, Via::Http, &[("STANDPIPE_SPOOL__ACK", "written")]).await?;
    let sockets = connect_all(run, load, &mut Pipes::default()).await?;
    let began = Instant::now();
    let outcome = Producers::start(run, &run.events, load, sockets, began).finish().await?;
    let failed = outcome.refused + outcome.broken;
    ensure!(failed == 0, "the backlog is incomplete: {failed} of its requests failed");
    let figures =
        json!({"backlog_mib": round((load.events * event_bytes) as f64 / MIB), "fill_s": seconds(began.elapsed())});
    daemon.stop(Signal::SIGKILL).await?;
    sleep(LAST_CALLS).await;
    run.gate.hold(false);
    Ok(figures)
}

/// Follows the streams whose calls are answered, from the restart on.
struct Watch {
    began: Instant,
    streams: Vec<Progress>,
    /// The least and the most that a stream had delivered of its backlog, when half of all had arrived.
    shares_at_half: Option<(f64, f64)>,
}

/// One stream's drain, in events.
struct Progress {
    stream: usize,
    backlog: u64,
    owed: u64,
    last_moved: Instant,
    longest_wait: Duration,
}

impl Watch {
    fn new(run: &Run, streams: Range<usize>) -> Self {
        let (began, ledger) = (Instant::now(), run.ledger());
        let progress = |stream| {
            let backlog = ledger.owed_to(stream);
            Progress { stream, backlog, owed: backlog, last_moved: began, longest_wait: Duration::ZERO }
        };
        Self { began, streams: streams.map(progress).collect(), shares_at_half: None }
    }

    fn sample(&mut self, run: &Run) {
        let (now, ledger) = (Instant::now(), run.ledger());
        for progress in self.streams.iter_mut().filter(|progress| progress.owed > 0) {
            progress.longest_wait = progress.longest_wait.max(now - progress.last_moved);
            let owed = ledger.owed_to(progress.stream);
            if owed < progress.owed {
                progress.owed = owed;
                progress.last_moved = now;
            }
        }
        if self.shares_at_half.is_none() && self.shares().sum::<f64>() >= self.streams.len() as f64 / 2.0 {
            self.shares_at_half = Some(self.share_range());
        }
    }

    fn is_drained(&self) -> bool {
        self.streams.iter().all(|progress| progress.owed == 0)
    }

    /// How much of its backlog each stream has delivered.
    fn shares(&self) -> impl Iterator<Item = f64> {
        self.streams.iter().map(|progress| 1.0 - progress.owed as f64 / progress.backlog as f64)
    }

    fn share_range(&self) -> (f64, f64) {
        (self.shares().fold(1.0, f64::min), self.shares().fold(0.0, f64::max))
    }

    fn figures(&self, run: &Run) -> Value {
        let (watched, ledger) = (self.began.elapsed(), run.ledger());
        let mib_per_s = |bytes: u64| round(bytes as f64 / MIB / watched.as_secs_f64());
        let (least, most) = self.shares_at_half.unwrap_or_else(|| self.share_range());
        json!({
            "mib_per_s": mib_per_s(ledger.event_bytes - ledger.duplicate_bytes),
            "filler_mib_per_s": mib_per_s(ledger.filler_bytes),
            "watched_s": seconds(watched),
            "drained_share": round(self.shares().sum::<f64>() / self.streams.len() as f64),
            "least_share": round(least),
            "most_share": round(most),
            "longest_wait_s": self.streams.iter().map(|progress| progress.longest_wait).max().map(seconds),
        })
    }
}
