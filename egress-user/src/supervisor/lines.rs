//! The worker's end of a [`Channel`](crate::host::channel::Channel).

use crate::host::channel::{MAX_MESSAGE_BYTES, encode};
use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::os::fd::BorrowedFd;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;

pub struct Lines {
    stream: BufReader<UnixStream>,
    /// Kept here so that a `receive` can be cancelled half-way.
    line: Vec<u8>,
}

impl Lines {
    pub fn new(stream: UnixStream) -> Self {
        Self { stream: BufReader::with_capacity(1024, stream), line: Vec::new() }
    }

    pub fn copy_of(socket: BorrowedFd) -> Result<Self> {
        let stream = std::os::unix::net::UnixStream::from(socket.try_clone_to_owned()?);
        stream.set_nonblocking(true)?;
        Ok(Self::new(UnixStream::from_std(stream)?))
    }

    pub async fn receive<T: DeserializeOwned>(&mut self) -> Result<T> {
        (&mut self.stream).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut self.line).await?;
        serde_json::from_slice(&std::mem::take(&mut self.line))
            .context("unreadable or oversized message")
    }

    pub async fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_line(&encode(message)?).await
    }

    pub async fn send_line(&mut self, line: &[u8]) -> Result<()> {
        Ok(self.stream.write_all(line).await?)
    }
}
