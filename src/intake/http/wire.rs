//! A connection's bytes. Nothing is read ahead of need, so a client that waits leaves its input with the kernel.

use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;
use std::pin::Pin;
use std::task::{Poll, ready};

use bytes::{Buf, Bytes};
use nix::sys::socket::{MsgFlags, recv};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

use crate::intake::memory::{Buffer, FREE_BODY_BYTES};
use crate::intake::socket::Socket;

const DISCARD_STEP_BYTES: usize = 64 << 10;

trait Duplex: AsyncRead + AsyncWrite + AsRawFd + Unpin + Send + Sync {}

impl<S: Socket> Duplex for S {}

/// A socket, and what has been read from it but not used yet. A read fails at the end of the input.
pub struct Wire {
    socket: Box<dyn Duplex>,
    unread: Bytes,
    output_has_ended: bool,
}

impl Wire {
    /// `first_bytes` were read from the socket already.
    pub fn new(socket: impl Socket, first_bytes: Bytes) -> Self {
        Self { socket: Box::new(socket), unread: first_bytes, output_has_ended: false }
    }

    pub fn unread(&self) -> &Bytes {
        &self.unread
    }

    pub fn take(&mut self, bytes: usize) -> Bytes {
        self.unread.split_to(bytes)
    }

    /// What remains keeps no more memory than one read takes, however long the request then waits.
    pub fn skip(&mut self, bytes: usize) {
        if bytes == self.unread.len() || self.unread.len() > FREE_BODY_BYTES {
            self.unread = Bytes::copy_from_slice(&self.unread[bytes..]);
        } else {
            self.unread.advance(bytes);
        }
    }

    /// What is unread, and up to `most_bytes` that the kernel holds behind it. Those stay there.
    pub fn peek(&self, most_bytes: usize) -> Vec<u8> {
        let mut bytes = self.unread.to_vec();
        bytes.resize(self.unread.len() + most_bytes, 0);
        let peeked = recv(self.socket.as_raw_fd(), &mut bytes[self.unread.len()..], MsgFlags::MSG_PEEK);
        bytes.truncate(self.unread.len() + peeked.unwrap_or(0));
        bytes
    }

    /// Adds a little to what is unread.
    pub async fn read_more(&mut self) -> io::Result<()> {
        self.read_up_to::<FREE_BODY_BYTES>().await
    }

    pub async fn read_one_byte(&mut self) -> io::Result<()> {
        self.read_up_to::<1>().await
    }

    /// Appends up to `most_bytes` to the buffer, which must have room for them. Returns how many.
    pub async fn read_into(&mut self, buffer: &mut Buffer, most_bytes: usize) -> io::Result<usize> {
        if !self.unread.is_empty() {
            let bytes = self.take(most_bytes.min(self.unread.len()));
            buffer.extend(&bytes);
            return Ok(bytes.len());
        }
        match buffer.read_from(&mut self.socket, most_bytes).await? {
            0 => Err(closed()),
            bytes => Ok(bytes),
        }
    }

    /// Drops up to `most_bytes`, and returns how many.
    pub async fn discard(&mut self, most_bytes: usize) -> io::Result<usize> {
        if self.unread.is_empty() {
            self.read_up_to::<DISCARD_STEP_BYTES>().await?;
        }
        Ok(self.take(most_bytes.min(self.unread.len())).len())
    }

    /// Drops the bytes if the client has gone, as the requests that it has sent must still be read.
    pub async fn write(&mut self, bytes: &[u8]) {
        if self.output_has_ended {
            // Without a write, nothing else may make a row of requests yield the thread.
            tokio::task::consume_budget().await;
        } else if self.socket.write_all(bytes).await.is_err() {
            self.output_has_ended = true;
        }
    }

    /// Tells the client that nothing more will be written.
    pub async fn end_output(&mut self) {
        self.output_has_ended = true;
        let _ = self.socket.shutdown().await;
    }

    /// Reads on the stack, so that the wait takes no memory, and what has come takes only its own size.
    async fn read_up_to<const BYTES: usize>(&mut self) -> io::Result<()> {
        poll_fn(|task| {
            let mut space = [MaybeUninit::uninit(); BYTES];
            let mut read = ReadBuf::uninit(&mut space);
            ready!(Pin::new(&mut self.socket).poll_read(task, &mut read))?;
            if read.filled().is_empty() {
                return Poll::Ready(Err(closed()));
            }
            self.unread = [&self.unread, read.filled()].concat().into();
            Poll::Ready(Ok(()))
        })
        .await
    }
}

fn closed() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the client closed the connection")
}
