//! Process 1 of the sandbox. When it ends, the kernel ends all the others.

use super::broker::{Broker, Refusal};
use super::descriptors::{Inherited, StandIns};
use super::file_plan::FilePlan;
use super::unix_judge::UnixJudge;
use super::{Caller, FAILED, SANDBOX_VARIABLE, file_view, restrictions};
use crate::host::channel::Channel;
use crate::host::unix_server::UnixServer;
use crate::host::{privileges, wait_readable};
use crate::sys::process::{self, Child};
use crate::sys::seccomp::Listener;
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use nix::sched::CloneFlags;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid};
use rustix::thread::CapabilitySet;
use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Command;
use std::time::Duration;
use std::{fs, io};

const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;
/// What a command that runs as root keeps.
const ROOTS_CAPABILITIES: CapabilitySet = CapabilitySet::NET_BIND_SERVICE;

#[derive(Debug, Serialize, Deserialize)]
pub enum ToInit {
    Go,
    Signal(i32),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    Prepared,
    /// The command has ended, stopped or continued, with this status from `wait`.
    Changed(i32),
    /// The process comes with the message.
    RefusedSocket {
        name: String,
        command: String,
    },
    Failed {
        why: String,
        for_want_of_a_user_namespace: bool,
    },
}

#[derive(Debug, thiserror::Error)]
#[error("this machine lets no ordinary user mount in a user namespace")]
pub struct NoUserNamespace;

pub struct Init<'a> {
    pub id: &'a str,
    pub words: &'a [OsString],
    pub caller: &'a Caller,
    pub files: &'a FilePlan,
    pub unix_servers: &'a [UnixServer],
    pub signal_mask: SigSet,
    /// The launcher is not root, so the namespaces need a user namespace to belong to.
    pub through_daemon: bool,
}

/// The launcher's hold on the init. Dropping it ends the sandbox's processes.
pub struct InitProcess {
    child: Child,
    pub channel: Channel,
}

impl Init<'_> {
    pub fn spawn(
        self,
        cgroup: Option<BorrowedFd>,
        inherited: &Inherited,
        streams: &StandIns,
    ) -> Result<InitProcess> {
        let (channel, mut launcher) = Channel::pair()?;
        let mut namespaces =
            CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWIPC;
        namespaces.set(CloneFlags::CLONE_NEWUSER, self.through_daemon);
        let spawned = process::spawn(namespaces, cgroup, || {
            let kept = inherited.kept.iter().copied().chain([launcher.as_fd().as_raw_fd()]);
            let lived = streams
                .put_in_place()
                .and_then(|()| process::close_all_but(kept))
                .map_err(Into::into);
            let Err(error) = lived.and_then(|()| self.live(&mut launcher)) else { return 0 };
            let for_want_of_a_user_namespace = error.is::<NoUserNamespace>();
            let _ = launcher.send(&FromInit::Failed {
                why: format!("{error:#}"),
                for_want_of_a_user_namespace,
            });
            FAILED
        });
        match spawned {
            Ok(child) => Ok(InitProcess { child, channel }),
            Err(_) if self.through_daemon => bail!(NoUserNamespace),
            Err(error) => {
                Err(error).context("cannot make the command's namespaces: root needs CAP_SYS_ADMIN")
            }
        }
    }

    fn live(&self, launcher: &mut Channel) -> Result<()> {
        nix::sys::prctl::set_name(c"egress-init")?;
        let user = &self.caller.runs_as;
        if self.through_daemon {
            let own = |id: u32| format!("{id} {id} 1");
            let maps = [
                ("setgroups", "deny".into()),
                ("uid_map", own(user.uid.as_raw())),
                ("gid_map", own(user.gid.as_raw())),
            ];
            let mapped = maps
                .iter()
                .try_for_each(|(name, text)| fs::write(format!("/proc/self/{name}"), text));
            mapped.and_then(|()| Ok(file_view::separate()?)).ok().ok_or(NoUserNamespace)?;
        } else {
            file_view::separate().context("cannot make a private mount namespace")?;
        }
        let umask = nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        // Root may have less access than the user, as on NFS.
        self.caller.with_own_access(|| file_view::build(self.files))?;
        nix::sys::stat::umask(umask);
        let kept = if user.uid.is_root() { ROOTS_CAPABILITIES } else { CapabilitySet::empty() };
        // The broker reads the calls of any process inside. No program that is started gets this.
        privileges::shed((!self.through_daemon).then_some(user), kept, CapabilitySet::SYS_PTRACE)?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;

        launcher.send(&FromInit::Prepared)?;
        let Some(ToInit::Go) = launcher.receive()? else { return Ok(()) };
        let unix = UnixJudge::find(!self.files.may_nest && self.unix_servers.is_empty());
        ensure!(
            unix != UnixJudge::Nobody || self.unix_servers.is_empty(),
            "--allow-unix: this kernel cannot tell one unix socket from another. Add `bpf` to its `lsm=` option, or use Linux 6.7 or later"
        );
        let signals =
            SignalFd::with_flags(&SigSet::all(), SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
        // What came before the command existed did not reach it, and the launcher will send it on.
        while signals.read_signal()?.is_some() {}
        let (mut from_command, to_init) = Channel::pair()?;
        let command =
            process::spawn(CloneFlags::empty(), None, || self.become_command(unix, &to_init));
        let command = command.context("cannot start the command")?.pid;
        drop(to_init);
        // Whoever reads the command's output must see it end when the command closes it.
        process::close_all_but(
            [launcher.as_fd(), signals.as_fd(), from_command.as_fd()].map(|fd| fd.as_raw_fd()),
        )?;
        crate::host::process::release_standard_streams()?;

        if from_command.receive_line()?.is_some() {
            let launcher = Channel::from(launcher.stream().try_clone()?);
            let broker = Broker::new(
                Listener::adopt(from_command.take_descriptor()?),
                self.unix_servers.to_vec(),
                move |refusal| {
                    let Refusal { name, process, command } = refusal;
                    let _ = launcher
                        .send_with(&FromInit::RefusedSocket { name, command }, &[process.as_fd()]);
                },
            );
            std::thread::Builder::new()
                .spawn(move || broker.serve())
                .context("cannot start a thread")?;
        }
        attend(command, launcher, &signals)
    }

    fn become_command(&self, unix: UnixJudge, init: &Channel) -> u8 {
        let hand_over = |listener: Listener| init.send_with(&(), &[listener.as_fd()]);
        if let Err(error) = restrictions::apply(unix, self.files.may_nest)
            .and_then(|listener| listener.map_or(Ok(()), hand_over))
        {
            eprintln!("egress: {error:#}");
            return FAILED;
        }
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .envs(self.caller.variables.iter().cloned())
            .env(SANDBOX_VARIABLE, self.id);
        let error = self.signal_mask.thread_set_mask().map_or_else(Into::into, |()| command.exec());
        eprintln!("egress: cannot run {}: {error}", Printable(self.words[0].display()));
        if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN }
    }
}

/// Passes signals in and the command's changes of state out, and collects orphans.
fn attend(command: Pid, launcher: &mut Channel, signals: &SignalFd) -> Result<()> {
    // A signal for the whole job reaches this process before it reaches the launcher, which is
    // older. The command has then had it too, and must not get it twice.
    let mut sent_to_the_job = HashSet::new();
    loop {
        let sources = [Some(launcher.as_fd()), Some(signals.as_fd())];
        let [told, _] = wait_readable(sources, launcher.has_more().then_some(Duration::ZERO))?;
        while let Some(signal) = signals.read_signal()? {
            sent_to_the_job.extend((signal.ssi_pid == 0).then_some(signal.ssi_signo.cast_signed()));
        }
        while let Some((pid, status)) = process::reap() {
            if pid == command {
                launcher.send(&FromInit::Changed(status.into_raw()))?;
                if status.stopped_signal().is_none() && !status.continued() {
                    return Ok(());
                }
            }
        }
        if told || launcher.has_more() {
            let Some(ToInit::Signal(number)) = launcher.receive()? else { return Ok(()) };
            if !(sent_to_the_job.remove(&number) && getpgid(Some(command)) == getpgid(None)) {
                process::send_signal(command, number)?;
            }
        }
    }
}

impl InitProcess {
    pub fn pid(&self) -> Pid {
        self.child.pid
    }

    /// The next message, with a failure as an error.
    pub fn hear(&mut self) -> Result<FromInit> {
        match self.channel.receive()? {
            Some(FromInit::Failed { for_want_of_a_user_namespace: true, .. }) => {
                bail!(NoUserNamespace)
            }
            Some(FromInit::Failed { why, .. }) => bail!(why),
            Some(message) => Ok(message),
            None => bail!("the sandbox's first process was killed, and the command with it"),
        }
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        let _ = kill(self.child.pid, Signal::SIGKILL);
        let _ = nix::sys::wait::waitpid(self.child.pid, None);
    }
}
