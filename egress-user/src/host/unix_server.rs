//! The servers that `allow_unix` names.

use super::sock_diag::{BoundUnixSocket, SockDiag};
use super::{mounts, process};
use anyhow::{Context, Result, ensure};
use nix::unistd::{Pid, getpid};
use rustix::fs::{FileType, Mode, OFlags};
use serde::{Deserialize, Serialize};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::Path;

/// Known by the address that it bound and by its user, so that it can restart. The path that was
/// given is not followed again: the sandbox may have made it a link.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UnixServer {
    pub cookie: u64,
    name: Vec<u8>,
    uid: u32,
}

impl UnixServer {
    pub fn at(path: &Path) -> Result<Self> {
        let file = SocketFile::open(path, getpid())?;
        ensure!(file.is_socket()?, "not a socket");
        let bound = SockDiag::open()?
            .bound_unix_sockets()
            .context("cannot list unix sockets: the kernel needs unix_diag")?;
        let found =
            bound.into_iter().find(|socket| socket.accepts && socket.file == Some(file.identity));
        let BoundUnixSocket { cookie, name, uid, .. } =
            found.context("nothing in this network namespace listens there")?;
        Ok(Self { cookie, name, uid })
    }

    pub fn is(&self, socket: &BoundUnixSocket) -> bool {
        socket.cookie == self.cookie
            || (self.name.starts_with(b"/") && (&socket.name, socket.uid) == (&self.name, self.uid))
    }
}

/// A file, held so that it cannot be swapped.
pub struct SocketFile {
    held: OwnedFd,
    /// As in [`BoundUnixSocket::file`].
    pub identity: [u32; 2],
}

impl SocketFile {
    /// `path` must lead into the mount namespace of `viewer`.
    pub fn open(path: &Path, viewer: Pid) -> Result<Self> {
        let held = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        // On btrfs and overlayfs, `stat` gives other numbers than the socket knows.
        let info = process::Status::of_descriptor(getpid(), held.as_raw_fd())?;
        let mount_id = info.number("mnt_id", 10)?;
        let mount = [viewer, getpid()]
            .into_iter()
            .flat_map(mounts::of)
            .flatten()
            .find(|mount| mount.id == mount_id);
        let (major, minor) = mount.context("its mount has gone")?.device;
        Ok(Self { identity: [info.number("ino", 10)? as u32, major << 20 | minor], held })
    }

    pub fn is_socket(&self) -> Result<bool> {
        Ok(FileType::from_raw_mode(rustix::fs::fstat(&self.held)?.st_mode) == FileType::Socket)
    }

    /// A path that leads to this very file, for as long as it is held.
    pub fn path(&self) -> String {
        format!("/proc/self/fd/{}", self.held.as_raw_fd())
    }
}
