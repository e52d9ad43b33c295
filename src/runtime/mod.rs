//! What the process gets from its host: threads, signals, clocks and the log.

mod blocking;
pub mod buffers;
pub mod log;
mod signals;
mod suspend;
mod thread;
pub mod time;
mod until;

pub use self::blocking::Blocking;
pub use self::signals::{Hangups, Signals, StopSignal};
pub use self::suspend::SuspendWatch;
pub use self::thread::{RuntimeThread, single_threaded};
pub use self::until::until;
