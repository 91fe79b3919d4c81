//! What one thread of a target may do. Threads of a process need not agree on any of it.

use crate::host::process::Status;
use crate::text::Printable;
use anyhow::Result;
use nix::unistd::Pid;
use rustix::thread::CapabilitySet;
use std::os::unix::fs::MetadataExt;
use std::{fmt, fs};

pub struct Task {
    pub id: Pid,
    name: String,
    pub uids: Vec<u32>,
    /// Those that it has, or could get by running a set-uid program.
    pub capabilities: CapabilitySet,
    pub has_seccomp: bool,
    pub namespaces: Namespaces,
    /// Whether it is the first process of its PID namespace.
    pub is_init: bool,
}

#[derive(Clone, Copy)]
pub struct Namespaces {
    pub user: u64,
    pub network: u64,
    pub mount: u64,
    pub pid: u64,
}

impl Task {
    /// `None` if it has ended.
    pub fn read(id: Pid) -> Result<Option<Self>> {
        let namespace = |kind| fs::metadata(format!("/proc/{id}/ns/{kind}")).map(|ns| ns.ino());
        let (Ok(status), [Ok(user), Ok(network), Ok(mount), Ok(pid)]) =
            (Status::of(id), ["user", "net", "mnt", "pid"].map(namespace))
        else {
            return Ok(None);
        };
        let mut capabilities = status.number("CapPrm", 16)?;
        if status.number("NoNewPrivs", 10)? == 0 {
            capabilities |= status.number("CapBnd", 16)? | status.number("CapInh", 16)?;
        }
        Ok(Some(Self {
            id,
            name: status.field("Name").collect::<Vec<_>>().join(" "),
            uids: status.field("Uid").map(str::parse).collect::<Result<_, _>>()?,
            capabilities: CapabilitySet::from_bits_retain(capabilities),
            has_seccomp: status.number("Seccomp", 10)? != 0,
            namespaces: Namespaces { user, network, mount, pid },
            is_init: status.field("NSpid").last() == Some("1"),
        }))
    }

    pub fn threads_of(process: Pid) -> Result<Vec<Self>> {
        numbered(&format!("/proc/{process}/task"))
            .filter_map(|id| Self::read(id).transpose())
            .collect()
    }

    /// The first thread of every process on the machine.
    pub fn everyone() -> impl Iterator<Item = Self> {
        numbered("/proc").filter_map(|id| Self::read(id).ok()?)
    }
}

fn numbered(folder: &str) -> impl Iterator<Item = Pid> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).map(Pid::from_raw)
}

impl fmt::Display for Task {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "process {} ({})", self.id, Printable(&self.name))
    }
}
