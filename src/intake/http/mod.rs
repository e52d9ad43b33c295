//! Events over HTTP/1.1. `connection` keeps the time limits, and `request` hands each request to `routes` or to the
//! Firehose-compatible API. Both answer it through an `exchange`.

mod body;
mod closing;
mod connection;
mod encoding;
mod events;
mod exchange;
mod framing;
mod guard;
mod head;
mod headers;
pub mod key;
mod query;
mod refusal;
mod reply;
mod request;
mod routes;
mod wire;

pub use self::connection::{refuse_connection, serve};
pub use self::encoding::{Compression, Encoding};
pub use self::exchange::{Exchange, find_stream};
pub use self::guard::Credential;
pub use self::head::Head;
pub use self::headers::Headers;
pub use self::refusal::{Refusal, quoted};
pub use self::reply::Answer;
