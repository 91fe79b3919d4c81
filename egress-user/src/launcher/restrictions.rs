//! The system calls that would lead round the kernel programs or out of the sandbox.

use super::unix_judge::{self, UnixJudge};
use crate::sys::seccomp::{Action, Filter, Listener};
use anyhow::{Context, Result};
use egress_common::maps::IP_ADDRESS_LENS;
use landlock::{CompatLevel, Compatible, Ruleset, RulesetAttr, Scope};
use nix::errno::Errno;

/// Programs treat these as missing from the kernel, and do without.
pub const UNAVAILABLE: &[libc::c_long] = &[
    // It makes sockets and connects without the calls that this filter sees.
    libc::SYS_io_uring_setup,
    // It can start a child in another cgroup, even through a read-only mount.
    libc::SYS_clone3,
    // The kernel looks names up, and runs helpers outside, on behalf of a key.
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_keyctl,
];

/// These send pages that the sender can still change after the TLS name in them has been read.
/// `EINVAL` makes programs copy instead.
const ZERO_COPY: &[libc::c_long] = &[libc::SYS_sendfile, libc::SYS_splice];

const FORBIDDEN: &[libc::c_long] =
    &[libc::SYS_bpf, libc::SYS_perf_event_open, libc::SYS_open_by_handle_at];

/// Each types into a terminal or turns it into something else.
const TERMINAL_REQUESTS: [libc::Ioctl; 3] = [libc::TIOCSTI, libc::TIOCLINUX, libc::TIOCSETD];

/// The flags that the type of a socket can come with.
const SOCKET_FLAGS: [i32; 4] =
    [0, libc::SOCK_CLOEXEC, libc::SOCK_NONBLOCK, libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK];

/// Restricts this process and all that it starts. A listener comes back if some calls are for the
/// broker to answer.
pub fn apply(unix: UnixJudge, may_nest: bool) -> Result<Option<Listener>> {
    let mut filter = network_filter(unix, &[]);
    filter.fail(FORBIDDEN, Errno::EPERM);
    for request in TERMINAL_REQUESTS {
        filter.rule(libc::SYS_ioctl, &[(1, request as u32)], Action::Fail(Errno::EPERM));
    }
    if !may_nest {
        forbid_mount_namespaces(&mut filter);
    }
    if unix == UnixJudge::BrokerAndLandlock {
        unix_judge::enter_landlock()?;
        for len in IP_ADDRESS_LENS {
            filter.rule(libc::SYS_connect, &[(2, len)], Action::Allow);
        }
    }
    if matches!(unix, UnixJudge::Broker | UnixJudge::BrokerAndLandlock) {
        filter.rule(libc::SYS_bind, &[], Action::Notify);
        filter.rule(libc::SYS_connect, &[], Action::Notify);
    }
    if unix != UnixJudge::BrokerAndLandlock && !scope_signals() {
        filter.rule(libc::SYS_kill, &[(0, 0)], Action::Notify);
    }
    filter.install().context("cannot install the seccomp filter")
}

/// Restricts a container runtime, and so the container that it starts. The kernel applies this
/// beside the engine's own profile, which therefore needs no editing. Needs root.
pub fn restrict_container() -> Result<()> {
    // The engine's hooks come under the filter too, and may set the network up with these.
    let for_hooks = [libc::NETLINK_GENERIC, libc::NETLINK_NETFILTER, libc::NETLINK_XFRM];
    let filter = network_filter(UnixJudge::Kernel, &for_hooks);
    filter.install().map(drop).context("cannot install the seccomp filter")
}

fn network_filter(unix: UnixJudge, more_netlink: &[i32]) -> Filter {
    let mut filter = Filter::default();
    filter.fail(UNAVAILABLE, Errno::ENOSYS);
    filter.fail(ZERO_COPY, Errno::EINVAL);
    let zero_copy = [(1, libc::SOL_SOCKET as u32), (2, libc::SO_ZEROCOPY as u32)];
    filter.rule(libc::SYS_setsockopt, &zero_copy, Action::Fail(Errno::ENOPROTOOPT));
    limit_sockets(&mut filter, unix, more_netlink);
    filter
}

fn forbid_mount_namespaces(filter: &mut Filter) {
    const OPEN_TREE_ATTR: libc::c_long = 467;
    // Newer kernels have further flags and calls that make one.
    const HARMLESS_TO_UNSHARE: i32 = libc::CLONE_FILES
        | libc::CLONE_FS
        | libc::CLONE_SYSVSEM
        | libc::CLONE_NEWUSER
        | libc::CLONE_NEWNET
        | libc::CLONE_NEWPID
        | libc::CLONE_NEWIPC
        | libc::CLONE_NEWUTS;
    filter.fail_on_flags(libc::SYS_unshare, !HARMLESS_TO_UNSHARE as u32, Errno::EPERM);
    filter.fail_on_flags(libc::SYS_clone, libc::CLONE_NEWNS as u32, Errno::EPERM);
    filter.fail(&[libc::SYS_open_tree, OPEN_TREE_ATTR, libc::SYS_fsmount], Errno::EPERM);
}

fn limit_sockets(filter: &mut Filter, unix: UnixJudge, more_netlink: &[i32]) {
    let mut allow = |call, arguments: &[(usize, i32)]| {
        let arguments: Vec<_> =
            arguments.iter().map(|(index, value)| (*index, value.cast_unsigned())).collect();
        filter.rule(call, &arguments, Action::Allow);
    };
    allow(libc::SYS_socket, &[(0, libc::AF_INET)]);
    allow(libc::SYS_socket, &[(0, libc::AF_INET6)]);
    let netlink = [libc::NETLINK_ROUTE, libc::NETLINK_SOCK_DIAG, libc::NETLINK_KOBJECT_UEVENT];
    for &protocol in netlink.iter().chain(more_netlink) {
        allow(libc::SYS_socket, &[(0, libc::AF_NETLINK), (2, protocol)]);
    }
    if unix != UnixJudge::Nobody {
        allow(libc::SYS_socket, &[(0, libc::AF_UNIX)]);
        allow(libc::SYS_socketpair, &[(0, libc::AF_UNIX)]);
    } else {
        // Only these can never be aimed at another socket.
        for kind in [libc::SOCK_STREAM, libc::SOCK_SEQPACKET] {
            for flags in SOCKET_FLAGS {
                allow(libc::SYS_socketpair, &[(0, libc::AF_UNIX), (1, kind | flags)]);
            }
        }
    }
    filter.rule(
        libc::SYS_socket,
        &[(0, libc::AF_NETLINK as u32)],
        Action::Fail(Errno::EPROTONOSUPPORT),
    );
    filter.fail(&[libc::SYS_socket, libc::SYS_socketpair], Errno::EPERM);
}

/// The PID namespace leaves one way to signal a process outside: the caller's process group, which
/// the command shares. Landlock shuts it from Linux 6.12.
fn scope_signals() -> bool {
    let ruleset =
        Ruleset::default().set_compatibility(CompatLevel::HardRequirement).scope(Scope::Signal);
    ruleset.and_then(Ruleset::create).and_then(|ruleset| ruleset.restrict_self()).is_ok()
}
