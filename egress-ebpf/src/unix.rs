//! Keeps unix sockets that are served from outside out of reach.

use crate::maps::{UNIX_ALLOWED, UNIX_BROKER, UNIX_INSIDE};
use crate::sys::{self, SocketHandle, UnixCall, UnixPath, security};
use crate::{Pass, report};
use egress_common::Reason;
use egress_common::event::{Event, Marks};
use egress_common::maps::Broker;

/// An event, and the address that follows it in the ring buffer.
#[repr(C)]
#[derive(Default)]
struct Attempt {
    event: Event,
    path: UnixPath,
}

/// Without the security hooks only the address can be seen, and a link can make that mean
/// anything. So only the sandbox's init may name one, on behalf of the others, or else Landlock
/// must judge it.
///
/// The init is alone in the cgroup when it makes the first call, which fails to show it that this
/// hook is in force. A socket of packets in that call says that the command will be under Landlock.
#[inline(always)]
pub fn connect(call: UnixCall) -> Pass {
    let broker = UNIX_BROKER.get()?;
    if broker.pid == 0 {
        *broker = Broker { pid: sys::current_pid(), has_landlock: call.is_seqpacket().into() };
        return None;
    }
    if broker.has_landlock != 0 && broker.pid != sys::current_pid() {
        let mut attempt = Attempt::default();
        if let Some(len) = call.short_path(&mut attempt.path) {
            attempt.event.marks = Marks::UNDECIDED | Marks::PASSED;
            sys::note_current_process(&mut attempt.event.process);
            report::deliver(&mut attempt.event, len);
            return Some(());
        }
    }
    only_by_the_broker()
}

#[inline(always)]
pub fn only_by_the_broker() -> Pass {
    if UNIX_BROKER.get()?.pid != sys::current_pid() {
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
