//! Keeps the sandbox of something that was already running. Its programs outlive every process of
//! ours, so a keeper can also take over from one that was killed.

use super::protocol::{FromKeeper, Spec, Target, Vetting};
use super::worker_process::{Outputs, Placement, Post, WorkerProcess};
use super::{adopt, keeper, log_file};
use crate::attach::gaps::Survey;
use crate::attach::inspect;
use crate::host::cgroup::Cgroup;
use crate::host::channel::Channel;
use crate::host::{process, wait_readable};
use crate::kernel::{Attachment, Programs, Purpose};
use crate::policy::PolicyText;
use crate::registry::{self, Claim, Entry};
use anyhow::{Context, Result, bail, ensure};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Pid, getpid};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::path::Path;
use std::time::Duration;

/// How soon a keeper notices that its cgroup has been removed.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// The target holds these ways round.
#[derive(Debug, thiserror::Error)]
#[error("the target could get round the firewall")]
struct Refused(Vec<String>);

pub(super) fn keep(
    link: &mut Channel,
    entry: Entry,
    spec: Spec,
    policy: PolicyText,
    outputs: Outputs,
) -> Result<()> {
    let caller = Pid::from_raw(getsockopt(link, sockopt::PeerCredentials)?.pid());
    match attach(&entry, caller, spec, policy, outputs) {
        Ok((cgroup, post, worker)) => {
            let gaps = post.spec.target.gaps().to_vec();
            // Enforcement is on, whether or not anybody is left to hear it.
            let _ = link.send(&FromKeeper::Attached { id: entry.id.clone(), gaps });
            let _ = link.stream().shutdown(Shutdown::Both);
            serve(entry, &cgroup, &post, worker)
        }
        Err(error) => {
            entry.remove()?;
            let Refused(gaps) = error.downcast()?;
            link.send(&FromKeeper::Refused { gaps })
        }
    }
}

fn attach(
    entry: &Entry,
    caller: Pid,
    mut spec: Spec,
    policy: PolicyText,
    outputs: Outputs,
) -> Result<(Cgroup, Post, WorkerProcess)> {
    let Target::Running { cgroup, vetting, .. } = spec.target.clone() else {
        bail!("nothing to attach to")
    };
    let cgroup = free_cgroup(&cgroup, caller)?;
    let programs = Programs::load(Purpose::Attach, None)?;
    let tasks = inspect::tasks(&cgroup, vetting)?;
    let survey = Survey::new(&cgroup, &tasks, vetting, &policy.allow_unix)?;
    let gaps = survey.gaps(&programs)?;
    ensure!(gaps.is_empty() || vetting == Vetting::Partial, Refused(gaps));
    spec.target = Target::Running { cgroup: cgroup.path().to_owned(), vetting, gaps };
    [spec.resolv_conf, spec.hosts] = inspect::resolver_files(&tasks, vetting)?;

    let (placement, attachment) = (placement(&cgroup)?, programs.attachment()?);
    let post = Post::open(entry, spec, Some(policy), outputs, programs, &cgroup, placement)?;
    // Two attaches to one cgroup must not both find it free. The lock is taken only now, because
    // a target can make the look at its files hang.
    let attaching = registry::lock_file("attach.lock")?;
    attaching.lock()?;
    free_cgroup(cgroup.path(), caller)?;
    write_claim(entry, &cgroup, attachment.clone(), &post.spec)?;
    drop(attaching);
    let worker = take_over(&post, &cgroup, None)
        .or_else(|error| attachment.detach(&cgroup).and(Err(error)))?;
    Ok((cgroup, post, worker))
}

/// Becomes the keeper of a sandbox that has none. If that fails, the old programs stay on.
pub fn resume(entry: Entry, claim: &Claim) -> Result<()> {
    keeper::settle_in()?;
    let (Some(cgroup), Claim::Attached { attachment, spec, .. }) = (claim.attached_cgroup(), claim)
    else {
        return entry.remove();
    };
    let log = spec.log.as_deref().map(log_file::open).transpose()?;
    let programs = Programs::load(Purpose::Attach, Some(attachment))?;
    write_claim(&entry, &cgroup, programs.attachment()?.and(attachment), spec)?;
    let outputs = Outputs { log: log.map(Into::into), feed: None };
    let post = Post::open(
        &entry,
        (**spec).clone(),
        None,
        outputs,
        programs,
        &cgroup,
        placement(&cgroup)?,
    )?;
    let worker = take_over(&post, &cgroup, Some(attachment))?;
    write_claim(&entry, &cgroup, post.programs.attachment()?, spec)?;
    serve(entry, &cgroup, &post, worker)
}

/// Ends enforcement for a sandbox that has no keeper.
pub fn detach_abandoned(entry: Entry, claim: &Claim) -> Result<()> {
    if let (Some(cgroup), Claim::Attached { attachment, .. }) = (claim.attached_cgroup(), claim) {
        attachment.detach(&cgroup)?;
    }
    entry.remove()
}

fn write_claim(entry: &Entry, cgroup: &Cgroup, attachment: Attachment, spec: &Spec) -> Result<()> {
    let (cgroup_id, spec) = (cgroup.id()?, Box::new(spec.clone()));
    entry.write_claim(&Claim::Attached {
        cgroup: cgroup.path().to_owned(),
        cgroup_id,
        attachment,
        spec,
    })
}

/// The target's cgroup, unless attaching to it would catch the wrong processes.
fn free_cgroup(cgroup: &Path, caller: Pid) -> Result<Cgroup> {
    let cgroup = Cgroup::open(cgroup)?;
    let path = cgroup.path();
    // Only the root cgroup lacks this file.
    ensure!(
        path.join("cgroup.freeze").exists(),
        "{} is the root cgroup: that would cut off the whole machine",
        path.display()
    );
    for (pid, who) in [(caller, "this very process"), (getpid(), "the egress daemon")] {
        ensure!(
            !Cgroup::of_process(pid)?.path().starts_with(path),
            "{} holds {who}: attach to a cgroup that does not, or use egress-run",
            path.display()
        );
    }
    drop(registry::sweep()?);
    for id in registry::ids() {
        let taken = match registry::claim(&id) {
            Some(Claim::Made { cgroup }) => Some(cgroup),
            claim => claim
                .and_then(|claim| claim.attached_cgroup())
                .map(|cgroup| cgroup.path().to_owned()),
        };
        if let Some(taken) =
            taken.filter(|taken| taken.starts_with(path) || path.starts_with(taken))
        {
            bail!(
                "sandbox {id} is already attached to {}: use `egress reload` or `egress detach`",
                taken.display()
            );
        }
    }
    Ok(cgroup)
}

/// The worker serves the network namespace that the target's processes are in.
fn placement(cgroup: &Cgroup) -> Result<Placement> {
    let network = cgroup.processes()?.into_iter().find_map(|pid| process::network_of(pid).ok());
    Ok(Placement { network, identity: None, cgroup: None })
}

/// Puts the programs on while nothing in the cgroup runs, so that no socket slips between steps.
fn take_over(post: &Post, cgroup: &Cgroup, earlier: Option<&Attachment>) -> Result<WorkerProcess> {
    let mut worker = WorkerProcess::start(post)?;
    worker.wait_until_done()?;
    cgroup.while_frozen(|| {
        adopt::sockets_of(cgroup, &post.programs)
            .context("cannot take over the target's sockets")?;
        post.programs.attach(cgroup)?;
        earlier.map_or(Ok(()), |earlier| earlier.detach(cgroup))?;
        worker.cut()
    })?;
    Ok(worker)
}

fn serve(entry: Entry, cgroup: &Cgroup, post: &Post, mut worker: WorkerProcess) -> Result<()> {
    crate::sys::process::trim_heap();
    let mut ended_by = post.spec.owner;
    while cgroup.exists() {
        let [spoke] = wait_readable([Some(worker.as_fd())], Some(CHECK_INTERVAL))?;
        if spoke && let Some(uid) = worker.attend(post)? {
            post.programs.attachment()?.detach(cgroup)?;
            ended_by = uid;
            break;
        }
    }
    // First, so that whoever asked for the detach can attach again as soon as the worker goes.
    let removed = entry.remove();
    worker.finish(ended_by, None);
    removed
}
