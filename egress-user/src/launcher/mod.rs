//! Starts a command in a sandbox, and stands in for it until it ends.
//!
//! The *launcher* is the process that the caller started. It asks a keeper for a cgroup, and starts
//! an *init* there in new PID, mount and IPC namespaces. The init builds the command's view of the
//! files, gives up its privileges, and starts the command once the keeper says that enforcement is
//! on. All three stay in the caller's process group, so the terminal treats them as one job.

mod broker;
mod caller;
mod descriptors;
mod file_plan;
mod file_view;
mod init;
mod prompt;
mod reporter;
mod restrictions;
mod sudo;
mod unix_judge;
mod watch;

pub use caller::Caller;
pub use reporter::Reporter;
pub use restrictions::restrict_container;
pub use sudo::{arguments, try_sudo};

use crate::cli::run::CommandArgs;
use crate::cli::sandbox_args::{Prepared, SandboxArgs};
use crate::host::channel::Channel;
use crate::registry::{self, DAEMON_SOCKET};
use crate::supervisor::protocol::{FromKeeper, Target, ToKeeper};
use crate::supervisor::{client, keeper};
use crate::sys::process;
use anyhow::{Context, Result, bail, ensure};
use descriptors::Inherited;
use file_plan::FilePlan;
use init::{Init, ToInit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{geteuid, getpid};
use std::ffi::OsString;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{ExitCode, ExitStatus};
use watch::Watch;

/// The exit status for our own failures.
pub const FAILED: u8 = 125;
/// Holds the sandbox's id, inside it.
pub const SANDBOX_VARIABLE: &str = "EGRESS_SANDBOX";

/// A command that is ready to start. Its flags have been checked.
pub struct Launch {
    pub caller: Caller,
    words: Vec<OsString>,
    inherited: Inherited,
    prepared: Prepared,
    files: FilePlan,
    daemon: Option<Channel>,
}

impl Launch {
    /// If this process needs root and is not, it starts again under sudo and does not return.
    pub fn new(command: &CommandArgs, sandbox: &SandboxArgs) -> Result<Self> {
        ensure!(
            std::env::var_os(SANDBOX_VARIABLE).is_none(),
            "this is already a sandbox, and they do not nest: put the rules on the outer egress-run"
        );
        let inherited = Inherited::survey()?;
        let caller = Caller::identify(command.user.as_deref())?;
        // Before any file is read: a policy in a pipe can be read only once.
        let daemon = match geteuid().is_root() {
            true => None,
            false if caller.runs_as.uid != geteuid() => {
                return Err(sudo::start_again("--user needs root"));
            }
            false => Some(
                UnixStream::connect(DAEMON_SOCKET)
                    .map_err(|_| sudo::start_again("no egress daemon is running"))?
                    .into(),
            ),
        };
        let program = Path::new(command.words.first().context("no command was given")?);
        let label = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let mut prepared = caller.with_own_access(|| {
            sandbox.prepare(Target::Command, label, caller.uid, caller.home.as_deref())
        })?;
        let read = |path| {
            std::fs::read(path)
                .map(|text| String::from_utf8_lossy(&text).into_owned())
                .unwrap_or_default()
        };
        (prepared.spec.resolv_conf, prepared.spec.hosts) =
            (read("/etc/resolv.conf"), read("/etc/hosts"));
        prepared.spec.terminal = descriptors::terminal_device();

        let files = caller
            .with_own_access(|| FilePlan::new(&caller, &mut prepared, program, daemon.is_some()))?;
        Ok(Self { caller, words: command.words.clone(), inherited, prepared, files, daemon })
    }

    /// Makes the resolver answer from this text in place of `/etc/hosts`.
    pub fn pretend_hosts_file(&mut self, text: String) {
        self.prepared.spec.hosts = text;
    }

    /// Gives the command's status. Nothing of the sandbox is left when this returns.
    pub fn run(&mut self, reporter: &mut Reporter) -> Result<ExitStatus> {
        process::ignore_signal(Signal::SIGCHLD, false)?;
        let (mut link, keeper) = match self.daemon.take() {
            Some(link) => (link, None),
            None => keeper::spawn().map(|(link, keeper)| (link, Some(keeper)))?,
        };
        // From here on a signal is the command's, and waits until there is one to pass it to.
        let callers_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
        let ran = self.start(&mut link, keeper.is_none(), callers_mask, reporter);
        watch::wait_for_keeper(link, keeper.as_ref());
        if keeper.is_some() && ran.is_err() {
            // If the keeper was killed, it could not clear up.
            let _ = registry::sweep();
        }
        match ran {
            Err(error) if error.is::<init::NoUserNamespace>() => {
                let can_be_read_again = self
                    .prepared
                    .policy_files
                    .iter()
                    .all(|file| file.is_file() && !file.starts_with("/dev"));
                ensure!(
                    can_be_read_again,
                    "{error}, and sudo could not read the policy from its pipe again: use a file"
                );
                callers_mask.thread_set_mask()?;
                Err(sudo::start_again(&format!("{error:#}")))
            }
            ran => ran,
        }
    }

    fn start(
        &mut self,
        link: &mut Channel,
        through_daemon: bool,
        signal_mask: SigSet,
        reporter: &mut Reporter,
    ) -> Result<ExitStatus> {
        let (feed, workers_end) = Channel::pair()?;
        let Prepared { spec, policy, log, warnings, .. } = &mut self.prepared;
        spec.feed = Some(reporter.feed());
        let pinned = self.caller.with_own_access(|| self.files.open_pinned())?;
        spec.pinned = pinned.iter().map(AsRawFd::as_raw_fd).collect();
        let outputs: Vec<_> = log.iter().map(AsFd::as_fd).chain([workers_end.as_fd()]).collect();
        let FromKeeper::Created { id, is_open } =
            client::start(link, spec.clone(), std::mem::take(policy), &outputs)?
        else {
            bail!("the supervisor made no cgroup");
        };
        drop(workers_end);
        let cgroup = is_open.then(|| link.take_descriptor()).transpose()?;

        let streams = self.inherited.stand_ins(&self.files)?;
        let init = Init {
            id: &id,
            words: &self.words,
            caller: &self.caller,
            files: &self.files,
            unix_servers: &spec.unix_servers,
            signal_mask,
            through_daemon,
        };
        let mut init = init.spawn(cgroup.as_ref().map(AsFd::as_fd), &self.inherited, &streams)?;
        if !is_open {
            link.send(&ToKeeper::Enter(init.pid().as_raw()))?;
        }
        // When one of the two fails, so does the other, with less to say.
        match init.hear() {
            Err(error) if error.is::<init::NoUserNamespace>() => return Err(error),
            prepared => client::hear(link).and(prepared)?,
        };
        drop(pinned);
        warnings.iter().for_each(|warning| reporter.warn(warning));
        let copying = streams.start_copying();
        init.channel.send(&ToInit::Go)?;
        self.inherited.release()?;

        let status = Watch::new(&id, link, feed, reporter)?.until_the_end(init);
        copying.finish();
        self.files.replaced_records().for_each(|warning| reporter.insist(&warning));
        status
    }
}

/// Ends this process as the command ended: with its status, or by its signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    let Some(number) = status.signal() else {
        return ExitCode::from(status.code().map_or(FAILED, |code| code as u8));
    };
    // Any core dump has been made already.
    let _ = nix::sys::prctl::set_dumpable(false);
    let mut others = SigSet::empty();
    if let Ok(signal) = Signal::try_from(number) {
        let _ = process::ignore_signal(signal, false);
        others = SigSet::all();
        others.remove(signal);
    }
    let _ = others.thread_set_mask();
    let _ = process::send_signal(getpid(), number);
    ExitCode::from(shell_status(status) as u8)
}

/// The number that a shell would show.
fn shell_status(status: ExitStatus) -> i32 {
    status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or_default())
}
