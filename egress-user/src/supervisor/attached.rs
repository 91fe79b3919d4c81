//! Keeps the sandbox of something that was already running. Its programs outlive every process of
//! ours, so a keeper can also take over from one that was killed.

use super::protocol::{FromKeeper, Spec, Target};
use super::worker_process::{Outputs, Placement, Post, WorkerProcess};
use super::{adopt, keeper, log_file};
use crate::host::cgroup::Cgroup;
use crate::host::channel::Channel;
use crate::host::wait_readable;
use crate::kernel::{Attachment, Programs, Purpose};
use crate::policy::PolicyText;
use crate::registry::{self, Claim, Entry};
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::getpid;
use std::fs::File;
use std::os::fd::AsFd;
use std::time::Duration;

/// How soon a keeper notices that its cgroup has been removed.
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn keep(
    link: &mut Channel,
    entry: Entry,
    spec: Spec,
    policy: PolicyText,
    outputs: Outputs,
) -> Result<()> {
    let taken = (|| {
        // Two attaches to one cgroup must not both find it free.
        let attaching = registry::lock_file("attach.lock")?;
        attaching.lock()?;
        let cgroup = free_cgroup(&spec)?;
        let programs = Programs::load(Purpose::Attach, None)?;
        write_claim(&entry, &cgroup, programs.attachment()?, &spec)?;
        drop(attaching);
        let attachment = programs.attachment()?;
        let post = Post::open(
            &entry,
            spec,
            Some(policy),
            outputs,
            programs,
            &cgroup,
            placement(&cgroup)?,
        )?;
        let worker = take_over(&post, &cgroup, None)
            .or_else(|error| attachment.detach(&cgroup).and(Err(error)))?;
        anyhow::Ok((cgroup, post, worker))
    })();
    match taken {
        Ok((cgroup, post, worker)) => {
            // Enforcement is on, whether or not anybody is left to hear it.
            let _ = link.send(&FromKeeper::Ready { id: entry.id.clone() });
            serve(entry, &cgroup, &post, worker)
        }
        Err(error) => entry.remove().and(Err(error)),
    }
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
fn free_cgroup(spec: &Spec) -> Result<Cgroup> {
    let Target::Running { cgroup, .. } = &spec.target else { bail!("nothing to attach to") };
    let cgroup = Cgroup::open(cgroup)?;
    let path = cgroup.path();
    // Only the root cgroup lacks this file.
    ensure!(
        path.join("cgroup.freeze").exists(),
        "{} is the root cgroup: that would cut off the whole machine",
        path.display()
    );
    ensure!(
        !Cgroup::of_process(getpid())?.path().starts_with(path),
        "{} holds this very process: attach from outside it, or use egress-run",
        path.display()
    );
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
    let network = cgroup
        .processes()?
        .into_iter()
        .find_map(|pid| File::open(format!("/proc/{pid}/ns/net")).ok());
    Ok(Placement { network, identity: None, cgroup: None })
}

/// Puts the programs on while nothing in the cgroup runs, so that no socket slips between steps.
fn take_over(post: &Post, cgroup: &Cgroup, earlier: Option<&Attachment>) -> Result<WorkerProcess> {
    let mut worker = WorkerProcess::start(post)?;
    worker.wait_until_done()?;
    let was_frozen = cgroup.is_frozen()?;
    let taken = cgroup.freeze(true).and_then(|()| {
        adopt::sockets_of(cgroup, &post.programs)
            .context("cannot take over the target's sockets")?;
        post.programs.attach(cgroup)?;
        earlier.map_or(Ok(()), |earlier| earlier.detach(cgroup))?;
        worker.cut()
    });
    cgroup.freeze(was_frozen)?;
    taken.map(|()| worker)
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
