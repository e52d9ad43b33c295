//! Long computations, kept off the intake thread so that they hold up no other client's answer.

use std::sync::OnceLock;

use crate::runtime::RuntimeThread;

/// Does one job at a time, and always on the same thread: each thread's heap keeps the most that it has ever held.
#[derive(Default)]
pub struct Worker {
    /// Started by the first long job. None if that failed.
    thread: OnceLock<Option<RuntimeThread>>,
}

impl Worker {
    /// A job that is not long is done on the spot, which costs less than handing it over.
    pub async fn run<T: Send + 'static>(&self, is_long: bool, job: impl FnOnce() -> T + Send + 'static) -> T {
        let thread = is_long.then(|| self.thread.get_or_init(|| RuntimeThread::start("worker").ok()));
        let Some(Some(thread)) = thread else { return job() };
        match thread.spawn(async move { job() }).await {
            Ok(result) => result,
            // The thread has ended, so this task is about to be dropped too.
            Err(_) => std::future::pending().await,
        }
    }
}
