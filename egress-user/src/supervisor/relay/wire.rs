//! Moves bytes between sockets with no buffer of their own, since most connections are idle.

use rustix::net::{RecvFlags, Shutdown, recv};
use std::cell::RefCell;
use std::io::{self, ErrorKind};
use tokio::io::Interest;
use tokio::net::TcpStream;

const BUFFER_BYTES: usize = 256 * 1024;
const LARGE_BYTES: usize = 32 * 1024;

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = vec![0; BUFFER_BYTES].into();
}

/// Shows `take` up to `limit` bytes, or none at the end of the stream, and gives their number.
pub async fn receive(
    from: &TcpStream,
    limit: u64,
    mut take: impl FnMut(&[u8]),
) -> io::Result<usize> {
    let limit = limit.min(BUFFER_BYTES as u64) as usize;
    let read = || {
        BUFFER.with_borrow_mut(|buffer| {
            let (len, _) = recv(from, &mut buffer[..limit], RecvFlags::empty())?;
            take(&buffer[..len]);
            Ok(len)
        })
    };
    let len = from.async_io(Interest::READABLE, read).await?;
    if (1..limit).contains(&len) {
        // The socket is now empty. Saying so saves the call that would find that out.
        let _ = from.try_io(Interest::READABLE, || Err::<(), _>(ErrorKind::WouldBlock.into()));
    }
    Ok(len)
}

pub async fn send(to: &TcpStream, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[to.async_io(Interest::WRITABLE, || to.try_write(bytes)).await?..];
    }
    Ok(())
}

/// Passes on what comes next, up to `limit` bytes. Gives their number, which is zero at the end.
pub async fn pass(from: &TcpStream, to: &TcpStream, limit: u64) -> io::Result<usize> {
    let mut unsent = Ok(Vec::new());
    let try_to_send = |bytes: &[u8]| {
        unsent = match to.try_write(bytes) {
            Ok(sent) => Ok(bytes[sent..].to_vec()),
            Err(error) if bytes.is_empty() || error.kind() == ErrorKind::WouldBlock => {
                Ok(bytes.to_vec())
            }
            Err(error) => Err(error),
        }
    };
    let len = receive(from, limit, try_to_send).await?;
    send(to, &unsent?).await?;
    if len >= LARGE_BYTES {
        // tokio lets a task have many turns in a row, and lookups would wait for all of them.
        tokio::task::yield_now().await;
    }
    Ok(len)
}

/// Ends the sending half. A peer that has gone shows when it is next read.
pub fn end(to: &TcpStream) {
    let _ = rustix::net::shutdown(to, Shutdown::Write);
}
