//! The step in which every way in ends: store these events for this stream, and wait for this acknowledgement.
//! Nothing here knows a protocol.

use std::future::pending;
use std::ops::Range;
use std::time::Duration;

use crate::config::Ack;
use crate::event::{Batch, Fingerprint};
use crate::queue::{self, Durability, Producer, StoreError, Undelivered, WaitMode};
use crate::runtime::until;

/// How long `delivered` and a flush wait, unless the client says.
pub const DELIVERY_TIMEOUT: Duration = Duration::from_secs(10);
const STORE_AGAIN_AFTER: Duration = Duration::from_millis(200);

/// Why events were not stored, or not acknowledged. The text is for the client.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("the spool of stream {stream} is full ({cause}); nothing was stored, so try again")]
    SpoolFull { stream: String, cause: String },
    #[error("{0}; nothing was stored, so try again")]
    DiskFull(String),
    #[error("this Idempotency-Key was used for other events; nothing was stored, so use a new key for each request")]
    KeyReused,
    #[error("{0}; all or none of the request was stored, so a retry without a key may duplicate it")]
    WriteFailed(String),
    #[error("{cause}; the events for {stream} may not all be on disk, and sending them again may duplicate them")]
    NotSynced { stream: String, cause: String },
    #[error("stream {stream}: {cause}")]
    Lost { stream: String, cause: String },
    /// The events are synced.
    #[error(
        "events for {stream} are not delivered yet: {cause}; they are stored, so a retry without a key would \
         duplicate them"
    )]
    NotDelivered { stream: String, cause: String },
}

impl Failure {
    pub fn spool_full(stream: &Producer) -> Self {
        let cause = stream.monitor().ongoing_error();
        let cause = cause.unwrap_or_else(|| "events arrive faster than Firehose accepts them".into());
        Self::SpoolFull { stream: stream.name().into(), cause }
    }

    /// A stable name, for programs.
    pub fn code(&self) -> &'static str {
        match self {
            Self::SpoolFull { .. } => "spool_full",
            Self::DiskFull(_) => "disk_full",
            Self::KeyReused => "key_reused",
            Self::WriteFailed(_) | Self::NotSynced { .. } | Self::Lost { .. } => "write_failed",
            Self::NotDelivered { .. } => "not_delivered",
        }
    }
}

/// Whether the client's acknowledgement is due right after a batch. If so, its write and its sync are one commit.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    Last,
    MoreMayFollow,
}

/// Events that get one acknowledgement: those of a request, or of a whole connection of lines.
pub struct Submission<'a> {
    stream: &'a Producer,
    ack: Ack,
    wait_mode: WaitMode,
    accepted: u64,
    /// From the first event's number to the last's. Other clients' events may lie between.
    numbers: Option<Range<u64>>,
    /// If some events were only written: the stream's count of failed syncs before the first of them.
    unsynced_since: Option<u64>,
    /// Of the latest batch.
    key: Option<Fingerprint>,
    /// Kept apart, so that a request of one batch allocates nothing.
    earlier_keys: Vec<Fingerprint>,
}

impl<'a> Submission<'a> {
    pub fn new(stream: &'a Producer, ack: Ack, wait_mode: WaitMode) -> Self {
        Self {
            stream,
            ack,
            wait_mode,
            accepted: 0,
            numbers: None,
            unsynced_since: None,
            key: None,
            earlier_keys: Vec::new(),
        }
    }

    pub fn accepted(&self) -> u64 {
        self.accepted
    }

    /// Stores the whole batch or none of it. A full spool is waited for until `give_up`.
    pub async fn store(
        &mut self,
        batch: Batch,
        position: Position,
        give_up: impl Future<Output = ()>,
    ) -> Result<(), Failure> {
        if batch.count() == 0 {
            return Ok(());
        }
        let sync_now = self.ack == Ack::Synced && position == Position::Last;
        let durability = if sync_now { Durability::Synced } else { Durability::Written };
        if !sync_now && self.ack != Ack::Written && self.unsynced_since.is_none() {
            self.unsynced_since = Some(self.stream.failed_syncs());
        }
        self.earlier_keys.extend(self.key);
        self.key = batch.key().map(|(fingerprint, _)| fingerprint);
        let receipt = match self.stream.try_append(batch, durability) {
            Ok(receipt) => receipt,
            Err(batch) => {
                let append = until(give_up, self.stream.append(batch, durability));
                Box::pin(append).await.ok_or_else(|| Failure::spool_full(self.stream))?
            }
        };
        let stored = receipt.stored().await.map_err(|error| match error {
            StoreError::NoRoom(cause) => Failure::DiskFull(cause),
            StoreError::Failed(cause) => Failure::WriteFailed(cause),
            StoreError::KeyReused => Failure::KeyReused,
        })?;
        self.accepted += stored.end - stored.start;
        // A batch that was stored before has its old numbers.
        let earlier = self.numbers.take().unwrap_or(stored.clone());
        self.numbers = Some(earlier.start.min(stored.start)..earlier.end.max(stored.end));
        Ok(())
    }

    /// For events that cannot be refused: tries until the disk takes them.
    pub async fn store_patiently(&mut self, batch: Batch) {
        while self.store(batch.clone(), Position::MoreMayFollow, pending()).await.is_err() {
            tokio::time::sleep(STORE_AGAIN_AFTER).await;
        }
    }

    /// Returns when all that was stored meets the acknowledgement level. Firehose is waited for until `timeout` or
    /// `give_up`, whichever comes first.
    pub async fn acknowledge(&self, timeout: Duration, give_up: impl Future<Output = ()>) -> Result<(), Failure> {
        let result = self.wait_for_ack(timeout, give_up).await;
        for key in self.earlier_keys.iter().chain(&self.key) {
            match result {
                Ok(()) => self.stream.note_answered(key),
                Err(Failure::Lost { .. } | Failure::NotSynced { .. }) => self.stream.forget_key(key),
                Err(_) => {}
            }
        }
        result
    }

    async fn wait_for_ack(&self, timeout: Duration, give_up: impl Future<Output = ()>) -> Result<(), Failure> {
        let (Some(numbers), Some(failed_syncs)) = (&self.numbers, self.unsynced_since) else { return Ok(()) };
        if self.ack == Ack::Synced {
            return sync(self.stream, failed_syncs).await;
        }
        let monitor = self.stream.monitor();
        let wait = |timeout| monitor.wait_delivered(numbers.clone(), timeout, self.wait_mode);
        match Box::pin(wait_for_delivery(wait, timeout, give_up)).await {
            Ok(()) => Ok(()),
            Err(reason) => Err(explain(self.stream, failed_syncs, reason).await),
        }
    }
}

/// Delivers all that any stream has accepted so far. Returns every failure, and the client must be told of each.
pub async fn flush(
    streams: &[Producer],
    timeout: Duration,
    wait_mode: WaitMode,
    give_up: impl Future<Output = ()>,
) -> Vec<Failure> {
    let failed_syncs: Vec<_> = streams.iter().map(Producer::failed_syncs).collect();
    let monitors: Vec<_> = streams.iter().map(Producer::monitor).collect();
    let wait = |timeout| Box::pin(queue::flush(&monitors, timeout, wait_mode));
    let mut failures = Vec::new();
    for (monitor, reason) in wait_for_delivery(wait, timeout, give_up).await {
        if let Some(index) = streams.iter().position(|stream| stream.name() == monitor.name()) {
            failures.push(explain(&streams[index], failed_syncs[index], reason).await);
        }
    }
    failures
}

/// Giving up asks once more without waiting, to learn how things stand.
async fn wait_for_delivery<Wait: Future>(
    wait: impl Fn(Duration) -> Wait,
    timeout: Duration,
    give_up: impl Future<Output = ()>,
) -> Wait::Output {
    match until(give_up, wait(timeout)).await {
        Some(outcome) => outcome,
        None => wait(Duration::ZERO).await,
    }
}

/// Syncs first, because the client will be told that its events stay spooled.
async fn explain(producer: &Producer, failed_syncs_before: u64, reason: Undelivered) -> Failure {
    let stream = producer.name().to_owned();
    if matches!(reason, Undelivered::Damaged | Undelivered::Purged) {
        return Failure::Lost { stream, cause: reason.to_string() };
    }
    match sync(producer, failed_syncs_before).await {
        Ok(()) => Failure::NotDelivered { stream, cause: reason.to_string() },
        Err(failure) => failure,
    }
}

async fn sync(stream: &Producer, failed_syncs_before: u64) -> Result<(), Failure> {
    let synced = stream.sync(failed_syncs_before).await;
    synced.map_err(|error| Failure::NotSynced { stream: stream.name().into(), cause: error.to_string() })
}
