//! Binds the listeners, and gives each connection to its protocol.

mod opening;
mod slots;
mod socket_file;
mod unix;
mod writers;

use std::io::{self, ErrorKind};
use std::net::{Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context as _;
use tokio::net::{TcpListener, TcpStream, UnixListener};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tracing::{info, warn};

use self::opening::Opening;
use self::slots::{ListenerSlots, Slots};
pub use self::slots::{Slot, TIME_TO_SPEAK};
pub use self::socket_file::{Permissions, SocketFile};
use self::writers::WaitingWriters;
use super::context::{Context, Endpoint};
use super::http::{self, Refusal};
use super::socket::Socket;
use super::{forward, lines};
use crate::config::{ForwardPlace, Listen};
use crate::http::{BACKLOG, accept_until, bind};
use crate::runtime::until;

/// What was bound.
#[derive(Default)]
pub struct Listeners {
    pub http: Option<SocketAddr>,
    pub socket: Option<PathBuf>,
}

/// Starts listeners. They and their connections run until `closed` is cancelled.
pub struct Server {
    context: Arc<Context>,
    settings: Listen,
    permissions: Permissions,
    slots: Arc<Slots>,
    tasks: TaskTracker,
    closed: CancellationToken,
}

/// A socket that is bound, and not served yet. Dropping it removes its file.
pub struct BoundSocket {
    file: SocketFile,
    listener: UnixListener,
}

impl Server {
    pub fn new(context: Arc<Context>, settings: Listen, group: Option<u32>, closed: CancellationToken) -> Self {
        let slots = Arc::new(Slots::new(settings.max_connections));
        let permissions = Permissions { mode: settings.socket_mode, group };
        Self { context, settings, permissions, slots, tasks: TaskTracker::new(), closed }
    }

    /// Those of the listeners and of their connections.
    pub fn tasks(&self) -> &TaskTracker {
        &self.tasks
    }

    /// Binds `listen.http`, if it is set.
    pub fn listen_on_http(&self, endpoint: Arc<Endpoint>) -> anyhow::Result<Option<SocketAddr>> {
        let Some(address) = self.settings.http else { return Ok(None) };
        let bound = self.listen_on_tcp(address, self.acceptor(endpoint, Protocols::HttpAndJsonLines));
        bound.map(Some).with_context(|| format!("listen.http: cannot bind {address}"))
    }

    /// Binds `listen.forward`, if it is set.
    pub async fn listen_for_forward(&self, endpoint: Arc<Endpoint>) -> anyhow::Result<()> {
        let acceptor = self.acceptor(endpoint, Protocols::Forward);
        match &self.settings.forward {
            None => {}
            Some(ForwardPlace::Tcp(address)) => {
                self.listen_on_tcp(*address, acceptor).with_context(|| format!("cannot bind {address}"))?;
            }
            Some(ForwardPlace::Socket(path)) => {
                let BoundSocket { file, listener } = self.bind_socket(path).await?;
                info!("listening for Fluent Forward on the socket {path:?}");
                self.tasks.spawn(unix::serve(file, listener, acceptor, self.closed.child_token()));
            }
        }
        Ok(())
    }

    fn listen_on_tcp(&self, address: SocketAddr, acceptor: Arc<Acceptor>) -> io::Result<SocketAddr> {
        let address = self.serve_tcp(address, acceptor.clone())?;
        if address.is_ipv4() && address.ip().is_loopback() {
            // `localhost` may resolve to this first. A host without IPv6 is no fault.
            let bound = self.serve_tcp((Ipv6Addr::LOCALHOST, address.port()).into(), acceptor);
            if bound.is_err_and(|cause| cause.kind() == ErrorKind::AddrInUse) {
                warn!(
                    "another process listens on [::1]:{}, and may receive requests sent to localhost",
                    address.port()
                );
            }
        }
        Ok(address)
    }

    fn serve_tcp(&self, address: SocketAddr, acceptor: Arc<Acceptor>) -> io::Result<SocketAddr> {
        let listener = bind(address)?;
        let address = listener.local_addr()?;
        match acceptor.protocols {
            Protocols::Forward => info!("listening for Fluent Forward on tcp://{address}"),
            _ => info!("listening for events on http://{address}"),
        }
        self.tasks.spawn(async move {
            let stop = acceptor.endpoint.stop.cancelled();
            accept_until(stop, || listener.accept(), |socket| acceptor.admit(socket)).await;
            admit_backlog(listener, &acceptor).await;
        });
        Ok(address)
    }

    /// Binds `listen.socket`, if it is set.
    pub async fn listen_on_main_socket(&self, endpoint: Arc<Endpoint>) -> anyhow::Result<Option<PathBuf>> {
        let Some(path) = &self.settings.socket else { return Ok(None) };
        match self.bind_socket(path).await {
            Ok(socket) => {
                self.serve_socket(socket, endpoint);
                Ok(Some(path.clone()))
            }
            Err(error) if self.settings.socket_is_default => {
                warn!(
                    "{error:#}; continuing without the default socket (set listen.socket to another path, or to \"\")"
                );
                Ok(None)
            }
            Err(error) => Err(error.context("listen.socket")),
        }
    }

    pub async fn bind_socket(&self, path: &Path) -> anyhow::Result<BoundSocket> {
        let bound = SocketFile::bind(path, self.permissions).await;
        let (file, listener) = bound.with_context(|| format!("cannot bind the socket {path:?}"))?;
        Ok(BoundSocket { file, listener })
    }

    /// Returns a stop for this listener alone, which leaves its connections open.
    pub fn serve_socket(&self, socket: BoundSocket, endpoint: Arc<Endpoint>) -> CancellationToken {
        let BoundSocket { file, listener } = socket;
        info!(stream = endpoint.route().default_stream, "listening for events on the socket {:?}", file.path());
        let stop = self.closed.child_token();
        self.tasks.spawn(unix::serve(file, listener, self.acceptor(endpoint, Protocols::HttpAndLines), stop.clone()));
        stop
    }

    fn acceptor(&self, endpoint: Arc<Endpoint>, protocols: Protocols) -> Arc<Acceptor> {
        Arc::new(Acceptor {
            context: self.context.clone(),
            endpoint,
            protocols,
            slots: self.slots.for_listener(),
            writers: WaitingWriters::default(),
            tasks: self.tasks.clone(),
        })
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Protocols {
    /// Lines only from a connection that starts like JSON, and only while no token is needed.
    HttpAndJsonLines,
    HttpAndLines,
    Forward,
}

/// Starts a task for each of one listener's connections.
struct Acceptor {
    context: Arc<Context>,
    endpoint: Arc<Endpoint>,
    protocols: Protocols,
    slots: Arc<ListenerSlots>,
    writers: WaitingWriters,
    tasks: TaskTracker,
}

impl Acceptor {
    /// Waits for a slot.
    async fn admit(self: &Arc<Self>, socket: impl Socket) {
        let slot = self.slots.take().await;
        self.tasks.spawn(self.clone().serve(socket, slot));
    }

    /// The steps are boxed, so that a connection has the memory of only the one that it is in.
    async fn serve(self: Arc<Self>, socket: impl Socket, mut slot: Slot) {
        let (context, endpoint) = (&*self.context, &*self.endpoint);
        let (opening, first_bytes) = Box::pin(opening::read(&socket, &mut slot, &endpoint.stop)).await;
        let is_json = opening::starts_like_json(&first_bytes);
        let takes_lines = self.protocols == Protocols::HttpAndLines || (is_json && endpoint.route().token.is_none());
        let cause = match opening {
            _ if self.protocols == Protocols::Forward => {
                if !slot.move_to_lines() {
                    slot.resume().await;
                }
                return Box::pin(forward::serve(context, endpoint, socket, first_bytes)).await;
            }
            Opening::Http => {
                slot.resume().await;
                return Box::pin(http::serve(context, endpoint, socket, first_bytes, &slot)).await;
            }
            Opening::Lines if takes_lines => {
                // Found now, so that no reload can take the stream from lines that have been written.
                let stream = lines::find_stream(context, endpoint);
                if let Ok(stream) = &stream
                    && !slot.move_to_lines()
                {
                    let wait = self.writers.wait_for_slot(&socket, &first_bytes, stream, &mut slot);
                    Box::pin(until(socket.stop_the_writer_at(&endpoint.stop), wait)).await;
                }
                return Box::pin(lines::serve(context, endpoint, socket, stream, first_bytes)).await;
            }
            // A probe, or a pool's spare connection.
            Opening::Lines if first_bytes.trim_ascii().is_empty() => return,
            Opening::Lines if is_json => {
                "this port needs a token, so it accepts only HTTP; write plain JSON Lines to listen.socket"
            }
            Opening::Lines => {
                "this is neither HTTP nor JSON; post events to /v1/events, or write JSON Lines to listen.socket"
            }
            Opening::Http2 => "HTTP/2 is not supported; use HTTP/1.1",
            Opening::Tls => "TLS is not supported; use http://, not https://",
        };
        Box::pin(http::refuse_connection(context, socket, &slot, Refusal::not_http(cause))).await;
    }
}

/// Clients that are not accepted yet may have written lines or messages already.
async fn admit_backlog(listener: TcpListener, acceptor: &Arc<Acceptor>) {
    let Ok(listener) = listener.into_std() else { return };
    // Counted, as nothing keeps new clients from joining them.
    for socket in listener.incoming().take(BACKLOG as usize).map_while(Result::ok) {
        if let Ok(socket) = socket.set_nonblocking(true).and_then(|()| TcpStream::from_std(socket)) {
            acceptor.admit(socket).await;
        }
    }
}
