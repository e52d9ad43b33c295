//! Shares out `listen.max_connections`.
//!
//! A new client waits in the kernel behind all that came before it, so slots must be quick to get:
//!
//! - Requests that a full or failing stream holds up give way before the slots run out.
//! - A connection that is not being read is dormant, in a slot that takes little memory.
//! - Connections of lines are never closed for another, so they have slots of their own.
//! - Each listener has a few slots that no other can take.

use std::sync::Arc;
use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};

use crate::intake::give_way::GiveWay;
use crate::runtime::log::LogLimit;

/// How long a client has to send its first bytes before it can be asked to give way.
pub const TIME_TO_SPEAK: Duration = Duration::from_millis(500);
/// The same, where that happens only once a great many are dormant.
const SHORT_TIME_TO_SPEAK: Duration = Duration::from_millis(50);
/// Most clients have spoken by then, and never change their slot.
const SILENT_AFTER: Duration = Duration::from_millis(1);
const SHARED_PER_LINES: usize = 4;
const DORMANT_PER_SHARED: usize = 3;
/// Held-up requests give way while fewer than one in this many shared slots are free.
const SHARED_PER_KEPT_FREE: usize = 16;
const MANY_CONNECTIONS: usize = 128;
/// Files kept back from clients, for the spools and for calls to Firehose.
const RESERVED_FILES: u64 = 256;
/// Each listener has one slot of its own for this many shared ones. A lower limit than this is kept exactly.
const SHARED_PER_RESERVED: usize = 128;
/// Short, because every new client waits behind a connection that was asked and is busy.
const ASK_AGAIN_AFTER: Duration = Duration::from_millis(1);
/// The pause doubles up to this, as thousands of dormant connections may be waiting.
const MAX_ASKING_PAUSE: Duration = Duration::from_millis(50);

/// The slots of all listeners.
pub struct Slots {
    shared: Arc<Semaphore>,
    for_lines: Arc<Semaphore>,
    for_dormant: Arc<Semaphore>,
    shared_count: usize,
    kept_free: usize,
    time_to_speak: Duration,
    reserved_per_listener: usize,
    /// Who gives up a shared slot first.
    held_up: GiveWay,
    /// Who does if nobody is held up.
    any_http: GiveWay,
    /// Who gives up a dormant connection's slot.
    silent: GiveWay,
    log_limit: LogLimit,
}

impl Slots {
    pub fn new(max_connections: usize) -> Self {
        let files = files_for_clients().min(Semaphore::MAX_PERMITS);
        let shared = max_connections.min(files);
        let spare_files = if shared < SHARED_PER_RESERVED { 0 } else { files - shared };
        let for_lines = (shared / SHARED_PER_LINES).min(spare_files);
        let for_dormant = (DORMANT_PER_SHARED * shared).min(spare_files - for_lines);
        Self {
            shared: Arc::new(Semaphore::new(shared)),
            for_lines: Arc::new(Semaphore::new(for_lines)),
            for_dormant: Arc::new(Semaphore::new(for_dormant)),
            shared_count: shared,
            kept_free: shared / SHARED_PER_KEPT_FREE,
            time_to_speak: if for_dormant < shared { TIME_TO_SPEAK } else { SHORT_TIME_TO_SPEAK },
            reserved_per_listener: shared / SHARED_PER_RESERVED,
            held_up: GiveWay::default(),
            any_http: GiveWay::default(),
            silent: GiveWay::default(),
            log_limit: LogLimit::default(),
        }
    }

    pub fn for_listener(self: &Arc<Self>) -> Arc<ListenerSlots> {
        let reserved = Arc::new(Semaphore::new(self.reserved_per_listener));
        Arc::new(ListenerSlots { all: self.clone(), reserved })
    }

    /// If shared slots are short, asks the holder that has listened longest. False if nobody was asked.
    fn ask_if_short(&self, holders: &GiveWay) -> bool {
        let has_asked = self.shared.available_permits() < self.kept_free && holders.ask();
        if has_asked {
            self.warn_of_crowd();
        }
        has_asked
    }

    async fn take_for_dormant(&self) -> Option<OwnedSemaphorePermit> {
        if self.for_dormant.available_permits() == 0 && !self.ask_if_short(&self.silent) {
            return None;
        }
        timeout(TIME_TO_SPEAK, self.for_dormant.clone().acquire_owned()).await.ok()?.ok()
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
        Slot { permit: self.take_permit().await, slots: self.clone(), is_dormant: false }
    }

    /// Takes a shared slot, or else one of the listener's own. If there is neither, others are asked to give way.
    async fn take_permit(&self) -> OwnedSemaphorePermit {
        let (all, reserved) = (&*self.all, &self.reserved);
        all.ask_if_short(&all.held_up);
        if let Ok(permit) = all.shared.clone().try_acquire_owned().or_else(|_| reserved.clone().try_acquire_owned()) {
            return permit;
        }
        all.warn_of_crowd();
        let keep_asking = async {
            let mut pause = ASK_AGAIN_AFTER;
            loop {
                if !all.held_up.ask() {
                    all.any_http.ask();
                }
                sleep(pause).await;
                pause = MAX_ASKING_PAUSE.min(2 * pause);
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
    is_dormant: bool,
}

impl Slot {
    /// Returns when a new client waits for a slot, nobody is held up, and this connection has listened longest.
    pub async fn asked_to_give_way(&self) {
        self.slots.all.any_http.asked().await;
    }

    /// For a connection that is getting nowhere. Returns when slots are short, and it has been held up longest.
    pub async fn asked_while_held_up(&self) {
        self.slots.all.held_up.asked().await;
    }

    /// For a connection that has not said what it is. Returns when it must give way.
    pub async fn wait_in_silence(&mut self) {
        // Boxed, so that a connection that stays silent is small.
        Box::pin(async {
            sleep(SILENT_AFTER).await;
            self.become_dormant().await;
            sleep(self.slots.all.time_to_speak).await;
        })
        .await;
        let all = &self.slots.all;
        if self.is_dormant { all.silent.asked().await } else { all.held_up.asked().await }
    }

    /// Whether so many connections are open that the memory of each matters.
    pub fn is_one_of_many(&self) -> bool {
        self.slots.all.shared.available_permits() + MANY_CONNECTIONS < self.slots.all.shared_count
    }

    /// Takes a shared slot again, if it is dormant.
    pub async fn resume(&mut self) {
        if std::mem::take(&mut self.is_dormant) {
            self.permit = Box::pin(self.slots.take_permit()).await;
        }
    }

    /// Frees this slot for one of those that are kept for lines. False if none is left.
    pub fn move_to_lines(&mut self) -> bool {
        let Ok(permit) = self.slots.all.for_lines.clone().try_acquire_owned() else { return false };
        (self.permit, self.is_dormant) = (permit, false);
        true
    }

    /// Frees this slot for one of those for dormant connections, if one can be had.
    pub async fn become_dormant(&mut self) {
        if !self.is_dormant
            && let Some(permit) = self.slots.all.take_for_dormant().await
        {
            (self.permit, self.is_dormant) = (permit, true);
        }
    }
}

/// Raises the limit on open files as far as allowed. Clients must never use up the files that the spool needs.
fn files_for_clients() -> usize {
    let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) else { return usize::MAX };
    let files = if setrlimit(Resource::RLIMIT_NOFILE, hard, hard).is_ok() { hard } else { soft };
    usize::try_from(files - RESERVED_FILES.min(files / 2)).unwrap_or(usize::MAX)
}
