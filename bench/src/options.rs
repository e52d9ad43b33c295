//! The command line.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::path::PathBuf;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, ValueEnum, value_parser};

use crate::events::{MAX_EVENT_BYTES, MIN_MEAN_BYTES};

const EVENT_BYTES: RangeInclusive<u64> = MIN_MEAN_BYTES as u64..=MAX_EVENT_BYTES as u64;

fn stream_count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=1000)
}

/// Loads a sidecar, plays Firehose behind it, and accounts for every event.
#[derive(Parser)]
pub enum Case {
    /// Sends events to the daemon, and waits until they are delivered.
    Load {
        #[command(flatten)]
        load: Load,
        #[command(flatten)]
        setup: Setup,
    },
    /// Gives many streams a backlog, restarts the daemon, and watches them drain.
    #[command(mut_arg("rtt_ms", |arg| arg.default_value("200")))]
    Drain {
        #[command(flatten)]
        drain: Drain,
        #[command(flatten)]
        setup: Setup,
    },
    /// Times one stream's answers while another is full and its clients misbehave.
    Isolation {
        #[command(flatten)]
        isolation: Isolation,
        #[command(flatten)]
        setup: Setup,
    },
    /// Times the daemon's start, then reads what it costs with nothing to do.
    Idle {
        /// How long to watch it.
        #[arg(long, default_value_t = 10.0)]
        seconds: f64,
        #[command(flatten)]
        setup: Setup,
    },
    /// Starts the daemon as a Lambda extension, and invokes a function that puts one record.
    #[command(mut_arg("rtt_ms", |arg| arg.default_value("0")))]
    Lambda {
        #[arg(long, default_value_t = 200)]
        invocations: u64,
        #[command(flatten)]
        setup: Setup,
    },
    /// Times `standpipe send` on a generated file.
    Send(FileCase),
    /// Times `standpipe spool export` on a spool that holds a generated file.
    Export(FileCase),
    /// Times the disk's own append and fdatasync, with no daemon.
    Disk {
        /// How long each of the two passes lasts.
        #[arg(long, default_value_t = 2.0)]
        seconds: f64,
    },
    /// The server behind launch/floor.
    #[command(hide = true)]
    Floor { port: u16 },
    /// Runs a command and writes what it cost to a file.
    #[command(hide = true)]
    Cost {
        report: PathBuf,
        #[arg(required = true, last = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
pub struct Setup {
    /// A name in launch/, or the path of another launcher.
    pub launcher: PathBuf,
    /// The daemon's CPUs, as for `taskset -c`. The benchmark itself runs on CPU 1.
    #[arg(long, default_value = "0")]
    pub daemon_cpus: String,
    /// Mean event size.
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u64).range(EVENT_BYTES))]
    pub event_bytes: u64,
    /// The size of the first event, if it is to differ from the others.
    #[arg(long, value_parser = value_parser!(u64).range(EVENT_BYTES))]
    pub first_event_bytes: Option<u64>,
    /// What the events are made of.
    #[arg(long, value_enum, default_value_t)]
    pub content: Content,
    /// Have Standpipe add an id, the time and a constant to each event.
    #[arg(long)]
    pub fields: bool,
    /// Picks the events' sizes and values.
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// Give up when nothing new has been delivered for this many seconds.
    #[arg(long, default_value_t = 15.0)]
    pub patience: f64,
    #[command(flatten)]
    pub service: Service,
}

#[derive(Args)]
pub struct FileCase {
    /// The size of the file.
    #[arg(long, default_value_t = 1_000_000)]
    pub bytes: u64,
    #[command(flatten)]
    pub setup: Setup,
}

#[derive(Args)]
#[group(skip)]
pub struct Drain {
    /// How many streams have a backlog.
    #[arg(long, default_value_t = 50, value_parser = stream_count())]
    pub streams: usize,
    /// Each stream's backlog, rounded down to whole requests.
    #[arg(long, default_value_t = 8_000_000)]
    pub backlog_bytes: u64,
    /// The size of the requests that make the backlog, rounded down to whole events.
    #[arg(long, default_value_t = 8_000_000, value_parser = value_parser!(u64).range(1..=8_000_000))]
    pub request_bytes: u64,
    /// How many of the streams get no reply to their calls while the drain is watched.
    #[arg(long, default_value_t = 0)]
    pub hung: usize,
    /// Misbehaving clients, spread over all streams.
    #[arg(long, value_enum, value_delimiter = ',')]
    pub clients: Vec<Misbehaviour>,
    /// How long the clients go on, and the drain is watched at most. Then Firehose answers every call at once.
    #[arg(long, default_value_t = 12.0)]
    pub seconds: f64,
}

#[derive(Args)]
#[group(skip)]
pub struct Isolation {
    /// The full stream's misbehaving clients.
    #[arg(long, value_enum, value_delimiter = ',')]
    pub clients: Vec<Misbehaviour>,
    /// How long the other stream's answers are timed.
    #[arg(long, default_value_t = 8.0)]
    pub seconds: f64,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Misbehaviour {
    /// 32 clients post arrays of 8 MB.
    Arrays,
    /// The same, in gzip.
    GzipArrays,
    /// The same, in zstd.
    ZstdArrays,
    /// 100 clients post zstd bodies that inflate to the limit on a request, half of them past it.
    Inflating,
    /// 1,000 clients post 1 MB each; one in ten trickles it.
    Thousand,
    /// 40 clients write lines of 1 MB to the socket.
    LongLines,
    /// 1,024 connections to the socket say nothing.
    Silent,
    /// 1,024 connections to the port say nothing.
    SilentTcp,
    /// Two clients flood sockets with plain text, one of them that of the last stream.
    Flood,
    /// 1,030 clients each write a line to the socket, and close.
    LineAndClose,
    /// 1,030 clients each ask for a flush, and close.
    AbandonedFlush,
    /// 1,024 clients send all but the end of the largest head.
    UnfinishedHeads,
    /// 1,024 connections to the socket each write 8 KB of a line, and never end it.
    UnfinishedLines,
    /// 200 clients make PutRecord calls of 1 MB.
    SdkCalls,
    /// Eight clients write Forward messages of 2 MB, and ask for no acknowledgement.
    LargeMessages,
    /// All of these together.
    All,
}

impl Misbehaviour {
    /// `kinds`, with `All` spelt out.
    pub fn expand(kinds: &[Self]) -> &[Self] {
        if kinds.contains(&Self::All) { Self::value_variants() } else { kinds }
    }
}

#[derive(Args, Clone, Copy, Default)]
#[group(skip)]
pub struct Load {
    #[command(flatten)]
    pub shape: Shape,
    /// Configured streams. Requests go to each in turn; a writer of lines keeps to one.
    #[arg(long, default_value_t = 1, value_parser = stream_count())]
    pub streams: usize,
    /// Events per request (per write, where there is no answer).
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..))]
    pub per_request: u64,
    /// Producers, each with one request at a time.
    #[arg(long, default_value_t = 64)]
    pub connections: u64,
    /// How long the load lasts, at most.
    #[arg(long, default_value_t = 5.0)]
    pub seconds: f64,
    /// Stop the load after this many events.
    #[arg(long, default_value_t = 50_000_000)]
    pub events: u64,
    /// Offered events per second; without it, as fast as the daemon answers.
    #[arg(long)]
    pub rate: Option<f64>,
    /// Every Firehose call fails until the load has ended, so that all of it becomes backlog.
    #[arg(long)]
    pub backlog: bool,
    /// Signal and restart the daemon about this often (seconds) during the load.
    #[arg(long)]
    pub restart_every: Option<f64>,
    /// Restart with SIGTERM instead of SIGKILL.
    #[arg(long)]
    pub graceful: bool,
}

#[derive(Args, Clone, Copy, Default)]
pub struct Shape {
    /// How events are handed to the daemon.
    #[arg(long, value_enum, default_value_t)]
    pub via: Via,
    /// The form of an HTTP request's body.
    #[arg(long, value_enum, default_value_t)]
    pub body: Body,
    /// The form of a Forward message.
    #[arg(long, value_enum, default_value_t)]
    pub mode: Mode,
    /// The form of a Forward record.
    #[arg(long, value_enum, default_value_t)]
    pub record: Record,
    /// Compress each request's body.
    #[arg(long)]
    pub gzip: bool,
    /// Open a new connection for each request.
    #[arg(long)]
    pub reconnect: bool,
    /// Give each request an idempotency key, and send it again after a 5xx or no answer. For Forward, that is a
    /// chunk id, which asks for an acknowledgement.
    #[arg(long, visible_alias = "acks")]
    pub keys: bool,
}

#[derive(Args)]
pub struct Service {
    /// What DescribeDeliveryStream reports, and so which packing is safe.
    #[arg(long, value_enum, default_value = "s3")]
    pub destination: Destination,
    /// Delay before each Firehose reply.
    #[arg(long, default_value_t = 20)]
    pub rtt_ms: u64,
    /// Share of records that fail inside a 200 reply.
    #[arg(long, default_value_t = 0.0)]
    pub fail_records: f64,
    /// Share of calls that fail whole, with a mix of errors that later clear.
    #[arg(long, default_value_t = 0.0)]
    pub fail_calls: f64,
    /// Throughput quota in MiB/s; records above it are throttled.
    #[arg(long)]
    pub quota_mib: Option<f64>,
    /// Every call fails for this many seconds from the start.
    #[arg(long, default_value_t = 0.0)]
    pub outage: f64,
    /// The speed of one link that all calls share, in Mbit/s.
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    pub uplink_mbit: Option<u32>,
    /// Firehose never takes one certain event, the eighth.
    #[arg(long, value_enum)]
    pub poison: Option<Poison>,
}

/// What fails when it holds the poisoned event.
#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Poison {
    /// The record, inside a 200 reply.
    Record,
    /// The whole call, with a 400.
    Call,
    /// The whole call, with a 500.
    #[value(name = "call-500")]
    Call500,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum Via {
    /// HTTP on loopback.
    #[default]
    Http,
    /// HTTP on the Unix socket.
    UnixHttp,
    /// Bare lines on the Unix socket. Written counts as accepted.
    Lines,
    /// The same on loopback.
    TcpLines,
    /// The same to a `standpipe pipe` for each producer.
    Pipe,
    /// Fluent Forward on loopback. Without --acks, written counts as accepted.
    Forward,
}

impl Via {
    pub fn is_http(self) -> bool {
        matches!(self, Self::Http | Self::UnixHttp)
    }

    /// Whether the connection decides the stream. Otherwise each request names one.
    pub fn is_lines(self) -> bool {
        matches!(self, Self::Lines | Self::TcpLines | Self::Pipe)
    }
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum Mode {
    /// A message for each event, as Docker sends them.
    #[default]
    Message,
    /// An array of entries.
    Forward,
    /// PackedForward: entries in a row, as one binary value.
    Packed,
    /// CompressedPackedForward, in gzip.
    Compressed,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum Record {
    /// The event is the text under `log`, beside the container's id and name. The daemon is told that key.
    #[default]
    Docker,
    /// The event as a MessagePack map, which the daemon must write as JSON.
    Map,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum Content {
    /// A log event: a few fields and a message.
    #[default]
    Log,
    /// Arrays and objects inside each other, up to 100 deep.
    Nested,
    /// A log event whose message is mostly escapes, surrogate pairs among them.
    Escapes,
    /// A log event whose message is characters of two to four bytes.
    NonAscii,
}

#[derive(ValueEnum, Clone, Copy, PartialEq, Default)]
pub enum Body {
    /// One event a line.
    #[default]
    Ndjson,
    /// One array of events.
    Array,
    /// Events one after another, each indented over many lines.
    Pretty,
    /// A PutRecord call to the Firehose-compatible API. The record is the events, each with its newline.
    PutRecord,
    /// A PutRecordBatch call to that API. Each record is an event and its newline.
    PutRecordBatch,
}

#[derive(ValueEnum, Clone, Copy, PartialEq)]
pub enum Destination {
    /// Plain S3 with GZIP: any packing is safe.
    S3,
    /// Plain S3 that stores what it gets: gzip on the client is safe too.
    S3Uncompressed,
    /// Dynamic partitioning with JSON de-aggregation: up to 500 events a record.
    Partitioned,
    /// Dynamic partitioning without de-aggregation: one event a record.
    PartitionedSingle,
    /// Conversion to Parquet without de-aggregation. All events of `--content log` fit the Glue table.
    Parquet,
    /// S3 behind a transforming Lambda: one event a record.
    Lambda,
    /// OpenSearch: one event a record.
    Opensearch,
    /// DescribeDeliveryStream is denied, and the stream takes one event a record.
    Denied,
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_options_or_groups_share_a_name() {
        super::Case::command().debug_assert();
    }
}
