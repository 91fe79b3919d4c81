//! Making processes, and what they hold.

use super::{checked, new_descriptor};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigHandler, Signal};
use nix::unistd::Pid;
use std::ffi::OsStr;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const PANICKED: u8 = 125;

pub struct Child {
    pub pid: Pid,
    /// Readable once the process has ended.
    pub pidfd: OwnedFd,
}

/// Runs `body` in a copy of this process, which ends with the status that `body` gives. Starting
/// in `cgroup` takes microseconds where moving there takes milliseconds.
///
/// Each caller has one thread when it calls this, which is what lets `body` allocate and lock.
pub fn spawn(
    namespaces: CloneFlags,
    cgroup: Option<BorrowedFd>,
    body: impl FnOnce() -> u8,
) -> io::Result<Child> {
    let mut pidfd: RawFd = -1;
    // SAFETY: the structure holds only integers.
    let mut arguments: libc::clone_args = unsafe { std::mem::zeroed() };
    arguments.flags = (namespaces.bits() | libc::CLONE_PIDFD) as u64;
    arguments.pidfd = &raw mut pidfd as u64;
    arguments.exit_signal = libc::SIGCHLD as u64;
    if let Some(cgroup) = cgroup {
        arguments.flags |= CLONE_INTO_CGROUP;
        arguments.cgroup = cgroup.as_raw_fd() as u64;
    }
    // SAFETY: with no CLONE_VM this is a fork, and no other thread can have held a lock.
    let pid = checked(unsafe {
        libc::syscall(libc::SYS_clone3, &raw mut arguments, size_of_val(&arguments))
    })?;
    if pid == 0 {
        exit_now(catch_unwind(AssertUnwindSafe(body)).unwrap_or(PANICKED));
    }
    Ok(Child { pid: Pid::from_raw(pid as i32), pidfd: new_descriptor(pidfd.into())? })
}

/// Collects one child that has ended, stopped or continued, if there is one. nix cannot report a
/// death by a real-time signal.
pub fn reap() -> Option<(Pid, ExitStatus)> {
    let mut status = 0;
    // SAFETY: the pointer is to an integer.
    let pid = unsafe {
        libc::waitpid(-1, &raw mut status, libc::WNOHANG | libc::WUNTRACED | libc::WCONTINUED)
    };
    (pid > 0).then(|| (Pid::from_raw(pid), ExitStatus::from_raw(status)))
}

/// Makes the kernel continue this process, should it be stopped, when `socket` can be read.
pub fn continue_on_input(socket: BorrowedFd, wanted: bool) -> io::Result<()> {
    const F_SETSIG: i32 = 10;
    let flags = if wanted { libc::O_ASYNC } else { 0 };
    for (command, value) in [
        (libc::F_SETOWN, nix::unistd::getpid().as_raw()),
        (F_SETSIG, libc::SIGCONT),
        (libc::F_SETFL, flags),
    ] {
        // SAFETY: each of these commands takes an integer.
        checked(unsafe { libc::fcntl(socket.as_raw_fd(), command, value) }.into())?;
    }
    Ok(())
}

/// For use at the start of `main`, when there is one thread.
pub fn replace_environment<'a>(variables: impl Iterator<Item = (&'a OsStr, &'a OsStr)>) {
    // SAFETY: no other thread can be reading the environment.
    unsafe {
        libc::clearenv();
        variables.for_each(|(name, value)| std::env::set_var(name, value));
    }
}

/// Ends without running destructors or flushing buffers, which in a copy belong to the parent.
pub fn exit_now(status: u8) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status.into()) }
}

/// Closes every descriptor but `kept` and the standard streams. For use at the start of a
/// [`spawn`]ed body, which never returns to the owners of the others.
pub fn close_all_but(kept: impl IntoIterator<Item = RawFd>) -> io::Result<()> {
    let mut kept: Vec<u32> = kept.into_iter().map(RawFd::cast_unsigned).collect();
    kept.push(u32::MAX);
    kept.sort_unstable();
    let mut first = 3;
    for next in kept {
        if first < next {
            // SAFETY: nothing uses these descriptors again, as said above.
            checked(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
        }
        first = first.max(next.saturating_add(1));
    }
    Ok(())
}

/// Closes one descriptor, on the same terms as [`close_all_but`].
pub fn close(descriptor: BorrowedFd) {
    // SAFETY: nothing uses it again.
    unsafe { libc::close(descriptor.as_raw_fd()) };
}

/// Makes `number` a copy of `source` that survives `exec`. The caller owns nothing at `number`.
pub fn place(source: BorrowedFd, number: RawFd) -> io::Result<()> {
    // SAFETY: as said above.
    checked(unsafe { libc::dup2(source.as_raw_fd(), number) }.into()).map(drop)
}

/// Sets a signal to be ignored, or to its default action.
pub fn ignore_signal(signal: Signal, ignored: bool) -> nix::Result<()> {
    let handler = if ignored { SigHandler::SigIgn } else { SigHandler::SigDfl };
    // SAFETY: neither runs code of ours.
    unsafe { nix::sys::signal::signal(signal, handler) }.map(drop)
}

/// `kill` for any signal number, the real-time ones included.
pub fn send_signal(pid: Pid, number: i32) -> io::Result<()> {
    // SAFETY: `kill` has no preconditions.
    checked(unsafe { libc::kill(pid.as_raw(), number) }.into()).map(drop)
}

/// Keeps further threads from making heaps of their own, which [`trim_heap`] could not shrink.
pub fn share_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `mallopt` has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

/// Gives freed memory back to the system, before a long life of idling.
pub fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
