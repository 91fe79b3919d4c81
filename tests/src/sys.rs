//! The calls that need `unsafe`, most of them between `fork` and `exec`.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::Arc;

use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{Gid, Uid, chdir, setgid, setgroups, setsid, setuid, write};

/// Makes the child join a cgroup and some namespaces, and start in `directory` there.
pub fn join(command: &mut Command, procs: File, namespaces: Arc<[OwnedFd]>, directory: &str) {
    let directory = CString::new(directory).expect("a path without NUL");
    let hook = move || {
        write(&procs, b"0")?;
        for namespace in namespaces.iter() {
            setns(namespace, CloneFlags::empty())?;
        }
        Ok(chdir(directory.as_c_str())?)
    };
    // SAFETY: the hook makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(hook) };
}

/// Gives the child a session of its own, and the signal handling that a login would have. A
/// suite started in the background would otherwise pass on its ignored SIGINT.
pub fn start_session(command: &mut Command) {
    let hook = || {
        use Signal::{SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU};
        setsid()?;
        for inherited in [SIGHUP, SIGINT, SIGQUIT, SIGTSTP, SIGTTIN, SIGTTOU] {
            // SAFETY: the default action runs no code of ours.
            unsafe { signal(inherited, SigHandler::SigDfl) }?;
        }
        Ok(())
    };
    // SAFETY: the hook makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(hook) };
}

/// Makes the child's standard input its controlling terminal.
pub fn take_terminal(command: &mut Command) {
    let hook = || {
        // SAFETY: TIOCSCTTY takes an integer.
        nix::errno::Errno::result(unsafe { libc::ioctl(0, libc::TIOCSCTTY, 0) })?;
        Ok(())
    };
    // SAFETY: the hook makes one system call.
    unsafe { command.pre_exec(hook) };
}

/// Drops to a user. `Command::uid` would do so before [`join`] had run.
pub fn become_user(command: &mut Command, id: u32) {
    let hook = move || {
        setgroups(&[])?;
        setgid(Gid::from_raw(id))?;
        Ok(setuid(Uid::from_raw(id))?)
    };
    // SAFETY: the hook makes system calls only, and allocates nothing.
    unsafe { command.pre_exec(hook) };
}

pub fn set_window_size(terminal: BorrowedFd, rows: u16, columns: u16) -> nix::Result<()> {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: TIOCSWINSZ reads one `winsize`, which outlives the call.
    let result = unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) };
    nix::errno::Errno::result(result).map(drop)
}
