//! Clients that strain the run's own daemon, on a thread of their own. What they send is filler, not numbered events.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use rmp::encode::{write_array_len, write_bin_len, write_map_len, write_str, write_uint};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::sleep;

use crate::client::{Socket, connect, read_reply};
use crate::events::filler;
use crate::options::{Misbehaviour, Via};
use crate::request::{events_path, gzip, sdk_headers};
use crate::run::{Run, block_on};

const MB: usize = 1_000_000;
/// The daemon's default `listen.max_request_size`.
const REQUEST_LIMIT: usize = 8 << 20;
const EVENT_BYTES: usize = 300;
const PAUSE: Duration = Duration::from_millis(100);
const TRICKLE_BYTES: usize = 10_000;
const FLUSH: &[u8] = b"POST /v1/flush?timeout=60s HTTP/1.1\r\nhost: localhost\r\ncontent-length: 0\r\n\r\n";

/// The setting that makes filler of the entries of their Forward messages.
pub const LOG_KEY: (&str, &str) = ("STANDPIPE_FORWARD__LOG_KEY", "log");

/// What one client does. All but `WriteAndClose` start again when they have ended.
#[derive(Clone)]
enum Action {
    Post {
        body: Bytes,
        encoding: Option<&'static str>,
    },
    /// A PutRecord with this base64.
    Call(Bytes),
    /// The entries of a PackedForward message.
    Forward(Bytes),
    Trickle(Bytes),
    KeepWriting(Bytes),
    /// To the run's last stream, which is never full: a full one's socket is not read, so a flood there costs nothing.
    Flood(Bytes),
    WriteAndClose(Via, Bytes),
    /// Writes this, which may be nothing, and waits for the daemon to close.
    Stall(Via, Bytes),
}

/// How often each thing happened to the clients, by name. It shows that they did reach the daemon.
#[derive(Clone, Default)]
struct Tally(Arc<Mutex<BTreeMap<String, u64>>>);

impl Tally {
    fn count(&self, what: &str) {
        *self.0.lock().expect("no holder panics").entry(what.into()).or_default() += 1;
    }
}

/// Clients whose bodies are built, so that they can all begin at once.
pub struct Crowd(Vec<Action>);

/// Clients at work.
pub struct Running {
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Result<()>>,
    tally: Tally,
}

impl Crowd {
    pub fn new(kinds: &[Misbehaviour]) -> Result<Self> {
        let mut actions = Vec::new();
        for &kind in kinds {
            actions.extend(clients_of(kind)?);
        }
        // Otherwise the first kind would take every connection before the next began.
        fastrand::Rng::with_seed(1).shuffle(&mut actions);
        Ok(Self(actions))
    }

    /// Spreads the clients over the first `streams` streams.
    pub fn start(self, run: &Arc<Run>, streams: usize) -> Running {
        let (stop, stopped) = oneshot::channel();
        let tally = Tally::default();
        let (run, shared_tally) = (run.clone(), tally.clone());
        let thread = thread::spawn(move || {
            block_on(async {
                for (index, action) in self.0.into_iter().enumerate() {
                    let stream =
                        if matches!(action, Action::Flood(_)) { run.streams.len() - 1 } else { index % streams };
                    let client = Client { run: run.clone(), stream, tally: shared_tally.clone() };
                    tokio::spawn(client.repeat(action));
                }
                let _ = stopped.await;
                Ok(())
            })
        });
        Running { stop, thread, tally }
    }
}

impl Running {
    /// Closes every connection, and returns the tally.
    pub fn stop(self) -> Result<Value> {
        drop(self.stop);
        self.thread.join().expect("no client panics")?;
        Ok(json!(*self.tally.0.lock().expect("no holder panics")))
    }
}

fn clients_of(kind: Misbehaviour) -> io::Result<Vec<Action>> {
    let plain = |body: Vec<u8>| Action::Post { body: body.into(), encoding: None };
    let encoded = |body: Vec<u8>, encoding| Action::Post { body: body.into(), encoding: Some(encoding) };
    let line = |bytes| Bytes::from(filler(bytes) + "\n");
    Ok(match kind {
        Misbehaviour::Arrays => vec![plain(array(8 * MB)); 32],
        Misbehaviour::GzipArrays => vec![encoded(gzip(&array(8 * MB))?, "gzip"); 32],
        Misbehaviour::ZstdArrays => vec![encoded(zstd(&array(8 * MB))?, "zstd"); 32],
        Misbehaviour::Inflating => {
            let fitting = encoded(zstd(&array(REQUEST_LIMIT))?, "zstd");
            let too_large = encoded(zstd(&array(2 * REQUEST_LIMIT))?, "zstd");
            [vec![fitting; 50], vec![too_large; 50]].concat()
        }
        Misbehaviour::Thousand => [vec![plain(array(MB)); 900], vec![Action::Trickle(array(MB).into()); 100]].concat(),
        Misbehaviour::LongLines => vec![Action::KeepWriting(line(MB)); 40],
        Misbehaviour::Silent => vec![Action::Stall(Via::Lines, Bytes::new()); 1024],
        Misbehaviour::SilentTcp => vec![Action::Stall(Via::Http, Bytes::new()); 1024],
        Misbehaviour::Flood => {
            let text = Bytes::from("plain text\n".repeat(10_000));
            vec![Action::KeepWriting(text.clone()), Action::Flood(text)]
        }
        Misbehaviour::LineAndClose => vec![Action::WriteAndClose(Via::Lines, line(EVENT_BYTES)); 1030],
        Misbehaviour::AbandonedFlush => vec![Action::WriteAndClose(Via::Http, FLUSH.into()); 1030],
        Misbehaviour::UnfinishedHeads => {
            let start = format!("POST / HTTP/1.1\r\nx-filler: {}", "x".repeat(8000));
            vec![Action::Stall(Via::Http, start.into()); 1024]
        }
        Misbehaviour::UnfinishedLines => vec![Action::Stall(Via::Lines, line(MB).slice(..8000)); 1024],
        Misbehaviour::SdkCalls => vec![Action::Call(base64_simd::STANDARD.encode_to_string(line(MB)).into()); 200],
        Misbehaviour::LargeMessages => vec![Action::Forward(packed_entries(2 * MB)?.into()); 8],
        Misbehaviour::All => Vec::new(),
    })
}

/// An array of small events, just within `bytes`.
fn array(bytes: usize) -> Vec<u8> {
    let events = vec![filler(EVENT_BYTES); (bytes - 1) / (EVENT_BYTES + 1)];
    format!("[{}]", events.join(",")).into_bytes()
}

/// About `bytes` of entries, each with a small event as its `log`.
fn packed_entries(bytes: usize) -> io::Result<Vec<u8>> {
    let mut entry = Vec::new();
    write_array_len(&mut entry, 2)?;
    write_uint(&mut entry, 1)?;
    write_map_len(&mut entry, 1)?;
    write_str(&mut entry, "log")?;
    write_str(&mut entry, &filler(EVENT_BYTES))?;
    Ok(entry.repeat(bytes / entry.len()))
}

/// With the largest window that the daemon allows, which costs it the most memory.
fn zstd(body: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1)?;
    encoder.window_log(REQUEST_LIMIT.ilog2())?;
    io::Write::write_all(&mut encoder, body)?;
    encoder.finish()
}

struct Client {
    run: Arc<Run>,
    stream: usize,
    tally: Tally,
}

impl Client {
    async fn repeat(self, action: Action) {
        loop {
            match self.act(&action).await {
                Ok(()) if matches!(action, Action::WriteAndClose(..)) => return,
                Ok(()) => {}
                Err(_) => self.tally.count("errors"),
            }
            sleep(PAUSE).await;
        }
    }

    async fn act(&self, action: &Action) -> io::Result<()> {
        match action {
            Action::Post { body, encoding } => {
                let mut socket = self.begin_post(body.len(), *encoding).await?;
                socket.write_all(body).await?;
                self.count_reply(socket).await
            }
            Action::Call(data) => {
                let name = &self.run.streams[self.stream];
                let (start, end) = (format!(r#"{{"DeliveryStreamName":"{name}","Record":{{"Data":""#), r#""}}"#);
                let mut socket =
                    self.begin("/", &sdk_headers("PutRecord"), start.len() + data.len() + end.len()).await?;
                for part in [start.as_bytes(), data, end.as_bytes()] {
                    socket.write_all(part).await?;
                }
                self.count_reply(socket).await
            }
            Action::Forward(entries) => {
                let mut start = Vec::new();
                write_array_len(&mut start, 2)?;
                write_str(&mut start, &self.run.streams[self.stream])?;
                write_bin_len(&mut start, entries.len() as u32)?;
                let mut socket = self.connect(Via::Forward).await?;
                loop {
                    socket.write_all(&start).await?;
                    socket.write_all(entries).await?;
                    self.tally.count("messages");
                }
            }
            Action::Trickle(body) => {
                let mut socket = self.begin_post(body.len(), None).await?;
                for piece in body.chunks(TRICKLE_BYTES) {
                    socket.write_all(piece).await?;
                    sleep(PAUSE).await;
                }
                self.count_reply(socket).await
            }
            Action::KeepWriting(text) | Action::Flood(text) => {
                let mut socket = self.connect(Via::Lines).await?;
                loop {
                    socket.write_all(text).await?;
                    self.tally.count("writes");
                }
            }
            Action::WriteAndClose(via, text) => self.connect(*via).await?.write_all(text).await,
            Action::Stall(via, start) => {
                let mut socket = self.connect(*via).await?;
                socket.write_all(start).await?;
                socket.read_to_end(&mut Vec::new()).await?;
                Ok(())
            }
        }
    }

    async fn connect(&self, via: Via) -> io::Result<Box<dyn Socket>> {
        let socket = connect(&self.run, via, self.stream).await?;
        self.tally.count("connections");
        Ok(socket)
    }

    async fn begin_post(&self, body_bytes: usize, encoding: Option<&str>) -> io::Result<Box<dyn Socket>> {
        let header = encoding.map(|encoding| format!("content-encoding: {encoding}\r\n")).unwrap_or_default();
        self.begin(&events_path(&self.run.streams[self.stream]), &header, body_bytes).await
    }

    async fn begin(&self, path: &str, headers: &str, body_bytes: usize) -> io::Result<Box<dyn Socket>> {
        let head = format!("POST {path} HTTP/1.1\r\nhost: localhost\r\n{headers}content-length: {body_bytes}\r\n\r\n");
        let mut socket = self.connect(Via::Http).await?;
        socket.write_all(head.as_bytes()).await?;
        Ok(socket)
    }

    async fn count_reply(&self, mut socket: Box<dyn Socket>) -> io::Result<()> {
        let reply = read_reply(&mut socket, &mut Vec::new()).await?;
        self.tally.count(&reply.status.to_string());
        Ok(())
    }
}
