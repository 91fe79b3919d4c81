//! Keeps unix sockets that are served from outside out of reach. The check is on the socket that
//! the kernel has found, so no link, mount or abstract name gets round it.

use crate::maps::{UNIX_ALLOWED, UNIX_INSIDE};
use crate::sys::{SocketHandle, security};
use crate::{Pass, report};
use egress_common::Reason;

#[inline(always)]
pub fn reach(peer: SocketHandle) -> Pass {
    if UNIX_INSIDE.get(peer).is_some() {
        return Some(());
    }
    let cookie = security::cookie(peer);
    if UNIX_ALLOWED.get(&cookie).is_some() {
        return Some(());
    }
    let mut event = report::refusal_of_this_call(Reason::UnixSocket);
    event.handle = cookie;
    report::send(&mut event);
    None
}
