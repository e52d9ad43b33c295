//! Takes events from applications.
//!
//! `listen` accepts connections and tells their protocol. `http`, `compatible`, `lines` and `forward` each decode their
//! protocol, add the `fields`, hand the events to a `submission`, which stores and acknowledges them, and word its
//! result. `memory` bounds what they all hold.

mod compatible;
mod context;
mod deadline;
mod fields;
mod forward;
mod give_way;
mod http;
mod lines;
mod listen;
mod memory;
mod socket;
mod submission;
mod worker;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context as _;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use self::context::{Context, Endpoint, Route};
pub use self::deadline::Deadline;
pub use self::fields::Fields;
use self::listen::{BoundSocket, Server};
pub use self::listen::{Listeners, Permissions, SocketFile};
use crate::config::{Access, Settings};
use crate::firehose::InstanceId;
use crate::metrics::Metrics;
use crate::queue::{Directory, WaitMode};

/// The daemon's handle for starting, changing and stopping the listeners. Its futures belong on the intake thread.
pub struct Intake {
    server: Server,
    context: Arc<Context>,
    http: Arc<Endpoint>,
    main_socket: Arc<Endpoint>,
    forward: Arc<Endpoint>,
    /// The streams' own sockets, by their absolute paths.
    stream_sockets: Mutex<BTreeMap<PathBuf, StreamSocket>>,
    closed: CancellationToken,
}

/// The listener on a stream's own socket.
struct StreamSocket {
    endpoint: Arc<Endpoint>,
    stop_listening: CancellationToken,
}

/// The sockets that new settings give the streams. Those that nobody listens on yet are bound.
pub struct StreamSockets(Vec<(PathBuf, Route, Option<BoundSocket>)>);

impl Intake {
    pub fn new(
        settings: &Settings,
        access: Access,
        fields: Fields,
        streams: Arc<dyn Directory>,
        metrics: Arc<Metrics>,
        wait_mode: WaitMode,
        instance: InstanceId,
    ) -> Self {
        let closed = CancellationToken::new();
        let context = Arc::new(Context::new(settings, fields, streams, metrics, wait_mode, instance));
        Self {
            server: Server::new(context.clone(), settings.listen.clone(), access.socket_group_id, closed.clone()),
            context,
            http: Arc::new(Endpoint::new(default_route(settings, access.token), closed.child_token())),
            main_socket: Arc::new(Endpoint::new(default_route(settings, None), closed.child_token())),
            forward: Arc::new(Endpoint::new(default_route(settings, None), closed.child_token())),
            stream_sockets: Mutex::default(),
            closed,
        }
    }

    /// Binds every listener. They serve until [`Self::close`].
    pub async fn listen(&self, settings: &Settings) -> anyhow::Result<Listeners> {
        let http = self.server.listen_on_http(self.http.clone())?;
        let socket = self.server.listen_on_main_socket(self.main_socket.clone()).await?;
        self.server.listen_for_forward(self.forward.clone()).await.context("listen.forward")?;
        self.serve_stream_sockets(self.bind_stream_sockets(settings).await?);
        Ok(Listeners { http, socket })
    }

    /// The part of a change that can fail. Dropping the result undoes it.
    pub async fn bind_stream_sockets(&self, settings: &Settings) -> anyhow::Result<StreamSockets> {
        let mut sockets = Vec::new();
        for stream in &settings.streams {
            let Some(path) = &stream.socket else { continue };
            let absolute_path = std::path::absolute(path)?;
            let mut bound = None;
            if !self.stream_sockets.lock().contains_key(&absolute_path) {
                bound = Some(self.server.bind_socket(path).await.with_context(|| format!("stream {}", stream.name))?);
            }
            sockets.push((
                absolute_path,
                Route { default_stream: stream.name.clone(), token: None, tags: Vec::new() },
                bound,
            ));
        }
        Ok(StreamSockets(sockets))
    }

    /// Gives the listeners their new streams and the new token. No connection is closed.
    pub fn change(&self, settings: &Settings, token: Option<String>, sockets: StreamSockets) {
        self.http.set_route(default_route(settings, token));
        self.main_socket.set_route(default_route(settings, None));
        self.forward.set_route(default_route(settings, None));
        self.serve_stream_sockets(sockets);
    }

    pub fn token(&self) -> Option<String> {
        self.http.route().token.clone()
    }

    fn serve_stream_sockets(&self, StreamSockets(wanted): StreamSockets) {
        let serving = &mut *self.stream_sockets.lock();
        let mut earlier = std::mem::take(serving);
        for (path, route, bound) in wanted {
            if let Some(kept) = earlier.remove(&path) {
                kept.endpoint.set_route(route);
                serving.insert(path, kept);
            } else if let Some(bound) = bound {
                let endpoint = Arc::new(Endpoint::new(route, self.closed.child_token()));
                let stop_listening = self.server.serve_socket(bound, endpoint.clone());
                serving.insert(path, StreamSocket { endpoint, stop_listening });
            }
        }
        for unwanted in earlier.into_values() {
            unwanted.stop_listening.cancel();
        }
    }

    /// Closes the listeners and idle connections. Requests in progress are still answered.
    pub fn close(&self) {
        self.closed.cancel();
        self.server.tasks().close();
    }

    /// Cancelled by [`Self::close`].
    pub fn closed_token(&self) -> CancellationToken {
        self.closed.clone()
    }

    /// After [`Self::close`], returns when the last connection has ended.
    pub async fn wait_for_connections(&self) {
        self.server.tasks().wait().await;
    }

    pub fn deadline(&self) -> Deadline {
        self.context.deadline.clone()
    }

    pub fn open_connections(&self) -> usize {
        self.server.tasks().len()
    }

    /// Rises with every request and every read of lines, so that a stop can tell when the application has gone quiet.
    pub fn activity(&self) -> u64 {
        self.context.activity()
    }
}

/// A daemon neither starts nor reloads without a default stream.
fn default_route(settings: &Settings, token: Option<String>) -> Route {
    let mut tags = Vec::new();
    for stream in &settings.streams {
        tags.extend(stream.tags.iter().map(|pattern| (pattern.clone(), stream.name.clone())));
    }
    Route { default_stream: settings.default_stream.clone().unwrap_or_default(), token, tags }
}
