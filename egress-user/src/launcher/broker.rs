//! Answers, from the sandbox's init, the system calls that this kernel cannot judge by itself.
//!
//! Letting a call proceed is always safe, whatever the caller has changed meanwhile: the kernel
//! refuses every unix `connect` but the init's own and those that Landlock judges.

use crate::host::process::{self, Status};
use crate::host::sock_diag::{BoundUnixSocket, SockDiag};
use crate::host::unix_server::{SocketFile, UnixServer};
use crate::sys::process::send_signal;
use crate::sys::seccomp::{Call, Listener, Reply};
use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::{Pid, getpgid};
use rustix::net::{SocketAddrUnix, connect, getsockname, sockopt};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::io::IoSliceMut;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;
use std::thread;

/// Past this many sockets bound inside, those that have closed are forgotten.
const SOCKETS_KEPT: usize = 4096;

/// An attempt to reach a socket that is served from outside.
pub struct Refusal {
    pub name: String,
    pub process: OwnedFd,
    pub command: String,
}

pub struct Broker<F> {
    listener: Listener,
    allowed: Vec<UnixServer>,
    /// The cookies of the sockets that were bound inside.
    inside: Mutex<HashSet<u64>>,
    report: F,
}

impl<F: Fn(Refusal) + Sync> Broker<F> {
    pub fn new(listener: Listener, allowed: Vec<UnixServer>, report: F) -> Self {
        Self { listener, allowed, inside: Mutex::default(), report }
    }

    /// Returns if the listener fails. Its calls then fail too.
    pub fn serve(&self) {
        thread::scope(|scope| {
            loop {
                let call = match self.listener.next() {
                    Ok(call) => call,
                    // The caller was interrupted.
                    Err(Errno::ENOENT | Errno::EINTR) => continue,
                    Err(_) => return,
                };
                let reply = match (call.number, unix_address(&call)) {
                    (libc::SYS_kill, _) => kill_own_group(&call),
                    (libc::SYS_bind, Some(_)) => {
                        // A socket that goes unnoted is only out of reach.
                        let _ = self.note_as_inside(&call);
                        Reply::Proceed
                    }
                    (_, Some(address)) => {
                        // It blocks while the server's backlog is full.
                        let connecting = move || {
                            self.listener.reply(
                                &call,
                                Reply::Done(self.connect(&call, &address).map_err(errno_of)),
                            )
                        };
                        if thread::Builder::new().spawn_scoped(scope, connecting).is_ok() {
                            continue;
                        }
                        Reply::Done(Err(Errno::EAGAIN))
                    }
                    (_, None) => Reply::Proceed,
                };
                self.listener.reply(&call, reply);
            }
        });
    }

    fn note_as_inside(&self, call: &Call) -> Result<()> {
        let (_, socket) = callers_socket(call)?;
        let address = SocketAddrUnix::try_from(getsockname(&socket)?)?;
        let name = address.path_bytes().or(address.abstract_name()).unwrap_or_default();
        anyhow::ensure!(name.is_empty(), "it was bound elsewhere");
        let mut inside = self.inside.lock().ok().context("poisoned")?;
        if inside.len() % SOCKETS_KEPT == SOCKETS_KEPT - 1 {
            let open: HashSet<_> = bound_sockets()?.iter().map(|socket| socket.cookie).collect();
            inside.retain(|cookie| open.contains(cookie));
        }
        inside.insert(sockopt::socket_cookie(&socket)?);
        Ok(())
    }

    fn connect(&self, call: &Call, address: &[u8]) -> Result<()> {
        let (process, socket) = callers_socket(call)?;
        // Once a socket file's server has closed, no other can take its place.
        let file = address
            .first()
            .filter(|first| **first != 0)
            .map(|_| open_as(call.thread, address))
            .transpose()?;
        let is_target = |server: &BoundUnixSocket| match &file {
            Some(file) => server.file == Some(file.identity),
            None => server.name == address,
        };
        let mut targets = bound_sockets()?;
        // A list can miss a socket while others close. Each kind has its own abstract names, so a
        // decoy of another kind must not stand in for the one that was missed.
        let kind = sockopt::socket_type(&socket)?.as_raw();
        targets.retain(|server| {
            server.accepts && is_target(server) && (file.is_some() || server.kind == kind)
        });
        anyhow::ensure!(!targets.is_empty(), Errno::ECONNREFUSED);

        let is_inside =
            |cookie: &u64| self.inside.lock().is_ok_and(|inside| inside.contains(cookie));
        let is_shut = |server: &&BoundUnixSocket| {
            !is_inside(&server.cookie) && !self.allowed.iter().any(|allowed| allowed.is(server))
        };
        if let Some(outside) = targets.iter().find(is_shut) {
            let command = Status::of(leader(call)?)?.field("Name").collect::<Vec<_>>().join(" ");
            (self.report)(Refusal { name: outside.label(), process, command });
            anyhow::bail!(Errno::EPERM);
        }
        let address = match &file {
            Some(file) => SocketAddrUnix::new(file.path())?,
            None => SocketAddrUnix::new_abstract_name(address.get(1..).unwrap_or_default())?,
        };
        Ok(connect(socket, &address)?)
    }
}

/// The `sun_path` that a `bind` or `connect` gives, if it is for a unix socket.
fn unix_address(call: &Call) -> Option<Vec<u8>> {
    let mut address = [0; size_of::<libc::sockaddr_un>()];
    let address = address
        .get_mut(..call.arguments[2] as u32 as usize)
        .filter(|_| call.number != libc::SYS_kill)?;
    let remote = RemoteIoVec { base: call.arguments[1] as usize, len: address.len() };
    process_vm_readv(call.thread, &mut [IoSliceMut::new(address)], &[remote]).ok()?;
    address.strip_prefix(&(libc::AF_UNIX as u16).to_ne_bytes()).map(<[u8]>::to_vec)
}

fn leader(call: &Call) -> Result<Pid> {
    Ok(Pid::from_raw(Status::of(call.thread)?.number("Tgid", 10)?.try_into()?))
}

/// The calling process, and a copy of the socket that it gave.
fn callers_socket(call: &Call) -> Result<(OwnedFd, OwnedFd)> {
    let process = process::handle(leader(call)?)?;
    let socket = process::borrow_descriptor(&process, call.arguments[0] as i32)?;
    Ok((process, socket))
}

/// Opens a path from where `thread` stands.
fn open_as(thread: Pid, address: &[u8]) -> Result<SocketFile> {
    let path =
        Path::new(OsStr::from_bytes(address.split(|byte| *byte == 0).next().unwrap_or_default()));
    let (start, rest) = match (path.strip_prefix("/proc/self"), path.strip_prefix("/")) {
        (Ok(rest), _) => ("", rest),
        (_, Ok(rest)) => ("root", rest),
        _ => ("cwd", path),
    };
    SocketFile::open(&Path::new(&format!("/proc/{thread}/{start}")).join(rest), thread)
}

fn bound_sockets() -> Result<Vec<BoundUnixSocket>> {
    Ok(SockDiag::open()?.bound_unix_sockets()?)
}

fn errno_of(error: anyhow::Error) -> Errno {
    let from_rustix = error.downcast_ref().map(|errno: &rustix::io::Errno| errno.raw_os_error());
    let from_std = || error.downcast_ref().and_then(std::io::Error::raw_os_error);
    error
        .downcast_ref()
        .copied()
        .or(from_rustix.or_else(from_std).map(Errno::from_raw))
        .unwrap_or(Errno::EPERM)
}

/// Does a `kill(0, …)` for those members of the group that are inside.
fn kill_own_group(call: &Call) -> Reply {
    // A group whose leader is outside the namespace has no number in it.
    let shares_callers_group = |pid| getpgid(Some(pid)).map(|group| group.as_raw() == 0);
    if shares_callers_group(call.thread) == Ok(false) {
        return Reply::Proceed;
    }
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids =
        entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw);
    let members: Vec<_> =
        pids.filter(|pid| pid.as_raw() != 1 && shares_callers_group(*pid) == Ok(true)).collect();
    let reached = members
        .into_iter()
        .filter(|pid| send_signal(*pid, call.arguments[1] as i32).is_ok())
        .count();
    Reply::Done(if reached > 0 { Ok(()) } else { Err(Errno::EINVAL) })
}
