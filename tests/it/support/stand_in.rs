//! A Firehose on loopback that keeps the service's limits, and has a test behind it to decide each answer.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use hyper::body::Incoming;
use hyper::{HeaderMap, Request, StatusCode};
use serde_json::Value;
pub use standpipe::emulator::protocol::plain_s3;
use standpipe::emulator::protocol::{Call, description, parse_call, read_body};
use standpipe::firehose::wire;
use standpipe::http::{self, Response};
use standpipe::runtime::RuntimeThread;

/// What becomes of calls that keep the limits.
pub trait Backend: Send + Sync + 'static {
    fn answer(&self, call: Call, headers: &HeaderMap) -> Answer;

    /// Hears of each call that was refused before it got to `answer`.
    fn refused(&self, reason: &str) {
        panic!("a call broke the service's limits: {reason}");
    }
}

pub enum Answer {
    /// For each record, the error code with which it failed.
    Put(Vec<Option<&'static str>>),
    /// One entry of the description's `Destinations`.
    Destination(Value),
    Error {
        status: StatusCode,
        code: &'static str,
        message: String,
    },
    /// The connection closes with no answer.
    Disconnect,
    /// No answer ever comes.
    Silence,
}

/// Serves, on a thread of its own, until dropped.
pub struct StandIn {
    pub address: SocketAddr,
    _thread: RuntimeThread,
}

impl StandIn {
    pub fn start(backend: Arc<dyn Backend>) -> io::Result<Self> {
        let thread = RuntimeThread::start("firehose")?;
        let listener = {
            let _context = thread.handle().enter();
            http::bind(SocketAddr::from(([127, 0, 0, 1], 0)))?
        };
        let address = listener.local_addr()?;
        thread.handle().spawn(http::serve(listener, move |request| answer(request, backend.clone())));
        Ok(Self { address, _thread: thread })
    }
}

async fn answer(request: Request<Incoming>, backend: Arc<dyn Backend>) -> Option<Response> {
    let (head, body) = request.into_parts();
    let call = match parse_call(&head.headers, &read_body(body).await?) {
        Ok(call) => call,
        Err(invalid) => {
            backend.refused(&invalid.reason);
            return Some(invalid.reply());
        }
    };
    let operation = call.operation;
    let stream = call.stream.clone();
    match backend.answer(call, &head.headers) {
        Answer::Put(failures) => Some(wire::put_reply(operation, failures)),
        Answer::Destination(destination) => Some(wire::reply(&description(&stream, destination))),
        Answer::Error { status, code, message } => Some(wire::error_reply(status, code, &message)),
        Answer::Disconnect => None,
        Answer::Silence => std::future::pending().await,
    }
}
