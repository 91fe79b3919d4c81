//! Builds the command's view of the files, in its own mount namespace.
//!
//! The command gets no capability to undo these mounts, and in a user namespace of its own making
//! the kernel locks them together.

use super::file_plan::FilePlan;
use crate::registry;
use crate::sys::mount::restrict;
use crate::text::Printable;
use anyhow::{Context, Result};
use nix::mount::{MsFlags, mount};
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};
use std::fs::{self, DirBuilder, File};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// The parts of `/proc` that obey uid 0 without asking for a capability.
const PROC_CONTROLS: &[&str] =
    &["sys", "sysrq-trigger", "irq", "bus", "fs", "acpi", "scsi", "driver", "dynamic_debug"];
const INERT: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Keeps what follows from reaching the rest of the machine.
pub fn separate() -> nix::Result<()> {
    mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)
}

pub fn build(plan: &FilePlan) -> Result<()> {
    let writable = copies(&plan.writable)?;
    if plan.confined {
        let needed = copies(&plan.needed)?;
        make_read_only_in_place("/")?;
        for folder in &plan.private {
            fs::create_dir_all(folder)?;
            mount_empty(folder, "mode=1777")?;
        }
        needed.iter().try_for_each(|(path, copy)| attach(read_only(copy)?, path))?;
    } else {
        plan.system.iter().try_for_each(|path| make_read_only(path))?;
    }
    writable.iter().try_for_each(|(path, copy)| attach(copy, path))?;
    if plan.confined {
        plan.system.iter().try_for_each(|path| make_read_only(path))?;
    }

    // A path in a folder that is now private has gone, and needs no protecting.
    let still_there = |path: &&PathBuf| {
        !path.symlink_metadata().is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    };
    plan.pinned.iter().filter(still_there).try_for_each(|path| attach(&copy_of(path)?, path))?;
    plan.read_only.iter().filter(still_there).try_for_each(|path| make_read_only(path))?;

    // Covering the registry hides the control sockets, and gives a place for the stand-ins.
    let stage = Path::new(registry::ROOT);
    let (no_folder, no_file) = (stage.join("no-folder"), stage.join("no-file"));
    mount_empty(stage, "mode=755")?;
    DirBuilder::new().mode(0o000).create(&no_folder)?;
    File::options().create_new(true).write(true).mode(0o000).open(&no_file)?;
    for (number, (path, content)) in plan.overlays.iter().enumerate() {
        let staged = stage.join(number.to_string());
        fs::write(&staged, content)?;
        attach(read_only(&copy_of(&staged)?)?, path)?;
    }
    make_read_only_in_place(stage)?;
    for path in plan.hidden.iter().filter(still_there) {
        attach(&copy_of(if path.is_dir() { &no_folder } else { &no_file })?, path)?;
    }

    // Left in view, since runtimes size themselves by their cgroup's limits.
    make_read_only_in_place("/sys")?;
    mount(Some("proc"), "/proc", Some("proc"), INERT | MsFlags::MS_NOEXEC, None::<&str>)
        .context("cannot mount /proc")?;
    let controls = PROC_CONTROLS.iter().map(|name| Path::new("/proc").join(name));
    controls
        .filter(|path| plan.is_root && path.exists())
        .try_for_each(|path| make_read_only(&path))?;

    // The old working directory lies below the new mounts.
    std::env::set_current_dir(&plan.directory).with_context(|| failed("enter", &plan.directory))
}

fn failed(action: &str, path: &Path) -> String {
    format!("cannot {action} {} in the sandbox", Printable(path.display()))
}

fn copies(paths: &[PathBuf]) -> Result<Vec<(&PathBuf, OwnedFd)>> {
    paths.iter().map(|path| Ok((path, copy_of(path)?))).collect()
}

/// A bind mount that is not attached yet.
fn copy_of(path: &Path) -> Result<OwnedFd> {
    let how = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_RECURSIVE
        | OpenTreeFlags::AT_SYMLINK_NOFOLLOW;
    open_tree(CWD, path, how).with_context(|| failed("bind", path))
}

fn attach(copy: &OwnedFd, path: &Path) -> Result<()> {
    let attached = || -> std::io::Result<()> {
        // Only in a private folder can the place be missing.
        if path.symlink_metadata().is_err() {
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let is_folder =
                rustix::fs::FileType::from_raw_mode(rustix::fs::fstat(copy)?.st_mode).is_dir();
            if is_folder { fs::create_dir(path) } else { fs::write(path, "") }?;
        }
        Ok(move_mount(copy, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?)
    };
    attached().with_context(|| failed("mount", path))
}

fn read_only(mount: &OwnedFd) -> Result<&OwnedFd> {
    restrict(mount.as_fd(), libc::MOUNT_ATTR_RDONLY).context("cannot make a mount read-only")?;
    Ok(mount)
}

fn make_read_only(path: &Path) -> Result<()> {
    attach(read_only(&copy_of(path)?)?, path)
}

/// For a path that is a mount point already.
fn make_read_only_in_place(path: impl AsRef<Path>) -> Result<()> {
    let path = path.as_ref();
    read_only(&open_tree(CWD, path, OpenTreeFlags::OPEN_TREE_CLOEXEC)?)
        .map(drop)
        .with_context(|| failed("protect", path))
}

fn mount_empty(path: &Path, options: &str) -> Result<()> {
    mount(Some("tmpfs"), path, Some("tmpfs"), INERT, Some(options))
        .with_context(|| failed("cover", path))
}
