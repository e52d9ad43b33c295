//! What connections are given: the services that they all share, and their listener's settings.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::RwLock;
use tokio_util::sync::CancellationToken;

use super::deadline::Deadline;
use super::fields::Fields;
use super::forward::Converter;
use super::memory::Memory;
use super::worker::Worker;
use crate::config::{Ack, Settings};
use crate::firehose::InstanceId;
use crate::metrics::Metrics;
use crate::queue::{Directory, Producer, WaitMode};
use crate::runtime::log::LogLimit;

/// The services and settings that every connection uses.
pub struct Context {
    pub streams: Arc<dyn Directory>,
    pub metrics: Arc<Metrics>,
    pub memory: Memory,
    pub worker: Worker,
    pub fields: Arc<Fields>,
    pub forward: Converter,
    pub instance: InstanceId,
    pub default_ack: Ack,
    pub wait_mode: WaitMode,
    pub deadline: Deadline,
    /// How long a request waits for room in a full spool.
    pub full_wait: Duration,
    /// For faults that belong to no stream.
    pub log_limit: LogLimit,
    largest_request_bytes: u64,
    activity: AtomicU64,
}

impl Context {
    pub fn new(
        settings: &Settings,
        fields: Fields,
        streams: Arc<dyn Directory>,
        metrics: Arc<Metrics>,
        wait_mode: WaitMode,
        instance: InstanceId,
    ) -> Self {
        let listen = &settings.listen;
        let largest_request_bytes = listen.max_request_size.min(listen.max_memory / 2);
        Self {
            streams,
            metrics,
            memory: Memory::new(listen.max_memory as usize, largest_request_bytes as usize),
            worker: Worker::default(),
            fields: Arc::new(fields),
            forward: Converter::new(settings.forward.log_key.as_deref(), settings.forward.time_key.as_deref()),
            instance,
            default_ack: settings.ack,
            wait_mode,
            deadline: Deadline::default(),
            full_wait: listen.full_wait,
            log_limit: LogLimit::default(),
            largest_request_bytes,
            activity: AtomicU64::new(0),
        }
    }

    /// Small enough that one request alone can always be held, and stored once the spool has drained.
    pub fn max_request_bytes(&self, stream: Option<&Producer>) -> usize {
        let spool_limit = stream.map_or(u64::MAX, |stream| stream.capacity_bytes() / 2);
        self.largest_request_bytes.min(spool_limit) as usize
    }

    pub fn note_activity(&self) {
        self.activity.fetch_add(1, Ordering::Relaxed);
    }

    pub fn activity(&self) -> u64 {
        self.activity.load(Ordering::Relaxed)
    }
}

/// What one listener tells its connections.
pub struct Endpoint {
    route: RwLock<Arc<Route>>,
    /// Ends the connections, in order.
    pub stop: CancellationToken,
}

/// The part of a listener's settings that a reload replaces.
pub struct Route {
    pub default_stream: String,
    /// What clients must present, if anything.
    pub token: Option<String>,
    /// Patterns for Forward's tags, each with its stream.
    pub tags: Vec<(String, String)>,
}

impl Endpoint {
    pub fn new(route: Route, stop: CancellationToken) -> Self {
        Self { route: RwLock::new(Arc::new(route)), stop }
    }

    /// Look its stream up before the next `await`: by then a reload may have removed it.
    pub fn route(&self) -> Arc<Route> {
        self.route.read().clone()
    }

    pub fn set_route(&self, route: Route) {
        *self.route.write() = Arc::new(route);
    }
}
