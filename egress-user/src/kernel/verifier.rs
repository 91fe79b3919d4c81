//! Puts single programs of the relocated object through the kernel's verifier.

use super::lsm;
use crate::sys::bpf::Load;
use anyhow::{Result, anyhow, bail};
use aya_obj::generated::{bpf_attach_type, bpf_prog_type};
use aya_obj::{Object, ProgramSection};
use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};

pub const SOCKET_HOOKS: [&str; 3] = ["socket_post_create", "unix_stream_connect", "unix_may_send"];
pub const PIN_HOOKS: [&str; 3] = ["inode_unlink", "inode_rmdir", "inode_rename"];
pub const BROKER_HOOKS: [&str; 2] = ["connect_unix", "sendmsg_unix"];

const VERIFIER_LOG_BYTES: usize = 16 << 20;
const VERIFIER_LINES_SHOWN: usize = 4;

/// An attach type, and a loaded program for it.
pub type Hook = (u32, OwnedFd);

pub struct Verifier<'a> {
    pub object: &'a Object,
    pub btf: BorrowedFd<'a>,
}

impl Verifier<'_> {
    pub fn size(&self, name: &str) -> usize {
        self.object.functions[&self.object.programs[name].function_key()].instructions.len()
    }

    pub fn hook(&self, name: &str) -> Result<Hook> {
        self.load(name, 0)
    }

    fn load(&self, name: &str, hook_id: u32) -> Result<Hook> {
        let program = &self.object.programs[name];
        let function = &self.object.functions[&program.function_key()];
        let (kind, attach_type) = placement(name, &program.section)?;
        let load = Load { name, program, function, btf: self.btf, kind, attach_type, hook_id };
        Ok((attach_type, verify(&load)?))
    }

    /// Fails if the kernel has no BPF security module, or forbids its use.
    pub fn security_hooks(&self, names: &[&str]) -> Result<Vec<Hook>> {
        let ids = lsm::hook_ids(&[SOCKET_HOOKS, PIN_HOOKS].concat())?;
        names.iter().map(|name| self.load(name, ids[*name])).collect()
    }
}

fn placement(name: &str, section: &ProgramSection) -> Result<(bpf_prog_type, u32)> {
    use bpf_attach_type::*;
    use bpf_prog_type::*;
    let (kind, attach_type) = match section {
        ProgramSection::SocketFilter => return Ok((BPF_PROG_TYPE_SOCKET_FILTER, 0)),
        _ if name == BROKER_HOOKS[0] => (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UNIX_CONNECT),
        _ if name == BROKER_HOOKS[1] => (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, BPF_CGROUP_UNIX_SENDMSG),
        ProgramSection::LsmCgroup => (BPF_PROG_TYPE_LSM, BPF_LSM_CGROUP),
        ProgramSection::CgroupDevice => (BPF_PROG_TYPE_CGROUP_DEVICE, BPF_CGROUP_DEVICE),
        ProgramSection::CgroupSock { attach_type } => {
            (BPF_PROG_TYPE_CGROUP_SOCK, (*attach_type).into())
        }
        ProgramSection::CgroupSockAddr { attach_type } => {
            (BPF_PROG_TYPE_CGROUP_SOCK_ADDR, (*attach_type).into())
        }
        ProgramSection::CgroupSkb { attach_type: Some(attach_type) } => {
            (BPF_PROG_TYPE_CGROUP_SKB, (*attach_type).into())
        }
        other => bail!("the embedded object has a program of an unknown kind: {other:?}"),
    };
    Ok((kind, attach_type as u32))
}

/// Loads with no log, which is faster, and asks for one only to explain a refusal.
fn verify(load: &Load) -> Result<OwnedFd> {
    load.run(&mut []).map_err(|error| {
        let mut log = vec![0; VERIFIER_LOG_BYTES];
        let _ = load.run(&mut log);
        let log = std::ffi::CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        let lines: Vec<_> = log.lines().collect();
        let last = lines[lines.len().saturating_sub(VERIFIER_LINES_SHOWN)..]
            .iter()
            .fold(String::new(), |text, line| text + " [" + line + "]");
        refused(&format!("the program {}{last}", load.name), error)
    })
}

pub const NEEDS: &str =
    "egress needs Linux 6.1 or later with cgroup BPF, and root with all its capabilities";

pub fn refused(what: &str, error: io::Error) -> anyhow::Error {
    anyhow!("the kernel refused {what}: {error}. {NEEDS}; `egress doctor` says what is missing")
}
