//! Messages between our own processes: a line of JSON each, with descriptors attached.

use anyhow::{Context, Result, ensure};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// Room for the largest policy, with `/etc/hosts` beside it.
pub const MAX_MESSAGE_BYTES: u64 = 2 * crate::policy::MAX_FILE_BYTES;
const MAX_DESCRIPTORS: usize = 4;

pub struct Channel(BufReader<Receiver>);

struct Receiver {
    stream: UnixStream,
    descriptors: VecDeque<OwnedFd>,
    limit: u64,
}

pub fn encode(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

impl Channel {
    pub fn pair() -> io::Result<(Self, Self)> {
        UnixStream::pair().map(|(one, other)| (one.into(), other.into()))
    }

    pub fn stream(&self) -> &UnixStream {
        &self.0.get_ref().stream
    }

    pub fn set_timeout(&self, timeout: Option<Duration>) -> io::Result<()> {
        self.stream().set_read_timeout(timeout)?;
        self.stream().set_write_timeout(timeout)
    }

    pub fn limit_messages(&mut self, bytes: u64) {
        self.0.get_mut().limit = bytes;
    }

    pub fn send(&self, message: &impl Serialize) -> Result<()> {
        self.send_with(message, &[])
    }

    pub fn send_with(&self, message: &impl Serialize, descriptors: &[BorrowedFd]) -> Result<()> {
        let line = encode(message)?;
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        ensure!(
            descriptors.is_empty() || control.push(SendAncillaryMessage::ScmRights(descriptors)),
            "too many descriptors"
        );
        let sent =
            sendmsg(self.stream(), &[IoSlice::new(&line)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(self.stream().write_all(&line[sent..])?)
    }

    /// `None` once the other end has closed.
    pub fn receive<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        self.receive_line()?
            .map(|line| serde_json::from_slice(&line).context("unreadable message"))
            .transpose()
    }

    pub fn receive_line(&mut self) -> Result<Option<Vec<u8>>> {
        let (mut line, limit) = (Vec::new(), self.0.get_ref().limit);
        match self.0.by_ref().take(limit).read_until(b'\n', &mut line) {
            Err(error) if error.kind() == io::ErrorKind::ConnectionReset => return Ok(None),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                anyhow::bail!("no answer in time")
            }
            result => result?,
        };
        ensure!((line.len() as u64) < limit, "the request, with its policy, is over {limit} bytes");
        Ok(line.ends_with(b"\n").then_some(line))
    }

    /// Whether a message has been read ahead, which waiting on the socket would not show.
    pub fn has_more(&self) -> bool {
        !self.0.buffer().is_empty()
    }

    /// The oldest descriptor that came with a message.
    pub fn take_descriptor(&mut self) -> Result<OwnedFd> {
        self.0.get_mut().descriptors.pop_front().context("a descriptor is missing from a message")
    }
}

impl From<UnixStream> for Channel {
    fn from(stream: UnixStream) -> Self {
        Self(BufReader::new(Receiver {
            stream,
            descriptors: VecDeque::new(),
            limit: MAX_MESSAGE_BYTES,
        }))
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream().as_fd()
    }
}

impl Read for Receiver {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let read = recvmsg(
            &self.stream,
            &mut [IoSliceMut::new(buffer)],
            &mut control,
            RecvFlags::CMSG_CLOEXEC,
        )?;
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        self.descriptors.truncate(MAX_DESCRIPTORS);
        Ok(read.bytes)
    }
}
