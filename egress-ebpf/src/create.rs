//! Which kinds of socket the sandbox may make.

use crate::maps::{SOCKETS, UNIX_INSIDE};
use crate::sys::security::CreatedSocket;
use crate::sys::{self, NewSocket};
use crate::{Pass, report};
use egress_common::{Port, Reason};

const SOCK_STREAM: u32 = 1;
const SOCK_DGRAM: u32 = 2;
const TCP: u32 = 6;
const UDP: u32 = 17;
const MPTCP: u32 = 262;

const AF_UNIX: i32 = 1;
const AF_INET: i32 = 2;
const AF_INET6: i32 = 10;
const AF_NETLINK: i32 = 16;
const AF_ALG: i32 = 38;
/// The one netlink protocol over which unprivileged processes can talk to each other.
const NETLINK_USERSOCK: i32 = 2;

/// Only TCP and UDP pass through the hooks that judge a destination.
#[inline(always)]
pub fn ip_socket(socket: NewSocket) -> Pass {
    match (socket.kind(), socket.protocol()) {
        (SOCK_STREAM, TCP) | (SOCK_DGRAM, UDP) => {
            sys::note_current_process(&mut SOCKETS.create(socket.handle())?.event.process);
            Some(())
        }
        // Its extra paths go where the server says. Programs try it first and then use TCP.
        (_, MPTCP) => None,
        (_, protocol) => refuse(protocol as u8),
    }
}

#[inline(always)]
pub fn any_socket(socket: CreatedSocket) -> Pass {
    match (socket.family(), socket.protocol()) {
        _ if socket.is_the_kernels() => Some(()),
        (AF_UNIX, _) => UNIX_INSIDE.create(socket.handle()?).map(drop),
        // Neither is an attempt to get out: the launcher makes the first to learn whether this
        // hook is in force, and libraries probe for the second.
        (AF_NETLINK, NETLINK_USERSOCK) | (AF_ALG, _) => None,
        (AF_INET | AF_INET6 | AF_NETLINK, _) => Some(()),
        _ => refuse(0),
    }
}

#[inline(always)]
fn refuse(protocol: u8) -> Pass {
    let mut event = report::refusal_of_this_call(Reason::Protocol);
    event.remote.port = Port::with_protocol_number(protocol, 0);
    report::send(&mut event);
    None
}
