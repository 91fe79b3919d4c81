//! Starts this program again under sudo, and gets back what sudo strips.
//!
//! A copy of the first process waits, holding the caller's environment and descriptors, and the
//! new one reads them from it as root. So no key appears on a command line or in a file.

use crate::host::process::{self as host, Status};
use crate::host::wait_readable;
use crate::sys::process;
use anyhow::{Context, Error, Result, anyhow, ensure};
use nix::sched::CloneFlags;
use nix::sys::signal::{Signal, kill};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{Pid, geteuid, getpid};
use std::env;
use std::ffi::{OsStr, OsString};
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::OnceLock;

const HOLDER_FLAG: &str = "--inherit-from=";

/// Set once the caller's environment has replaced sudo's.
static HANDED_OVER_BY: OnceLock<(u32, u32)> = OnceLock::new();

/// The uid and gid of whoever called sudo.
pub fn user() -> Option<(u32, u32)> {
    let number = |name| env::var(name).ok()?.parse().ok();
    HANDED_OVER_BY.get().copied().or_else(|| Some((number("SUDO_UID")?, number("SUDO_GID")?)))
}

pub fn has_callers_environment() -> bool {
    HANDED_OVER_BY.get().is_some()
}

/// The command line as the caller typed it. Call this first of all.
pub fn arguments() -> Result<Vec<OsString>> {
    let mut arguments: Vec<_> = env::args_os().collect();
    if let Some(holder) =
        arguments.get(1).and_then(|first| first.to_str()?.strip_prefix(HOLDER_FLAG)?.parse().ok())
    {
        take_over(Pid::from_raw(holder))
            .context("cannot get the caller's environment back after sudo")?;
        arguments.remove(1);
    }
    Ok(arguments)
}

/// Returns only if that fails. `why` says what made sudo necessary.
pub fn start_again(why: &str) -> Error {
    anyhow!(
        "enforcement needs root, {why}, and {:#}. Run this as root, or have root start `egress daemon` (`systemctl start egress`)",
        try_sudo()
    )
}

/// Returns only with why that failed.
pub fn try_sudo() -> Error {
    let cause = (|| {
        // Otherwise sudo's refusal would pass for the command's own exit status 1.
        let may = |arguments: &[&str]| {
            Command::new("sudo").args(arguments).stdin(Stdio::null()).stderr(Stdio::null()).status()
        };
        let can_ask = std::fs::File::open("/dev/tty").is_ok();
        let allowed = may(&["-n", "true"]).context("sudo cannot be run")?.success()
            || (can_ask
                && may(&[
                    "-v",
                    "-p",
                    "egress needs root to set up the sandbox. Password for %p: ",
                ])?
                .success());
        ensure!(allowed, "sudo refused");
        let mut sudo = Command::new("sudo");
        sudo.arg("--").arg(env::current_exe()?).arg(format!("{HOLDER_FLAG}{}", leave_holder()?));
        Err::<std::convert::Infallible, _>(sudo.args(env::args_os().skip(1)).exec())
            .context("sudo cannot be run")
    })();
    let Err(cause) = cause;
    cause
}

/// The holder is no child of sudo's, and ends with it at the latest.
fn leave_holder() -> Result<Pid> {
    let original = host::handle(getpid())?;
    let (mut pid_out, mut pid_in) = std::io::pipe()?;
    let between = process::spawn(CloneFlags::empty(), None, || {
        let holder = process::spawn(CloneFlags::empty(), None, || {
            u8::from(wait_readable([Some(original.as_fd())], None).is_err())
        });
        u8::from(
            pid_in
                .write_all(&holder.map_or(0, |holder| holder.pid.as_raw()).to_ne_bytes())
                .is_err(),
        )
    })?;
    let _ = nix::sys::wait::waitpid(between.pid, None);
    let mut holder = [0; 4];
    pid_out.read_exact(&mut holder)?;
    Ok(Pid::from_raw(i32::from_ne_bytes(holder)))
}

fn take_over(holder: Pid) -> Result<()> {
    let (uid, gid) =
        user().filter(|_| geteuid().is_root()).context("this is not running under sudo")?;
    let (held, status) = (host::handle(holder)?, Status::of(holder)?);
    ensure!(
        status.field("Uid").all(|its| its == uid.to_string()),
        "process {holder} is not the caller's"
    );
    let environment = std::fs::read(format!("/proc/{holder}/environ"))?;

    let is_inherited =
        |number: &i32| *number > 2 && host::survives_exec(holder, *number).unwrap_or(false);
    let numbers: Vec<_> = host::descriptors(holder)?
        .into_iter()
        .map(|(number, _)| number)
        .filter(is_inherited)
        .collect();
    // The copies wait above the numbers that they are bound for.
    let above = numbers.iter().max().map_or(0, |highest| highest + 1);
    let copy = |number: &i32| {
        Ok(rustix::io::fcntl_dupfd_cloexec(host::borrow_descriptor(&held, *number)?, above)?)
    };
    let copies = numbers.iter().map(copy).collect::<Result<Vec<_>>>()?;
    drop(held);
    copies
        .iter()
        .zip(numbers)
        .try_for_each(|(copy, number)| process::place(copy.as_fd(), number))?;
    kill(holder, Signal::SIGKILL)?;

    umask(Mode::from_bits_truncate(status.number("Umask", 8)? as u32));
    process::replace_environment(environment.split(|byte| *byte == 0).filter_map(|variable| {
        let (name, value) =
            variable.split_at(variable.iter().position(|byte| *byte == b'=').filter(|at| *at > 0)?);
        Some((OsStr::from_bytes(name), OsStr::from_bytes(&value[1..])))
    }));
    HANDED_OVER_BY.get_or_init(|| (uid, gid));
    Ok(())
}
