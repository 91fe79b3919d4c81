//! Moves bytes between two sockets with no buffer of their own, since most connections are idle.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Poll, ready};
use tokio::io::{AsyncRead, AsyncWriteExt, ReadBuf};
use tokio::net::tcp::{ReadHalf, WriteHalf};

const BUFFER_BYTES: usize = 256 * 1024;

thread_local! {
    static BUFFER: RefCell<Box<[MaybeUninit<u8>]>> = Box::new_uninit_slice(BUFFER_BYTES).into();
}

/// Returns when `from` has ended, and leaves `to` open. `sent` sees each piece once it has gone.
pub async fn until_the_end(
    from: &mut ReadHalf<'_>,
    to: &mut WriteHalf<'_>,
    sent: impl Fn(&[u8]),
) -> io::Result<()> {
    loop {
        let read = poll_fn(|context| {
            BUFFER.with_borrow_mut(|buffer| {
                let mut buffer = ReadBuf::uninit(buffer);
                ready!(Pin::new(&mut *from).poll_read(context, &mut buffer))?;
                Poll::Ready(pass_on(buffer.filled(), to, &sent))
            })
        });
        let Some(unsent) = read.await? else { return Ok(()) };
        to.write_all(&unsent).await?;
        sent(&unsent);
    }
}

/// Gives what `to` has no room for yet, or `None` at the end of the stream.
fn pass_on(bytes: &[u8], to: &WriteHalf, sent: impl Fn(&[u8])) -> io::Result<Option<Vec<u8>>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let (gone, unsent) = bytes.split_at(match to.try_write(bytes) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => 0,
        len => len?,
    });
    sent(gone);
    Ok(Some(unsent.to_vec()))
}

/// Passes the end of the stream on too.
pub async fn and_end(from: &mut ReadHalf<'_>, to: &mut WriteHalf<'_>) -> io::Result<()> {
    until_the_end(from, to, |_| {}).await?;
    to.shutdown().await
}
