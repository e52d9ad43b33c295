//! Uses large buffers again, as fresh memory costs a page fault for every 4 KiB.
//!
//! Idle buffers never add to the peak: together with those in use, they stay within the most that was ever in use.
//! They are mapped, because on the heap the gaps between them would stay resident too.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use memmap2::MmapMut;
use parking_lot::Mutex;

/// Larger buffers come in multiples of this, so that similar sizes fit the same one. Smaller ones are not kept.
pub const STEP_BYTES: usize = 64 << 10;

/// The size of the buffer that is taken for this many bytes.
pub fn capacity_for(bytes: usize) -> usize {
    if bytes < STEP_BYTES { bytes } else { bytes.next_multiple_of(STEP_BYTES) }
}

/// Buffers for one purpose, such as all streams' calls.
#[derive(Clone, Default)]
pub struct BufferPool(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Oldest first.
    idle: Vec<MmapMut>,
    bytes_in_use: usize,
    peak_bytes_in_use: usize,
}

impl State {
    fn idle_bytes(&self) -> usize {
        self.idle.iter().map(|pages| pages.len()).sum()
    }

    fn take(&mut self, capacity: usize) -> Option<MmapMut> {
        // Calls of large events differ by an event's size.
        let fitting = capacity..=capacity + capacity / 4;
        let pages = match self.idle.iter().rposition(|idle| fitting.contains(&idle.len())) {
            Some(index) => self.idle.remove(index),
            None => {
                let bytes_in_use = self.bytes_in_use + capacity;
                self.peak_bytes_in_use = self.peak_bytes_in_use.max(bytes_in_use);
                while bytes_in_use + self.idle_bytes() > self.peak_bytes_in_use {
                    self.idle.remove(0);
                }
                MmapMut::map_anon(capacity).ok()?
            }
        };
        self.bytes_in_use += pages.len();
        Some(pages)
    }
}

impl BufferPool {
    /// A buffer of `len` bytes. They may be left from an earlier use.
    pub fn take(&self, len: usize) -> Buffer {
        let pages = if len < STEP_BYTES { None } else { self.0.lock().take(capacity_for(len)) };
        let heap = if pages.is_none() { vec![0; len] } else { Vec::new() };
        Buffer { pages, heap, len, pool: self.clone() }
    }
}

/// Returns to its pool when dropped.
pub struct Buffer {
    pages: Option<MmapMut>,
    /// Used if there are no pages.
    heap: Vec<u8>,
    len: usize,
    pool: BufferPool,
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Buffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.pages.as_deref().unwrap_or(&self.heap)[..self.len]
    }
}

impl DerefMut for Buffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.pages.as_deref_mut().unwrap_or(&mut self.heap)[..self.len]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if let Some(pages) = self.pages.take() {
            let mut state = self.pool.0.lock();
            state.bytes_in_use -= pages.len();
            state.idle.push(pages);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_buffers_never_add_to_the_peak() {
        let (pool, mut random) = (BufferPool::default(), fastrand::Rng::with_seed(1));
        let (mut in_use, mut peak, mut most_idle) = (Vec::new(), 0, 0);
        for _ in 0..5000 {
            if in_use.is_empty() || (in_use.len() < 9 && random.bool()) {
                in_use.push(pool.take(random.usize(..8 * STEP_BYTES)));
            } else {
                in_use.swap_remove(random.usize(..in_use.len()));
            }
            let bytes_in_use: usize = in_use.iter().flat_map(|buffer| &buffer.pages).map(|pages| pages.len()).sum();
            let idle_bytes = pool.0.lock().idle_bytes();
            (peak, most_idle) = (peak.max(bytes_in_use), most_idle.max(idle_bytes));
            assert!(bytes_in_use + idle_bytes <= peak);
        }
        assert!(most_idle > 0);
    }
}
