//! The keeper's hold on its worker: what the worker is given, and starting it again.

use super::enforcer::PolicySlots;
use super::protocol::{FromWorker, Spec, Target, ToWorker};
use super::{services, worker};
use crate::host::cgroup::Cgroup;
use crate::host::channel::Channel;
use crate::host::privileges::{self, Identity};
use crate::host::sock_diag::SockDiag;
use crate::host::wait_readable;
use crate::kernel::Programs;
use crate::policy::PolicyText;
use crate::registry::Entry;
use crate::sys::process::{self, Child};
use crate::sys::seccomp::{Action, Filter};
use anyhow::{Context, Result, bail, ensure};
use aya_obj::generated::bpf_cmd;
use egress_common::maps::Service;
use jiff::Timestamp;
use nix::errno::Errno;
use nix::sched::{CloneFlags, setns};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{Pid, getpid, getppid};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::net::SocketType;
use rustix::thread::CapabilitySet;
use std::collections::HashSet;
use std::fs::File;
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::PathBuf;
use std::time::{Duration, Instant};

const NOBODY: u32 = 65534;
const START_PATIENCE: Duration = Duration::from_secs(120);
const FINISH_PATIENCE: Duration = Duration::from_secs(3);
/// Keeps a worker that dies at once from using up a core.
const RESTART_INTERVAL: Duration = Duration::from_millis(200);

pub struct Outputs {
    pub log: Option<OwnedFd>,
    pub feed: Option<OwnedFd>,
}

/// Where the worker runs and as whom, if not where the keeper does and as nobody.
pub struct Placement {
    pub network: Option<File>,
    pub identity: Option<Identity>,
    pub cgroup: Option<Cgroup>,
}

/// Everything that a worker works with. The keeper holds it, so it outlives any one worker: the
/// ports stay bound, and queries wait in their sockets.
pub struct Post {
    pub id: String,
    pub spec: Spec,
    pub started: Timestamp,
    pub keeper: Pid,
    pub cgroup: PathBuf,
    pub programs: Programs,
    pub policies: PolicySlots,
    pub outputs: Outputs,
    pub control: OwnedFd,
    pub services: Vec<(Service, OwnedFd)>,
    /// The approval page's listener and port, in the keeper's first network namespace.
    pub page: Option<(OwnedFd, u16)>,
    /// By their cookies. Only for the log of a sandbox under Landlock, which reports nothing.
    pub earlier_unix_sockets: HashSet<u64>,
    placement: Placement,
}

impl Post {
    /// With no `policy`, the one that an earlier keeper saved in `entry` goes on.
    pub fn open(
        entry: &Entry,
        spec: Spec,
        policy: Option<PolicyText>,
        outputs: Outputs,
        programs: Programs,
        cgroup: &Cgroup,
        placement: Placement,
    ) -> Result<Self> {
        let slot = |name| match spec.target {
            // A user's policy must not fill /run, and a command does not outlive its keeper.
            Target::Command => Ok(memfd_create(name, MemfdFlags::CLOEXEC)?.into()),
            Target::Running { .. } => entry.file(name),
        };
        let policies = PolicySlots([slot("policy.0")?, slot("policy.1")?]);
        if let Some(policy) = policy {
            policies.save(0, &policy)?;
        }
        let page = |_| services::listen(&programs, Ipv4Addr::LOCALHOST.into(), SocketType::STREAM);
        // A container's loopback is no place for a page that the person must reach.
        let is_command = matches!(spec.target, Target::Command);
        let outer_page = spec.ask_timeout.filter(|_| !is_command).map(page).transpose()?;
        if let Some(network) = &placement.network {
            setns(network, CloneFlags::CLONE_NEWNET)
                .context("cannot enter the target's network namespace")?;
        }
        let page = outer_page.or(spec.ask_timeout.filter(|_| is_command).map(page).transpose()?);
        let earlier =
            (is_command && !programs.has_lsm).then(|| SockDiag::open()?.bound_unix_sockets());
        Ok(Self {
            earlier_unix_sockets: earlier
                .into_iter()
                .flatten()
                .flatten()
                .map(|bound| bound.cookie)
                .collect(),
            id: entry.id.clone(),
            started: Timestamp::now(),
            keeper: getpid(),
            cgroup: cgroup.path().to_owned(),
            control: entry.listen(spec.owner)?.into(),
            services: services::open(&programs)?,
            spec,
            programs,
            policies,
            outputs,
            page,
            placement,
        })
    }

    fn workers_descriptors(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        let owned = [
            self.outputs.log.as_ref(),
            self.outputs.feed.as_ref(),
            self.page.as_ref().map(|page| &page.0),
        ];
        let owned = owned
            .into_iter()
            .flatten()
            .chain([&self.control])
            .chain(self.services.iter().map(|service| &service.1));
        owned
            .map(AsFd::as_fd)
            .chain(self.policies.0.iter().map(AsFd::as_fd))
            .chain(self.programs.maps.descriptors())
    }

    /// Leaves the worker able to use its maps and to abort sockets, and little else.
    fn confine_worker(&self, channel: &Channel) -> Result<()> {
        process::close_all_but(
            self.workers_descriptors().chain([channel.as_fd()]).map(|fd| fd.as_raw_fd()),
        )?;
        nix::sys::prctl::set_name(c"egress-worker")?;
        let nobody = Identity::alone(NOBODY, NOBODY);
        let identity = self.placement.identity.as_ref().unwrap_or(&nobody);
        privileges::shed(
            Some(identity),
            CapabilitySet::empty(),
            CapabilitySet::NET_ADMIN | CapabilitySet::BPF,
        )?;
        nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
        ensure!(getppid() == self.keeper, "the keeper has gone");

        let mut filter = Filter::default();
        for command in [
            bpf_cmd::BPF_MAP_LOOKUP_ELEM,
            bpf_cmd::BPF_MAP_LOOKUP_AND_DELETE_ELEM,
            bpf_cmd::BPF_MAP_UPDATE_ELEM,
            bpf_cmd::BPF_MAP_DELETE_ELEM,
            bpf_cmd::BPF_MAP_GET_NEXT_KEY,
            bpf_cmd::BPF_OBJ_GET_INFO_BY_FD,
        ] {
            filter.rule(libc::SYS_bpf, &[(0, command as u32)], Action::Allow);
        }
        let unneeded =
            [libc::SYS_execve, libc::SYS_execveat, libc::SYS_ptrace, libc::SYS_process_vm_writev];
        filter.fail(
            &[libc::SYS_bpf, libc::SYS_unshare, libc::SYS_setns, libc::SYS_io_uring_setup],
            Errno::EPERM,
        );
        filter.fail(&unneeded, Errno::EPERM);
        filter.install().map(drop).context("cannot install a seccomp filter")
    }
}

pub struct WorkerProcess {
    child: Child,
    channel: Channel,
    started: Instant,
}

impl WorkerProcess {
    pub fn start(post: &Post) -> Result<Self> {
        let (channel, far) = Channel::pair()?;
        channel.set_timeout(Some(START_PATIENCE))?;
        let cgroup = post.placement.cgroup.as_ref().map(AsFd::as_fd);
        let child = process::spawn(CloneFlags::empty(), cgroup, || {
            let Err(error) = post.confine_worker(&far).and_then(|()| worker::run(post, &far))
            else {
                return 0;
            };
            let _ = far.send(&FromWorker::Failed(format!("{error:#}")));
            1
        });
        Ok(Self {
            child: child.context("cannot start the worker")?,
            channel,
            started: Instant::now(),
        })
    }

    /// Waits for the worker to finish starting, or to do what it was last told.
    pub fn wait_until_done(&mut self) -> Result<()> {
        match self.channel.receive()? {
            Some(FromWorker::Done) => Ok(()),
            Some(FromWorker::Failed(why)) => bail!(why),
            _ => bail!("the worker ended before enforcement was on"),
        }
    }

    pub fn cut(&mut self) -> Result<()> {
        self.channel.send(&ToWorker::Cut)?;
        self.wait_until_done()
    }

    /// Hears the worker out, or replaces it if it has died. Gives the uid of whoever wants a detach.
    pub fn attend(&mut self, post: &Post) -> Result<Option<u32>> {
        match self.channel.receive() {
            Ok(Some(FromWorker::Detach { uid })) => return Ok(Some(uid)),
            Ok(Some(FromWorker::Done)) => {}
            _ => {
                std::thread::sleep(RESTART_INTERVAL.saturating_sub(self.started.elapsed()));
                self.stop();
                *self = Self::start(post)?;
            }
        }
        Ok(None)
    }

    /// Lets the worker write the end of the log.
    pub fn finish(self, uid: u32, status: Option<i32>) {
        if self.channel.send(&ToWorker::Finish { uid, status }).is_ok() {
            let _ = wait_readable([Some(self.child.pidfd.as_fd())], Some(FINISH_PATIENCE));
        }
    }

    fn stop(&self) {
        // Until it is waited for, the number is still this child's.
        let _ = kill(self.child.pid, Signal::SIGKILL);
    }
}

impl Drop for WorkerProcess {
    fn drop(&mut self) {
        self.stop();
        let _ = waitpid(self.child.pid, None);
    }
}

impl AsFd for WorkerProcess {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.as_fd()
    }
}
