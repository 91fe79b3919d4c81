//! This machine's cgroups, mounts, sockets and processes, as the rest of the program needs them.

pub mod cgroup;
pub mod channel;
pub mod mounts;
pub mod privileges;
pub mod process;
pub mod random;
pub mod sock_diag;
pub mod unix_server;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use std::os::fd::BorrowedFd;
use std::time::Duration;

/// Waits until one of `sources` can be read or has closed, and says which. Absent ones never are.
pub fn wait_readable<const N: usize>(
    sources: [Option<BorrowedFd>; N],
    timeout: Option<Duration>,
) -> nix::Result<[bool; N]> {
    let mut polled: Vec<_> =
        sources.iter().flatten().map(|fd| PollFd::new(*fd, PollFlags::POLLIN)).collect();
    let timeout =
        timeout.map_or(PollTimeout::NONE, |time| time.try_into().unwrap_or(PollTimeout::MAX));
    while let Err(errno) = poll(&mut polled, timeout) {
        if errno != Errno::EINTR {
            return Err(errno);
        }
    }
    let mut results = polled.iter().map(|fd| fd.any() != Some(false));
    Ok(sources.map(|source| source.is_some() && results.next() == Some(true)))
}
