//! The launcher's life while the command runs: it passes signals on, stops when the command stops,
//! and shows what the worker reports.

use super::init::{FromInit, InitProcess, ToInit};
use super::{Reporter, prompt, shell_status};
use crate::host::channel::Channel;
use crate::host::process::Status;
use crate::host::wait_readable;
use crate::supervisor::client;
use crate::supervisor::protocol::{Notice, Request, ToKeeper};
use crate::sys::process::{self, Child};
use anyhow::{Result, bail};
use nix::sys::signal::{SigSet, Signal, kill, killpg, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{getpgrp, getpid, tcgetpgrp, tcsetpgrp};
use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// How long a keeper gets to clear up.
const KEEPER_PATIENCE: Duration = Duration::from_secs(15);
/// The `si_code` of the wakeup that [`process::continue_on_input`] asks for, and its kin.
const INPUT_CODES: std::ops::RangeInclusive<i32> = 1..=6;

pub struct Watch<'a> {
    id: &'a str,
    link: &'a mut Channel,
    feed: Channel,
    reporter: &'a mut Reporter,
    signals: SignalFd,
    terminal: Option<File>,
}

impl<'a> Watch<'a> {
    pub fn new(
        id: &'a str,
        link: &'a mut Channel,
        feed: Channel,
        reporter: &'a mut Reporter,
    ) -> Result<Self> {
        let signals =
            SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        let terminal = File::options().read(true).write(true).open("/dev/tty").ok();
        Ok(Self { id, link, feed, reporter, signals, terminal })
    }

    pub fn until_the_end(mut self, mut init: InitProcess) -> Result<ExitStatus> {
        let status = self.follow(&mut init);
        drop(init);
        self.take_back_the_terminal();
        if let Ok(status) = &status
            && self.link.send(&ToKeeper::Exit(shell_status(*status))).is_ok()
        {
            self.feed.set_timeout(Some(KEEPER_PATIENCE))?;
            while let Ok(Some(line)) = self.feed.receive_line() {
                serde_json::from_slice(&line)
                    .into_iter()
                    .for_each(|notice| self.reporter.hear(notice));
            }
        }
        self.reporter.finish();
        status
    }

    fn follow(&mut self, init: &mut InitProcess) -> Result<ExitStatus> {
        loop {
            let read_ahead = init.channel.has_more() || self.feed.has_more();
            let sources =
                [self.signals.as_fd(), init.channel.as_fd(), self.feed.as_fd(), self.link.as_fd()];
            let [_, init_spoke, fed, keeper_spoke] =
                wait_readable(sources.map(Some), read_ahead.then_some(Duration::ZERO))?;
            while let Some(signal) = self.signals.read_signal()? {
                let is_ours = [libc::SIGCHLD, libc::SIGCONT]
                    .contains(&signal.ssi_signo.cast_signed())
                    && INPUT_CODES.contains(&signal.ssi_code);
                if !is_ours && signal.ssi_pid != std::process::id() {
                    // If the init has just gone, its last message is still to be read.
                    let _ = init.channel.send(&ToInit::Signal(signal.ssi_signo.cast_signed()));
                }
            }
            if keeper_spoke {
                client::hear(self.link).map_err(|error| {
                    error.context("the command was ended, since its sandbox failed")
                })?;
                bail!("the supervisor spoke out of turn");
            }
            if (init_spoke || init.channel.has_more())
                && let Some(status) = self.hear_init(init)?
            {
                return Ok(status);
            }
            // A worker that was killed in the middle of a line leaves one that cannot be read.
            if (fed || self.feed.has_more())
                && let Some(Ok(notice)) =
                    self.feed.receive_line()?.map(|line| serde_json::from_slice(&line))
            {
                self.show(notice, init)?;
            }
        }
    }

    /// Gives the command's status if it has ended.
    fn hear_init(&self, init: &mut InitProcess) -> Result<Option<ExitStatus>> {
        match init.hear()? {
            FromInit::Changed(status) => {
                let status = ExitStatus::from_raw(status);
                match status.stopped_signal() {
                    Some(signal) => stop_like_the_command(signal.try_into()?, &init.channel)?,
                    None if status.continued() => {}
                    None => return Ok(Some(status)),
                }
            }
            FromInit::RefusedSocket { name, command } => {
                let pid = init.channel.take_descriptor().and_then(|process| {
                    Status::of_descriptor(getpid(), process.as_raw_fd())?.number("Pid", 10)
                });
                // It was refused, whether or not the worker is there to record it.
                let _ = client::request(
                    self.id,
                    &Request::RefusedSocket { name, pid: pid.ok().map(|pid| pid as u32), command },
                );
            }
            FromInit::Prepared | FromInit::Failed { .. } => {}
        }
        Ok(None)
    }

    fn show(&mut self, notice: Notice, init: &InitProcess) -> Result<()> {
        if let (Notice::Question(question), Some(terminal)) = (&notice, &self.terminal)
            && prompt::is_ours(terminal, init.pid())
            && prompt::ask(terminal, self.id, question, self.link)?
        {
            return Ok(());
        }
        self.reporter.hear(notice);
        Ok(())
    }

    /// A shell inside cannot hand the terminal back to a group that it has no number for.
    fn take_back_the_terminal(&self) {
        if let Some(terminal) = &self.terminal
            && tcgetpgrp(terminal).is_ok_and(|group| {
                group.as_raw() > 0 && killpg(group, None) == Err(nix::errno::Errno::ESRCH)
            })
        {
            let _ = tcsetpgrp(terminal, getpgrp());
        }
    }
}

/// Lets the caller's shell see the job stop. Returns when the job is continued from outside, or
/// the command from inside.
fn stop_like_the_command(signal: Signal, init: &Channel) -> Result<()> {
    process::continue_on_input(init.as_fd(), true)?;
    let [has_news] = wait_readable([Some(init.as_fd())], Some(Duration::ZERO))?;
    if !has_news && !init.has_more() {
        raise(signal)?;
        SigSet::from(signal).thread_unblock()?;
        SigSet::from(signal).thread_block()?;
    }
    Ok(process::continue_on_input(init.as_fd(), false)?)
}

/// Returns once the keeper has cleared up. `child` is the keeper, unless it is the daemon's.
pub fn wait_for_keeper(mut link: Channel, child: Option<&Child>) {
    let _ = link.stream().shutdown(std::net::Shutdown::Write);
    let _ = link.set_timeout(Some(KEEPER_PATIENCE));
    while let Ok(Some(_)) = link.receive_line() {}
    if let Some(child) = child {
        let _ = kill(child.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(child.pid, None);
    }
}
