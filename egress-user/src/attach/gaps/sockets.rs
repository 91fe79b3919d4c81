//! The sockets that a target holds already, or could make unseen. A socket obeys the programs of
//! the cgroup that it was made in, whoever holds it now.

use super::Survey;
use crate::host::process;
use crate::host::sock_diag::SockDiag;
use crate::supervisor::protocol::Vetting;
use crate::text::Printable;
use anyhow::{Context, Result};
use nix::sched::{CloneFlags, setns};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use nix::unistd::Pid;
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType, getpeername, sockopt};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// A service manager makes these sockets to its log.
const STANDARD_STREAMS: std::ops::Range<i32> = 0..3;

pub fn held(survey: &Survey) -> Result<Vec<String>> {
    let processes = survey.cgroup.processes()?;
    let foreign = made_outside(survey)?;
    let mut gaps = Vec::new();
    process::each_socket(&processes, |holder, number, socket| {
        // crun holds the engine's published ports until it runs the program.
        if survey.vetting == Vetting::BeforeStart && !process::survives_exec(holder, number)? {
            return Ok(());
        }
        let kind = sockopt::socket_type(socket)?;
        let what = match sockopt::socket_domain(socket)? {
            AddressFamily::NETLINK => None,
            AddressFamily::UNIX if STANDARD_STREAMS.contains(&number) => None,
            AddressFamily::UNIX => server_outside(survey, socket, &processes)
                .map(|server| format!("a connection to the unix socket {}", Printable(server))),
            AddressFamily::INET | AddressFamily::INET6 if kind != SocketType::RAW => foreign
                .contains(&rustix::fs::fstat(socket)?.st_ino)
                .then(|| "a socket that was made in another cgroup".to_owned()),
            _ => Some("a raw, packet or vsock socket".to_owned()),
        };
        gaps.extend(what.map(|what| {
            format!("process {holder} holds {what}: have it close that, or restart it without")
        }));
        Ok(())
    })?;
    Ok(gaps)
}

/// Only the security module or seccomp can refuse the families of socket that no hook judges.
pub fn unfiltered(survey: &Survey) -> Option<String> {
    let task = survey.tasks.iter().find(|task| !task.has_seccomp)?;
    Some(format!(
        "{task} has no seccomp filter, and could open a vsock socket: keep the engine's default \
         profile, or give a unit `RestrictAddressFamilies=AF_INET AF_INET6 AF_UNIX`"
    ))
}

/// The hooks judge a stream when it connects, and never again.
fn server_outside(survey: &Survey, socket: &OwnedFd, inside: &[Pid]) -> Option<String> {
    let server = Pid::from_raw(getsockopt(socket, PeerCredentials).ok()?.pid());
    if inside.contains(&server) || sockopt::socket_type(socket) == Ok(SocketType::DGRAM) {
        return None;
    }
    let address = SocketAddrUnix::try_from(getpeername(socket).ok()??).ok()?;
    if let Some(name) = address.abstract_name() {
        return Some(format!("@{}", String::from_utf8_lossy(name)));
    }
    let path = Path::new(OsStr::from_bytes(address.path_bytes()?));
    (!survey.allows_socket(path)).then(|| path.display().to_string())
}

/// The inodes of other cgroups' TCP and UDP sockets, in the target's network namespace and in ours.
fn made_outside(survey: &Survey) -> Result<HashSet<u64>> {
    let mut networks = vec![SockDiag::open()?];
    let elsewhere =
        survey.tasks.iter().filter(|task| task.namespaces.network != survey.ours.network);
    if let Some(theirs) = elsewhere.flat_map(|task| process::network_of(task.id)).next() {
        let ours = File::open("/proc/self/ns/net")?;
        setns(theirs, CloneFlags::CLONE_NEWNET)?;
        let opened = SockDiag::open();
        setns(ours, CloneFlags::CLONE_NEWNET)?;
        networks.push(opened?);
    }
    let (inside, mut foreign) = (survey.cgroup.subtree_ids()?, HashSet::new());
    for network in networks {
        let listed = network.each_with_cgroup(|inode, cgroup| {
            foreign.extend((!inside.contains(&cgroup)).then_some(inode));
        });
        listed.context("cannot list sockets: the kernel needs tcp_diag and udp_diag")?;
    }
    Ok(foreign)
}
