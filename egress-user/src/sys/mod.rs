//! System calls that no library wraps safely: all the `unsafe` of user space.

#![allow(unsafe_code)]

pub mod bpf;
pub mod mount;
pub mod network;
pub mod process;
pub mod seccomp;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use tokio::io::{Interest, unix::AsyncFd};

/// Lets a task wait for a descriptor that tokio has no type for.
pub fn watch_readable(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open, and the same, for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Takes the result of a call that has just made a descriptor.
fn new_descriptor(result: libc::c_long) -> io::Result<OwnedFd> {
    let number = checked(result)? as RawFd;
    // SAFETY: the descriptor is open, and nothing else knows of it.
    Ok(unsafe { OwnedFd::from_raw_fd(number) })
}
