//! Calls to AWS through the SDK: its set-up, credentials, time limits, and what its errors mean.

mod account;
mod clients;
mod credential_process;
pub mod failure;
mod firehose;
pub mod glue;
mod http;
mod interceptor;
mod put_body;
mod put_reply;
pub mod s3;
mod s3_listing;
pub mod signed;
mod signed_reply;
mod signed_url;
mod variables;

pub use self::clients::{Clients, Service};
pub use self::firehose::FirehoseStream;
pub use self::put_body::{call_memory, largest_call, put_memory};
