//! A cgroup of the version 2 hierarchy.

use super::mounts;
use super::process::Status;
use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use nix::unistd::Pid;
use rustix::fs::{Mode, OFlags};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{FileExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// How long processes get to freeze or to die.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub struct Cgroup {
    path: PathBuf,
    folder: File,
}

impl Cgroup {
    pub fn open(path: &Path) -> Result<Self> {
        let context = || format!("cannot open the cgroup {}", path.display());
        let path = fs::canonicalize(path).with_context(context)?;
        let folder = File::open(&path).with_context(context)?;
        let is_cgroup = fstatfs(&folder)?.filesystem_type() == CGROUP2_SUPER_MAGIC
            && folder.metadata()?.is_dir();
        ensure!(is_cgroup, "{} is not a cgroup of the version 2 hierarchy", path.display());
        Ok(Self { path, folder })
    }

    /// The folder of the cgroup that `/proc/PID/cgroup` calls `name`.
    pub fn locate(name: &Path) -> Result<PathBuf> {
        let mounts = mounts::read()?;
        let hierarchies = mounts.iter().filter(|mount| mount.kind == "cgroup2");
        let mut folders = hierarchies
            .filter_map(|mount| Some(mount.point.join(name.strip_prefix(&mount.root).ok()?)));
        folders.find(|folder| folder.join("cgroup.procs").exists()).context(
            "no cgroup2 file system is mounted: mount one with `mount -t cgroup2 none /sys/fs/cgroup`",
        )
    }

    pub fn of_process(pid: Pid) -> Result<Self> {
        Self::open(&Self::locate(&super::process::cgroup_name(pid)?)?)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Never used again for another cgroup, unlike the path.
    pub fn id(&self) -> Result<u64> {
        Ok(self.folder.metadata()?.ino())
    }

    /// The ids of this cgroup and of those below it.
    pub fn subtree_ids(&self) -> Result<Vec<u64>> {
        Ok(subtree(&self.path)?.iter().flat_map(fs::metadata).map(|folder| folder.ino()).collect())
    }

    pub fn exists(&self) -> bool {
        self.file("cgroup.procs", OFlags::PATH).is_ok()
    }

    pub fn create(path: &Path) -> Result<Self> {
        fs::create_dir(path).with_context(|| {
            format!(
                "cannot create the cgroup {}: the hierarchy must be writable by root",
                path.display()
            )
        })?;
        Self::open(path)
    }

    pub fn add(&self, pid: Pid) -> Result<()> {
        self.write("cgroup.procs", &pid.to_string())
    }

    /// Whether `uid` may move processes about below it, as in a desktop session.
    pub fn is_delegated_to(&self, uid: u32) -> Result<bool> {
        let list = self.file("cgroup.procs", OFlags::PATH)?.metadata()?;
        Ok(list.uid() == uid && list.mode() & 0o200 != 0)
    }

    /// Lets `uid` bring in processes from a cgroup that is delegated to them.
    pub fn let_in(&self, uid: u32) -> Result<()> {
        Ok(fchown(self.file("cgroup.procs", OFlags::RDONLY)?, Some(uid), None)?)
    }

    /// The processes in this cgroup and below it.
    pub fn processes(&self) -> Result<Vec<Pid>> {
        let mut pids = Vec::new();
        for folder in subtree(&self.path)? {
            // A threaded cgroup has no such list. Its processes are in its parent's.
            let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
            pids.extend(list.lines().filter_map(|pid| pid.parse().ok()).map(Pid::from_raw));
        }
        Ok(pids)
    }

    /// Returns once no process of the cgroup can run, or lets them run again.
    pub fn freeze(&self, frozen: bool) -> Result<()> {
        self.write("cgroup.freeze", if frozen { "1" } else { "0" })?;
        if frozen { self.wait_for("frozen 1") } else { Ok(()) }
    }

    /// Does `work` while no process of the cgroup runs. One that was paused stays so.
    pub fn while_frozen<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let was_frozen = io::read_to_string(self.file("cgroup.freeze", OFlags::RDONLY)?)?;
        let done = self.freeze(true).and_then(|()| work());
        self.write("cgroup.freeze", &was_frozen).and(done)
    }

    /// Freezes it, without waiting for threads that are stuck in the kernel. One whose call waits
    /// for another process in here never counts as frozen, but nor can it begin anything new.
    pub fn pause(&self) -> Result<()> {
        self.write("cgroup.freeze", "1")?;
        let is_running = |thread: Pid| {
            Status::of(thread).is_ok_and(|status| status.field("State").next() == Some("R"))
        };
        self.wait_for_either("frozen 1", || {
            let threads = io::read_to_string(self.file("cgroup.threads", OFlags::RDONLY)?)?;
            Ok(!threads.lines().flat_map(str::parse).map(Pid::from_raw).any(is_running))
        })
    }

    /// Ends every process in the cgroup, and removes it.
    pub fn destroy(&self) -> Result<()> {
        if fs::remove_dir(&self.path).is_ok() {
            return Ok(());
        }
        self.write("cgroup.kill", "1")?;
        self.wait_for("populated 0")?;
        let removed = subtree(&self.path)?.iter().rev().try_for_each(fs::remove_dir);
        removed.with_context(|| format!("cannot remove the cgroup {}", self.path.display()))
    }

    fn file(&self, name: &str, access: OFlags) -> io::Result<File> {
        Ok(rustix::fs::openat(&self.folder, name, access | OFlags::CLOEXEC, Mode::empty())?.into())
    }

    fn write(&self, name: &str, value: &str) -> Result<()> {
        let written =
            self.file(name, OFlags::WRONLY).and_then(|mut file| file.write_all(value.as_bytes()));
        written.with_context(|| format!("cannot write {}", self.path.join(name).display()))
    }

    fn wait_for(&self, state: &str) -> Result<()> {
        self.wait_for_either(state, || Ok(false))
    }

    fn wait_for_either(&self, state: &str, is_enough: impl Fn() -> Result<bool>) -> Result<()> {
        let events = self.file("cgroup.events", OFlags::RDONLY)?;
        let deadline = Instant::now() + PATIENCE;
        while Instant::now() < deadline {
            let mut text = [0; 64];
            let len = events.read_at(&mut text, 0)?;
            if String::from_utf8_lossy(&text[..len]).contains(state) || is_enough()? {
                return Ok(());
            }
            // The kernel spaces these notices 10 ms apart, so look sooner than that as well.
            poll(&mut [PollFd::new(events.as_fd(), PollFlags::POLLPRI)], 2_u8)?;
        }
        bail!("the cgroup {} did not reach `{state}`", self.path.display())
    }
}

impl AsFd for Cgroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.folder.as_fd()
    }
}

/// `top` and the folders below it, parents first.
fn subtree(top: &Path) -> io::Result<Vec<PathBuf>> {
    let mut folders = vec![top.to_owned()];
    let mut next = 0;
    while let Some(folder) = folders.get(next) {
        let entries = fs::read_dir(folder)?.flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        next += 1;
    }
    Ok(folders)
}
