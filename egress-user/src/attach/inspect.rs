//! What a keeper learns from a target before it attaches.

use super::root::{RESOLVER_FILES, Root};
use super::task::Task;
use crate::host::cgroup::Cgroup;
use crate::supervisor::protocol::Vetting;
use anyhow::Result;
use nix::unistd::getpid;

/// Whatever these start later can do no more than they can.
pub fn tasks(cgroup: &Cgroup, vetting: Vetting) -> Result<Vec<Task>> {
    let of_process = |pid| match vetting {
        // runc's other threads keep their privileges, and end when it runs the program.
        Vetting::BeforeStart => Task::read(pid).map(Vec::from_iter),
        Vetting::Full | Vetting::Partial => Task::threads_of(pid),
    };
    // A process that kept forking and exiting would otherwise never be seen.
    cgroup.while_frozen(|| {
        let tasks = cgroup.processes()?.into_iter().map(of_process).collect::<Result<Vec<_>>>()?;
        Ok(tasks.into_iter().flatten().collect())
    })
}

/// The target's `resolv.conf` and `hosts`. An empty cgroup gets the machine's.
pub fn resolver_files(tasks: &[Task], vetting: Vetting) -> Result<[String; 2]> {
    let (ours, theirs) =
        (Root::of(getpid())?, tasks.iter().find_map(|task| Root::of(task.id).ok()));
    let [resolv_conf, hosts] = RESOLVER_FILES.map(|file| {
        // An earlier run of the container could have written whatever this one can.
        let is_sound =
            |root: &&Root| vetting != Vetting::BeforeStart || !root.is_on_a_writable_mount(file);
        theirs.as_ref().filter(is_sound).unwrap_or(&ours).read(file)
    });
    Ok([resolv_conf?, hosts?])
}
