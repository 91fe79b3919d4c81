//! Keeps unix sockets that are served from outside out of reach.

use crate::maps::{UNIX_ALLOWED, UNIX_BROKER, UNIX_INSIDE};
use crate::sys::{self, SocketHandle, security};
use crate::{Pass, report};
use egress_common::Reason;

/// Without the security hooks only the address can be seen, and a link can make that mean
/// anything. So only the sandbox's init may name one, on behalf of the others. It is alone in the
/// cgroup when it makes the first call, which fails to show it that this hook is in force.
#[inline(always)]
pub fn only_by_the_broker() -> Pass {
    let (broker, caller) = (UNIX_BROKER.get()?, sys::current_pid());
    if *broker == 0 {
        *broker = caller;
        return None;
    }
    if *broker != caller {
        report::send(&mut report::refusal_of_this_call(Reason::UnixSocket));
        return None;
    }
    Some(())
}

/// The check is on the socket that the kernel has found, so no link, mount or abstract name gets
/// round it.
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
    event.cookie = cookie;
    report::send(&mut event);
    None
}
