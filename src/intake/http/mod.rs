//! Events over HTTP/1.1. `connection` keeps the time limits, `exchange` carries one request, and `routes` answers it,
//! unless it is for the Firehose-compatible API.

mod body;
mod closing;
mod connection;
mod encoding;
mod events;
mod exchange;
mod framing;
mod guard;
mod head;
pub mod key;
mod query;
mod refusal;
mod reply;
mod routes;
mod wire;

pub use self::connection::{refuse_connection, serve};
pub use self::encoding::{Compression, Encoding};
pub use self::exchange::Exchange;
pub use self::guard::Credential;
pub use self::refusal::{Refusal, quoted};
