//! Keeps the sandbox of a command that `egress-run` starts.

use super::protocol::{FromKeeper, Spec, ToKeeper};
use super::worker_process::{Outputs, Placement, Post, WorkerProcess};
use crate::host::cgroup::Cgroup;
use crate::host::channel::Channel;
use crate::host::privileges::Identity;
use crate::host::process::{self, Status};
use crate::host::wait_readable;
use crate::kernel::{Programs, Purpose};
use crate::policy::PolicyText;
use crate::registry::{self, Claim, Entry};
use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::UnixCredentials;
use nix::unistd::Pid;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

const MAX_SANDBOXES_PER_USER: usize = 512;

/// A place in the registry, taken for a client.
pub struct Seat {
    pub entry: Entry,
    client: UnixCredentials,
}

impl Seat {
    pub fn take(client: UnixCredentials) -> Result<Self> {
        let seat = Self { entry: Entry::create()?, client };
        if client.uid() != 0 {
            // The socket's owner is what the count goes by.
            seat.entry.listen(client.uid())?;
            let theirs =
                registry::ids().into_iter().filter(|id| registry::owner(id) == Some(client.uid()));
            if theirs.count() > MAX_SANDBOXES_PER_USER {
                seat.entry.remove()?;
                registry::sweep()?;
                bail!(
                    "you already have {MAX_SANDBOXES_PER_USER} sandboxes, which is the limit: end some"
                );
            }
        }
        Ok(seat)
    }

    fn client_pid(&self) -> Pid {
        Pid::from_raw(self.client.pid())
    }

    /// Makes a cgroup below the client's, so that the client's resource limits still hold, and
    /// tells the client. Gives it, its parent, and whether the client can start a process in it.
    fn offer_cgroup(&self, link: &Channel) -> Result<(Cgroup, Cgroup, Result<bool>)> {
        let parent = Cgroup::of_process(self.client_pid())?;
        let id = self.entry.id.clone();
        let path = parent.path().join(format!("egress-{id}"));
        self.entry.write_claim(&Claim::Made { cgroup: path.clone() })?;
        let cgroup = Cgroup::create(&path)?;
        let is_open = self.open_to_client(&cgroup, &parent).and_then(|is_open| {
            let descriptor = is_open.then(|| cgroup.as_fd());
            link.send_with(&FromKeeper::Created { id, is_open }, descriptor.as_slice())?;
            Ok(is_open)
        });
        Ok((cgroup, parent, is_open))
    }

    /// Lets the client start a process in `cgroup`, if the kernel will have that: moving one there
    /// waits for every processor, which takes longer than all the rest of a start.
    fn open_to_client(&self, cgroup: &Cgroup, parent: &Cgroup) -> Result<bool> {
        match self.client.uid() {
            0 => Ok(true),
            uid if parent.is_delegated_to(uid)? => cgroup.let_in(uid).map(|()| true),
            _ => Ok(false),
        }
    }

    /// The worker sends what the sandbox asks it to, so it gets no more reach than the client has:
    /// the same network, and for an ordinary user the same uid and cgroup, by which firewalls go.
    fn placement(&self, parent: Cgroup) -> Result<Placement> {
        let network = File::open(format!("/proc/{}/ns/net", self.client_pid()))
            .context("the caller has gone")?;
        if self.client.uid() == 0 {
            return Ok(Placement { network: Some(network), identity: None, cgroup: None });
        }
        self.require_clients_own(self.client_pid())?;
        let identity = Some(Identity::alone(self.client.uid(), self.client.gid()));
        Ok(Placement { network: Some(network), identity, cgroup: Some(parent) })
    }

    /// Moves a process into the sandbox, which a user may ask only for their own child.
    fn admit(&self, child: Pid, cgroup: &Cgroup) -> Result<()> {
        let held = process::handle(child).context("no such process")?;
        let status = self.require_clients_own(child)?;
        let is_child = status.number("PPid", 10)? == u64::from(self.client.pid().cast_unsigned());
        let is_beside = Some(Cgroup::of_process(child)?.path()) == cgroup.path().parent();
        // While the process that was held lives, its number cannot have passed to another.
        let [has_ended] = wait_readable([Some(held.as_fd())], Some(Duration::ZERO))?;
        ensure!(
            is_child && is_beside && !has_ended,
            "process {child} is not a child of the caller, in its cgroup"
        );
        cgroup.add(child)
    }

    fn require_clients_own(&self, pid: Pid) -> Result<Status> {
        let status = Status::of(pid)?;
        let uids: Vec<_> = status.field("Uid").collect();
        let client = self.client.uid().to_string();
        ensure!(uids == [client.as_str(); 4], "process {pid} does not belong to the caller");
        Ok(status)
    }
}

pub fn keep(
    link: &mut Channel,
    seat: Seat,
    spec: Spec,
    policy: PolicyText,
    outputs: Outputs,
    loaded: Option<Programs>,
) -> Result<()> {
    // The launcher builds the command's namespaces while the programs load.
    let (programs, made) = match loaded {
        Some(programs) => (Ok(programs), seat.offer_cgroup(link)),
        None => Programs::load_during(Purpose::Command, None, || seat.offer_cgroup(link)),
    };
    let (cgroup, parent, is_open) = match made {
        Ok(made) => made,
        Err(error) => return seat.entry.remove().and(Err(error)),
    };
    let kept = (|| {
        let (programs, is_open) = (programs?, is_open?);
        let post = Post::open(
            &seat.entry,
            spec,
            Some(policy),
            outputs,
            programs,
            &cgroup,
            seat.placement(parent)?,
        )?;
        let mut worker = WorkerProcess::start(&post)?;
        super::devices::allow_harmless(&post.programs.maps, post.spec.terminal)?;
        post.programs.attach(&cgroup)?;
        let client = process::handle(seat.client_pid()).context("the caller has gone")?;
        let pinned = post.spec.pinned.iter().map(|file| process::borrow_descriptor(&client, *file));
        post.programs.pin(&cgroup, pinned)?;
        if !is_open {
            let Some(ToKeeper::Enter(child)) = link.receive()? else {
                bail!("no process was given")
            };
            seat.admit(Pid::from_raw(child), &cgroup)?;
        }
        worker.wait_until_done()?;
        link.send(&FromKeeper::Ready { id: seat.entry.id.clone() })?;
        // Another sandbox's leftovers are no reason to end this one.
        let _ = registry::sweep();
        crate::sys::process::trim_heap();

        let status = serve(link, &cgroup, &post, &mut worker);
        cgroup.destroy()?;
        worker.finish(post.spec.owner, *status.as_ref().unwrap_or(&None));
        status.map(drop)
    })();
    if cgroup.exists() {
        cgroup.destroy()?;
    }
    seat.entry.remove().and(kept)
}

/// Returns the command's status, or `None` if the launcher went without telling it.
fn serve(
    link: &mut Channel,
    cgroup: &Cgroup,
    post: &Post,
    worker: &mut WorkerProcess,
) -> Result<Option<i32>> {
    link.set_timeout(None)?;
    loop {
        let timeout = link.has_more().then_some(Duration::ZERO);
        let [asked, worker_spoke] =
            wait_readable([Some(link.as_fd()), Some(worker.as_fd())], timeout)?;
        if worker_spoke {
            worker.attend(post)?;
        }
        if asked || link.has_more() {
            match link.receive()? {
                Some(ToKeeper::Freeze(frozen)) => {
                    let done = if frozen { cgroup.pause() } else { cgroup.freeze(false) };
                    link.send(&match done {
                        Ok(()) => FromKeeper::Done,
                        Err(error) => FromKeeper::Failed(format!("{error:#}")),
                    })?
                }
                Some(ToKeeper::Exit(status)) => return Ok(Some(status)),
                Some(ToKeeper::Start(..) | ToKeeper::Enter(_)) => {
                    bail!("the sandbox has already started")
                }
                None => return Ok(None),
            }
        }
    }
}
