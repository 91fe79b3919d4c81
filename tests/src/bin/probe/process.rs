//! Files, other processes, cgroups and the terminal.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::ptrace;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{AccessFlags, Pid, access, fchdir, pivot_root};

use crate::{Answer, sys};

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print a file's first line
    ReadFile { path: PathBuf },
    /// Append to a file, which is made if need be
    AppendFile { path: PathBuf, text: String },
    /// Ask whether a path could be written, and leave it alone
    MayWrite { path: PathBuf },
    /// Remove a file
    Remove { path: PathBuf },
    /// Rename a file or folder
    Rename { from: PathBuf, to: PathBuf },
    /// Make a hard link
    Link { from: PathBuf, to: PathBuf },
    /// Make a symbolic link
    Symlink { target: PathBuf, link: PathBuf },
    /// Move to a mount namespace that has none of the present mounts, and stay in this folder
    LeaveMounts,
    /// Send SIGCONT, which does a running process no harm
    Signal {
        #[arg(value_parser = clap::value_parser!(i32).range(1..))]
        pid: i32,
    },
    /// Attach as a tracer, without stopping the process
    Trace { pid: i32 },
    /// Start a child in another cgroup, with clone3
    CloneInto { cgroup: PathBuf },
    /// Put a line into the terminal's input
    TypeIn { text: String },
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::ReadFile { path } => {
                let content = fs::read_to_string(path)?;
                return Ok(Some(content.lines().next().unwrap_or_default().to_owned()));
            }
            Self::AppendFile { path, text } => {
                let mut file = File::options().append(true).create(true).open(path)?;
                file.write_all(text.as_bytes())?;
            }
            Self::MayWrite { path } => access(&path, AccessFlags::W_OK)?,
            Self::Remove { path } => fs::remove_file(path)?,
            Self::Rename { from, to } => fs::rename(from, to)?,
            Self::Link { from, to } => fs::hard_link(from, to)?,
            Self::Symlink { target, link } => std::os::unix::fs::symlink(target, link)?,
            Self::LeaveMounts => leave_mounts()?,
            Self::Signal { pid } => kill(Pid::from_raw(pid), Signal::SIGCONT)?,
            Self::Trace { pid } => ptrace::seize(Pid::from_raw(pid), ptrace::Options::empty())?,
            Self::CloneInto { cgroup } => sys::clone_into(&File::open(cgroup)?)?,
            Self::TypeIn { text } => {
                let mut line = text.bytes().chain([b'\n']);
                line.try_for_each(|byte| sys::type_into(&io::stdin(), byte))?;
            }
        }
        Ok(None)
    }
}

fn leave_mounts() -> io::Result<()> {
    let here = File::open(".")?;
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    mount(Some("none"), "/tmp", Some("tmpfs"), MsFlags::empty(), None::<&str>)?;
    std::env::set_current_dir("/tmp")?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    Ok(fchdir(here)?)
}
