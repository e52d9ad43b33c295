//! Shares out `listen.max_connections`.
//!
//! A new client waits in the kernel behind all that came before it, so slots must be quick to get:
//!
//! - Requests that a full or failing stream holds up give way before the slots run out.
//! - Connections that say nothing have slots of their own, and cost little there.
//! - So have connections of lines, which are never closed for another, and so has each listener.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::intake::give_way::GiveWay;
use crate::runtime::log::LogLimit;

/// How long a client may keep a shared slot without sending its first bytes, if another needs it.
pub const TIME_TO_SPEAK: Duration = Duration::from_millis(500);
/// Most clients have spoken by then, and never change their slot.
const SILENT_AFTER: Duration = Duration::from_millis(1);
const SILENT_PER_SHARED: usize = 4;
/// Held-up requests give way while fewer than one in this many shared slots are free.
const SHARED_PER_KEPT_FREE: usize = 16;
/// Files kept back from clients, for the spools and for calls to Firehose.
const RESERVED_FILES: u64 = 256;
/// Each listener has one slot of its own for this many shared ones. A lower limit than this is kept exactly.
const SHARED_PER_RESERVED: usize = 128;
/// Short, because every new client waits behind a connection that was asked and is busy.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(1);

/// The slots of all listeners.
pub struct Slots {
    shared: Arc<Semaphore>,
    for_lines: Arc<Semaphore>,
    for_silent: Arc<Semaphore>,
    kept_free: usize,
    reserved_per_listener: usize,
    /// Who gives up a shared slot first.
    held_up: GiveWay,
    /// Who does if nobody is held up.
    others: GiveWay,
    silent: GiveWay,
    log_limit: LogLimit,
}

impl Slots {
    pub fn new(max_connections: usize) -> Self {
        let files = files_for_clients().min(Semaphore::MAX_PERMITS);
        let shared = max_connections.min(files);
        let spare_files = if shared < SHARED_PER_RESERVED { 0 } else { files - shared };
        let for_lines = (shared / 2).min(spare_files);
        let for_silent = (SILENT_PER_SHARED * shared).min(spare_files - for_lines);
        Self {
            shared: Arc::new(Semaphore::new(shared)),
            for_lines: Arc::new(Semaphore::new(for_lines)),
            for_silent: Arc::new(Semaphore::new(for_silent)),
            kept_free: shared / SHARED_PER_KEPT_FREE,
            reserved_per_listener: shared / SHARED_PER_RESERVED,
            held_up: GiveWay::default(),
            others: GiveWay::default(),
            silent: GiveWay::default(),
            log_limit: LogLimit::default(),
        }
    }

    pub fn for_listener(self: &Arc<Self>) -> Arc<ListenerSlots> {
        Arc::new(ListenerSlots { all: self.clone(), reserved: Arc::new(Semaphore::new(self.reserved_per_listener)) })
    }

    /// If all are taken, the connection that has been silent longest gives way. None if that frees no slot.
    async fn take_for_silence(&self) -> Option<OwnedSemaphorePermit> {
        if self.for_silent.available_permits() == 0 && !self.silent.ask() {
            return None;
        }
        timeout(TIME_TO_SPEAK, self.for_silent.clone().acquire_owned()).await.ok()?.ok()
    }

    fn warn_of_crowd(&self) {
        if self.log_limit.allows("connections") {
            tracing::warn!("listen.max_connections is reached: closing the oldest HTTP connections for new ones");
        }
    }
}

/// The slots that one listener's connections can take.
pub struct ListenerSlots {
    all: Arc<Slots>,
    reserved: Arc<Semaphore>,
}

impl ListenerSlots {
    /// Waits for a slot for a new connection.
    pub async fn take(self: &Arc<Self>) -> Slot {
        Slot { permit: self.take_permit().await, slots: self.clone(), is_for_silence: false }
    }

    /// Takes a shared slot, or else one of the listener's own. If there is neither, others are asked to give way.
    async fn take_permit(&self) -> OwnedSemaphorePermit {
        let (all, reserved) = (&*self.all, &self.reserved);
        if all.shared.available_permits() < all.kept_free && all.held_up.ask() {
            all.warn_of_crowd();
        }
        if let Ok(permit) = all.shared.clone().try_acquire_owned().or_else(|_| reserved.clone().try_acquire_owned()) {
            return permit;
        }
        all.warn_of_crowd();
        let keep_asking = async {
            loop {
                if !all.held_up.ask() {
                    all.others.ask();
                }
                sleep(ASK_AGAIN_AFTER).await;
            }
        };
        tokio::select! {
            biased;
            Ok(permit) = all.shared.clone().acquire_owned() => permit,
            Ok(permit) = reserved.clone().acquire_owned() => permit,
            never = keep_asking => never,
        }
    }
}

/// One connection's place, freed when dropped.
pub struct Slot {
    slots: Arc<ListenerSlots>,
    permit: OwnedSemaphorePermit,
    is_for_silence: bool,
}

impl Slot {
    /// Returns when a new client waits for a slot, nobody is held up, and this connection has listened longest.
    pub async fn asked_to_give_way(&self) {
        self.slots.all.others.asked().await;
    }

    /// For a connection that is getting nowhere. Returns when slots are short, and it has been held up longest.
    pub async fn asked_while_held_up(&self) {
        self.slots.all.held_up.asked().await;
    }

    /// For a connection that has not said what it is. Returns when it must give way.
    pub async fn wait_in_silence(&mut self) {
        sleep(SILENT_AFTER).await;
        // Boxed, so that a silent connection is small.
        Box::pin(self.step_aside()).await;
        if self.is_for_silence {
            self.slots.all.silent.asked().await;
        } else {
            Box::pin(sleep(TIME_TO_SPEAK)).await;
            self.asked_to_give_way().await;
        }
    }

    /// Takes a shared slot again, if it has stepped aside.
    pub async fn step_back(&mut self) {
        if std::mem::take(&mut self.is_for_silence) {
            self.permit = Box::pin(self.slots.take_permit()).await;
        }
    }

    /// Frees this slot for one of those that are kept for lines. False if none is left.
    pub fn move_to_lines(&mut self) -> bool {
        let Ok(permit) = self.slots.all.for_lines.clone().try_acquire_owned() else { return false };
        (self.permit, self.is_for_silence) = (permit, false);
        true
    }

    /// For a connection that will not be read for long. It waits among the silent ones if it can, but is never closed.
    pub async fn step_aside(&mut self) {
        if !self.is_for_silence
            && let Some(permit) = self.slots.all.take_for_silence().await
        {
            (self.permit, self.is_for_silence) = (permit, true);
        }
    }
}

/// Raises the limit on open files as far as allowed. Clients must never use up the files that the spool needs.
fn files_for_clients() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    usize::try_from(files - RESERVED_FILES.min(files / 2)).unwrap_or(usize::MAX)
}
