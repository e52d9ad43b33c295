//! One stream is full and its clients misbehave. How long does a polite client of another stream wait?

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use crate::client::{WITHIN, connect, exchange};
use crate::daemon::Daemon;
use crate::metrics::settle;
use crate::misbehaving::{Crowd, LOG_KEY};
use crate::options::{Isolation, Misbehaviour, Shape, Via};
use crate::polite::{self, Answers, Way};
use crate::report::{add_fault, conclude, percentiles, round};
use crate::request::Requests;
use crate::run::Run;

/// The full stream, the polite client's, and one that has room for a flood.
pub const STREAMS: usize = 3;
const FULL: usize = 0;
const HEALTHY: usize = 1;
/// Quick to fill, yet large enough not to lower the limit on a request.
const SPOOL_SIZE: &str = "32MiB";
const FILL_REQUEST_BYTES: u64 = 100_000;
/// The polite client is connected and at work before the others come.
const HEAD_START: Duration = Duration::from_millis(100);

pub async fn measure(run: &Arc<Run>, isolation: &Isolation) -> Result<Value> {
    // Writers of long lines and messages begin while there is room, so that they block with them in the daemon's memory.
    let kinds = Misbehaviour::expand(&isolation.clients);
    let begins_early = |kind: &&Misbehaviour| matches!(kind, Misbehaviour::LongLines | Misbehaviour::LargeMessages);
    let (early, late): (Vec<_>, Vec<_>) = kinds.iter().partition(begins_early);
    let crowd = Crowd::new(&late)?;
    run.gate.fail_first(1);
    let daemon = Daemon::start(run, Via::Forward, &[("STANDPIPE_SPOOL__MAX_SIZE", SPOOL_SIZE), LOG_KEY]).await?;
    let early_crowd = Crowd::new(&early)?.start(run, 1);
    post_until_refused(run, FILL_REQUEST_BYTES.div_ceil(run.setup.event_bytes)).await?;
    post_until_refused(run, 1).await?;

    // The polite client has this thread to itself: the crowd and the stand-in each have their own.
    let time = Duration::from_secs_f64(isolation.seconds);
    let (new, kept, large, line, crowd) = tokio::join!(
        polite::ask(run, HEALTHY, Way::NewConnection, time),
        polite::ask(run, HEALTHY, Way::KeptConnection, time),
        polite::ask(run, HEALTHY, Way::LargeBody, time),
        polite::ask(run, HEALTHY, Way::Line, time),
        async {
            sleep(HEAD_START).await;
            crowd.start(run, 1)
        },
    );
    let clients = json!({"clients": crowd.stop()?, "early_clients": early_crowd.stop()?});
    run.gate.recover();
    run.drain().await;
    settle(run).await;

    let mut all = Answers::default();
    let mut by_way = json!({});
    for (name, answers) in [("new", new), ("kept", kept), ("large", large), ("line", line)] {
        by_way[name] = figures(&answers);
        all.waits_us.extend(answers.waits_us);
        all.lags_us.extend(answers.lags_us);
        all.refused += answers.refused;
        all.unanswered += answers.unanswered;
        all.reconnects += answers.reconnects;
    }
    let others = json!({
        "reconnects": all.reconnects,
        "client_lag_p99_ms": in_millis(percentiles(all.lags_us.clone())[1]),
        "peak_rss_mib": round(daemon.peak_rss_mib()?),
    });
    let mut report = conclude([figures(&all), others, by_way, clients], &run.ledger(), &[]);
    if all.refused > 0 {
        add_fault(&mut report, "refused");
    }
    if all.unanswered > 0 {
        add_fault(&mut report, "unanswered");
    }
    Ok(report)
}

async fn post_until_refused(run: &Run, per_request: u64) -> Result<()> {
    let mut requests = Requests::new(Shape::default(), &run.events, &run.streams);
    let mut socket = connect(run, Via::Http, FULL).await?;
    let mut wire = Vec::new();
    let fill = async {
        loop {
            let seqs = run.ledger().issue(FULL, per_request);
            let reply = exchange(&mut socket, Via::Http, requests.build(FULL, seqs.clone(), 1), &mut wire).await?;
            if !reply.accepted() {
                anyhow::ensure!(reply.status == 503, "filling the first stream ended with a {}", reply.status);
                run.ledger().refuse(seqs);
                return Ok(());
            }
            run.ledger().accept(seqs);
        }
    };
    timeout(WITHIN, fill).await.context("the first stream did not fill")?
}

fn figures(answers: &Answers) -> Value {
    let [p50, p99] = percentiles(answers.waits_us.clone());
    json!({
        "answer_p50_ms": in_millis(p50),
        "answer_p99_ms": in_millis(p99),
        "answer_worst_ms": in_millis(answers.waits_us.iter().copied().max()),
        "refused": answers.refused,
        "unanswered": answers.unanswered,
    })
}

fn in_millis(micros: Option<u32>) -> Option<f64> {
    micros.map(|micros| f64::from(micros) / 1000.0)
}
