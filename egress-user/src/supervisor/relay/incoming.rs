//! The messages that come in on one socket.

use super::fields::Body;
use super::messages::{Malformed, Messages};
use super::wire;
use std::io::{self, ErrorKind};
use tokio::net::TcpStream;

const READ_BYTES: u64 = 16 * 1024;

pub struct Incoming<'a> {
    pub stream: &'a TcpStream,
    messages: Messages,
}

impl<'a> Incoming<'a> {
    pub fn new(stream: &'a TcpStream) -> Self {
        Self { stream, messages: Messages::default() }
    }

    pub fn unread(&self) -> &[u8] {
        self.messages.unread()
    }

    /// False at the end of the stream.
    pub async fn read_more(&mut self) -> io::Result<bool> {
        Ok(wire::receive(self.stream, READ_BYTES, |bytes| self.messages.add(bytes)).await? > 0)
    }

    /// `None` if the stream ends first.
    pub async fn head<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> httparse::Result<T>,
    ) -> io::Result<Option<Result<T, Malformed>>> {
        loop {
            let head = self.messages.head(&parse).transpose();
            if head.is_some() || !self.read_more().await? {
                return Ok(head);
            }
        }
    }

    pub fn enter_body(&mut self, head_len: usize, body: Body) {
        self.messages.enter_body(head_len, body);
    }

    /// Sends `head`, and then the body that has been entered. Fails with `InvalidData` at a
    /// malformed chunk, and with `UnexpectedEof` if the body breaks off.
    pub async fn pass_message(&mut self, head: Vec<u8>, to: &TcpStream) -> io::Result<()> {
        let mut unsent = head;
        loop {
            let progress = self.messages.body(&mut unsent);
            wire::send(to, &std::mem::take(&mut unsent)).await?;
            let has_more = match (progress, self.messages.data_due()) {
                (Ok(Some(())), _) => return Ok(()),
                (Err(Malformed), _) => return Err(ErrorKind::InvalidData.into()),
                (Ok(None), 0) => self.read_more().await?,
                (Ok(None), due) => {
                    let len = wire::pass(self.stream, to, due).await?;
                    self.messages.skip_data(len);
                    len > 0
                }
            };
            if !has_more {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// Passes on all that is left as it is, but not the end of the stream.
    pub async fn pass_rest(&mut self, to: &TcpStream) -> io::Result<()> {
        wire::send(to, std::mem::take(&mut self.messages).unread()).await?;
        while wire::pass(self.stream, to, u64::MAX).await? > 0 {}
        Ok(())
    }
}
