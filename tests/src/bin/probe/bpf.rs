//! The `bpf` system call.

use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

use crate::Answer;
use crate::sys::bpf;

#[derive(clap::Subcommand)]
pub enum Request {
    /// Print the id of the program that filters a cgroup's outgoing packets
    FilterOf { cgroup: PathBuf },
    /// Print the id of a map that a program uses
    MapOf { program: u32 },
    /// Open a program by its id
    OpenProgram { id: u32 },
    /// Open a map by its id, for writing
    OpenMap { id: u32 },
    /// Take a packet filter off a cgroup
    Detach { cgroup: PathBuf, program: u32 },
    /// Give a cgroup a filter that passes everything, and that forbids any other below it
    Occupy { cgroup: PathBuf },
    /// Become COMMAND, with a kernel that rejects every program it loads
    RejectingPrograms {
        #[arg(required = true, allow_hyphen_values = true)]
        command: Vec<String>,
    },
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::FilterOf { cgroup } => {
                return Ok(Some(bpf::filter_of(&File::open(cgroup)?)?.to_string()));
            }
            Self::MapOf { program } => {
                return Ok(Some(bpf::first_map_of(&bpf::open_program(program)?)?.to_string()));
            }
            Self::OpenProgram { id } => drop(bpf::open_program(id)?),
            Self::OpenMap { id } => drop(bpf::open_map(id)?),
            Self::Detach { cgroup, program } => {
                bpf::detach(&File::open(cgroup)?, &bpf::open_program(program)?)?;
            }
            Self::Occupy { cgroup } => bpf::attach(&File::open(cgroup)?, &bpf::load_pass_all()?)?,
            Self::RejectingPrograms { command } => {
                reject_programs().map_err(io::Error::other)?;
                return Err(Command::new(&command[0]).args(&command[1..]).exec());
            }
        }
        Ok(None)
    }
}

fn reject_programs() -> seccompiler::Result<()> {
    let loads =
        SeccompCondition::new(0, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, bpf::PROG_LOAD)?;
    let filter = SeccompFilter::new(
        [(libc::SYS_bpf, vec![SeccompRule::new(vec![loads])?])].into(),
        SeccompAction::Allow,
        SeccompAction::Errno(libc::EINVAL.cast_unsigned()),
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}
