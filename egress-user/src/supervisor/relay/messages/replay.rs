//! Reads requests from memory as the relay does from a socket, for the tests and the fuzzer.

use super::{Malformed, Messages};
use crate::supervisor::relay::request::{Head, Shown};

/// The names that each request showed, and what would go to the server.
pub fn requests<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Vec<Shown>>, Vec<u8>) {
    let (mut messages, mut names, mut out) = (Messages::default(), Vec::new(), Vec::new());
    let read = pieces.into_iter().try_for_each(|piece| {
        messages.add(piece);
        while messages.body(&mut out)?.is_some()
            && let Some(head) = messages.head(Head::parse)?
        {
            let request = head.request.ok_or(Malformed)?;
            messages.enter_body(head.len, request.body);
            names.push(head.names);
            out.extend(request.bytes);
        }
        Ok(())
    });
    names.extend(read.err().map(|Malformed| vec![Shown::Unreadable]));
    (names, out)
}
