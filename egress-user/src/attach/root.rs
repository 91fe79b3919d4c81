//! A target's files, looked at from outside. The target controls them, so no link in them may lead
//! out of its root, and no pipe or device is ever opened.

use anyhow::{Context, Result, ensure};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags, ResolveFlags, StatVfsMountFlags, fstatvfs, openat2};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;

pub const RESOLVER_FILES: [&str; 2] = ["/etc/resolv.conf", "/etc/hosts"];
/// Room for a hosts file that blocks advertisers.
const MAX_FILE_BYTES: u64 = 8 << 20;

pub struct Root(File);

impl Root {
    pub fn of(task: Pid) -> io::Result<Self> {
        File::open(format!("/proc/{task}/root")).map(Self)
    }

    /// A handle that can be asked about the file, but not read.
    pub fn find(&self, path: impl AsRef<Path>) -> Option<File> {
        let resolve = ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS;
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        let open = || openat2(&self.0, path.as_ref(), flags, Mode::empty(), resolve);
        // A rename anywhere on the machine makes the kernel give up on a path with `..` in it.
        let mut tries = std::iter::repeat_with(open).take(100);
        tries.find(|opened| !matches!(opened, Err(rustix::io::Errno::AGAIN)))?.ok().map(File::from)
    }

    pub fn is_on_a_writable_mount(&self, path: &str) -> bool {
        self.find(path).is_some_and(|file| {
            !fstatvfs(file).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::RDONLY))
        })
    }

    /// A missing file is an empty one, as it is to the C library.
    pub fn read(&self, path: &str) -> Result<String> {
        let Some(found) = self.find(path) else { return Ok(String::new()) };
        let read = || {
            let metadata = found.metadata()?;
            ensure!(metadata.is_file(), "it is not a regular file");
            ensure!(metadata.len() <= MAX_FILE_BYTES, "it is over {MAX_FILE_BYTES} bytes");
            let mut text = Vec::new();
            // Files of /proc pass for regular, and some never end. They claim to be empty.
            let file = File::open(format!("/proc/self/fd/{}", found.as_raw_fd()))?;
            file.take(metadata.len()).read_to_end(&mut text)?;
            Ok(String::from_utf8_lossy(&text).into_owned())
        };
        read().with_context(|| format!("cannot read the target's {path}"))
    }
}
