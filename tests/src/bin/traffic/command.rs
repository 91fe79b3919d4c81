//! Times a command from inside the lab, so that the cost of entering the lab is left out.

use std::fs::File;
use std::io::{self, Seek};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use egress_tests::traffic::Finished;
use nix::sys::resource::{UsageWho, getrusage};

pub fn run(words: &[String], input: Option<&str>) -> Result<Finished> {
    let (program, arguments) = words.split_first().context("no command")?;
    // Not a pipe, which a process that stays behind could hold open.
    let mut stderr = tempfile::tempfile()?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(File::open(input.unwrap_or("/dev/null"))?);
    command.stdout(Stdio::null()).stderr(stderr.try_clone()?);
    let (status, took) = crate::timed(|| Ok(command.status()?))?;
    stderr.rewind()?;
    Ok(Finished {
        took,
        code: status.code(),
        stderr: io::read_to_string(stderr)?,
        peak_kib: getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss().try_into()?,
    })
}
