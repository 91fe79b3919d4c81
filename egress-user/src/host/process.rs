//! What `/proc` says about a process.

use anyhow::{Context, Result};
use nix::unistd::Pid;
use rustix::process::{PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};
use std::fs;
use std::io;
use std::os::fd::{OwnedFd, RawFd};
use std::path::PathBuf;

/// The path of a process's cgroup within the version 2 hierarchy.
pub fn cgroup_name(pid: Pid) -> Result<PathBuf> {
    let file = format!("/proc/{pid}/cgroup");
    let lines = fs::read_to_string(&file).with_context(|| format!("cannot read {file}"))?;
    let name = lines.lines().find_map(|line| line.strip_prefix("0::"));
    name.map(PathBuf::from).context("this system has no cgroup2 hierarchy: mount one with `mount -t cgroup2 none /sys/fs/cgroup`")
}

/// A file of `key: value` lines about a process.
pub struct Status(String);

impl Status {
    pub fn of(pid: Pid) -> Result<Self> {
        Self::read(&format!("/proc/{pid}/status"))
    }

    pub fn of_descriptor(pid: Pid, number: RawFd) -> Result<Self> {
        Self::read(&format!("/proc/{pid}/fdinfo/{number}"))
    }

    fn read(file: &str) -> Result<Self> {
        let text = fs::read(file).with_context(|| format!("cannot read {file}"))?;
        Ok(Self(String::from_utf8_lossy(&text).into_owned()))
    }

    /// The words after `key:`.
    pub fn field(&self, key: &str) -> impl Iterator<Item = &str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'));
        line.unwrap_or_default().split_ascii_whitespace()
    }

    pub fn number(&self, key: &str, radix: u32) -> Result<u64> {
        let parsed = self.field(key).next().and_then(|word| u64::from_str_radix(word, radix).ok());
        parsed.with_context(|| format!("a process's status has no {key}"))
    }
}

pub fn handle(pid: Pid) -> io::Result<OwnedFd> {
    let pid = rustix::process::Pid::from_raw(pid.as_raw()).ok_or(io::ErrorKind::InvalidInput)?;
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

/// The numbers of a process's descriptors, each with what `/proc` shows as its target.
pub fn descriptors(pid: Pid) -> io::Result<Vec<(RawFd, PathBuf)>> {
    let entries: Vec<_> = fs::read_dir(format!("/proc/{pid}/fd"))?.collect::<Result<_, _>>()?;
    let described = |entry: &fs::DirEntry| {
        Some((entry.file_name().to_str()?.parse().ok()?, fs::read_link(entry.path()).ok()?))
    };
    Ok(entries.iter().filter_map(described).collect())
}

pub fn survives_exec(pid: Pid, number: RawFd) -> Result<bool> {
    Ok(Status::of_descriptor(pid, number)?.number("flags", 8)? & libc::O_CLOEXEC as u64 == 0)
}

/// A copy of one of another process's descriptors.
pub fn borrow_descriptor(process: &OwnedFd, number: RawFd) -> io::Result<OwnedFd> {
    Ok(pidfd_getfd(process, number, PidfdGetfdFlags::empty())?)
}

/// Visits a copy of each socket that `processes` hold, with its holder and its number there.
pub fn each_socket(
    processes: &[Pid],
    mut visit: impl FnMut(Pid, RawFd, &OwnedFd) -> Result<()>,
) -> Result<()> {
    for &pid in processes {
        // Even a frozen process can be killed.
        let (Ok(holder), Ok(descriptors)) = (handle(pid), descriptors(pid)) else { continue };
        let is_socket =
            |(_, target): &(_, PathBuf)| target.to_string_lossy().starts_with("socket:");
        for (number, _) in descriptors.into_iter().filter(is_socket) {
            match borrow_descriptor(&holder, number) {
                Err(gone) if matches!(gone.raw_os_error(), Some(libc::ESRCH | libc::EBADF)) => {}
                socket => visit(pid, number, &socket?)?,
            }
        }
    }
    Ok(())
}

pub fn network_of(pid: Pid) -> io::Result<fs::File> {
    fs::File::open(format!("/proc/{pid}/ns/net"))
}

/// Leaves the caller's session, terminal, folder and streams, so that no signal for the caller's
/// job arrives and nobody waits for our end of a pipe.
pub fn go_to_background() -> Result<()> {
    nix::unistd::setsid()?;
    std::env::set_current_dir("/")?;
    release_standard_streams()?;
    Ok(nix::sys::signal::SigSet::empty().thread_set_mask()?)
}

pub fn release_standard_streams() -> Result<()> {
    let null = fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")
        .context("cannot open /dev/null")?;
    nix::unistd::dup2_stdin(&null)?;
    nix::unistd::dup2_stdout(&null)?;
    Ok(nix::unistd::dup2_stderr(&null)?)
}
