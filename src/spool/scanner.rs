//! Finds the intact frames of one file, reading it in bounded pieces.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::Error;
use super::folder::{Folder, NamedFile};
use super::frame::{HEADER_BYTES, Header, MAGIC, Place};
use super::segment::SegmentId;
use crate::runtime::buffers::{Buffer, BufferPool, STEP_BYTES};

pub const READ_BYTES: u64 = 256 << 10;
/// Enough for the largest event and one more read. A frame that fits is read once. A larger one is read in pieces: for
/// its checksum, and again for its events.
const BUFFER_BYTES: u64 = 5 * READ_BYTES;

/// All but small buffers have one size, so that readers pass them on. Only the part that is used takes memory.
fn allocate(len: usize) -> Buffer {
    static BUFFERS: LazyLock<BufferPool> = LazyLock::new(BufferPool::default);
    BUFFERS.take(if len < STEP_BYTES { len } else { len.max(BUFFER_BYTES as usize) })
}

/// An intact frame.
#[derive(Clone, Copy)]
pub struct Frame {
    pub offset: u64,
    pub header: Header,
}

impl Frame {
    pub fn metadata_offset(&self) -> u64 {
        self.offset + HEADER_BYTES as u64
    }

    pub fn events_offset(&self) -> u64 {
        self.metadata_offset() + u64::from(self.header.metadata_bytes)
    }

    pub fn end_offset(&self) -> u64 {
        self.offset + self.header.frame_bytes()
    }
}

/// A window on a segment, or on a file of the same layout.
pub struct Scanner {
    pub id: SegmentId,
    folder: Arc<dyn Folder>,
    name: String,
    /// Opened by the first read.
    file: Option<NamedFile>,
    buffer: Buffer,
    /// The part of the file that the start of `buffer` holds.
    held: Range<u64>,
    /// Spares the checksum of a frame that is read in several turns.
    latest: Option<Frame>,
}

impl Scanner {
    pub fn new(folder: Arc<dyn Folder>, id: SegmentId, name: String) -> Self {
        Self { id, folder, name, file: None, buffer: allocate(0), held: 0..0, latest: None }
    }

    pub fn of_segment(folder: Arc<dyn Folder>, id: SegmentId) -> Self {
        Self::new(folder, id, id.file_name())
    }

    pub fn file(&mut self) -> Result<&NamedFile, Error> {
        match &mut self.file {
            Some(file) => Ok(file),
            closed => Ok(closed.insert(NamedFile::open(&*self.folder, &self.name)?)),
        }
    }

    /// Gives back the buffer and the file, and remembers only which frame is intact.
    pub fn release(&mut self) {
        (self.file, self.buffer, self.held) = (None, allocate(0), 0..0);
    }

    /// The first intact frame that lies within `offset..end`.
    pub fn next_frame(&mut self, mut offset: u64, end: u64) -> Result<Option<Frame>, Error> {
        if let Some(frame) = self.latest.filter(|frame| frame.offset == offset) {
            return Ok(Some(frame));
        }
        loop {
            let place = Place::new(self.id.salt, offset);
            let bytes = self.bytes(offset, HEADER_BYTES as u64, end)?;
            if bytes.len() < HEADER_BYTES {
                return Ok(None);
            }
            let Some(header) = Header::parse(bytes, place).filter(|header| header.frame_bytes() <= end - offset) else {
                // Without a match, the last bytes may still be the start of a magic number.
                let skipped = memchr::memmem::find(&bytes[1..], &MAGIC).map_or(bytes.len() - MAGIC.len(), |at| at + 1);
                offset += skipped as u64;
                continue;
            };
            let frame = Frame { offset, header };
            if self.is_intact(&frame, place, end)? {
                self.latest = Some(frame);
                return Ok(Some(frame));
            }
            offset = frame.end_offset();
        }
    }

    fn is_intact(&mut self, frame: &Frame, place: Place, end: u64) -> Result<bool, Error> {
        let payload_bytes = u64::from(frame.header.payload_bytes);
        let piece_bytes = if payload_bytes <= BUFFER_BYTES { payload_bytes } else { READ_BYTES };
        let mut checksum = place.hasher();
        let mut offset = frame.metadata_offset();
        while offset < frame.end_offset() {
            let wanted = piece_bytes.min(frame.end_offset() - offset);
            let Some(piece) = self.bytes(offset, wanted, end)?.get(..wanted as usize) else { return Ok(false) };
            checksum.update(piece);
            offset += wanted;
        }
        Ok(checksum.finalize() == frame.header.payload_checksum)
    }

    /// The bytes from `offset`: at least `wanted` of them, unless `end` or the file's end comes first.
    pub fn bytes(&mut self, offset: u64, wanted: u64, end: u64) -> Result<&[u8], Error> {
        if offset >= end {
            return Ok(&[]);
        }
        if !self.held.contains(&offset) {
            self.held = offset..offset;
        }
        if self.held.end - offset < wanted {
            self.refill(offset, wanted.max(READ_BYTES).min(end - offset) as usize)?;
        }
        Ok(&self.buffer[(offset - self.held.start) as usize..(self.held.end - self.held.start) as usize])
    }

    /// Moves the window to start at `offset`, which it holds or ends at, and reads until it has `len` bytes.
    fn refill(&mut self, offset: u64, len: usize) -> Result<(), Error> {
        let kept = (self.held.end - offset) as usize;
        let skipped = (offset - self.held.start) as usize;
        self.buffer.copy_within(skipped..skipped + kept, 0);
        self.held.start = offset;
        let len = len.max(kept);
        if self.buffer.len() < len {
            let mut larger = allocate(len);
            larger[..kept].copy_from_slice(&self.buffer[..kept]);
            self.buffer = larger;
        }
        let mut buffer = std::mem::replace(&mut self.buffer, allocate(0));
        let offset = self.held.end;
        let read = self.file().and_then(|file| file.read_at(&mut buffer[kept..len], offset));
        self.buffer = buffer;
        self.held.end += read? as u64;
        Ok(())
    }
}
