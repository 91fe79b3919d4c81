//! Capabilities, and the processes outside that a target could take control of.

use super::Survey;
use crate::attach::task::Task;
use rustix::thread::CapabilitySet;
use std::collections::HashSet;

/// These send frames, or move to a network, where no cgroup hook looks. They are dangerous in a
/// container's own user namespace too.
const OVER_THE_NETWORK: CapabilitySet =
    CapabilitySet::NET_RAW.union(CapabilitySet::NET_ADMIN).union(CapabilitySet::SYS_ADMIN);
/// These change the kernel, or open any file by its handle.
const OVER_THE_MACHINE: CapabilitySet = CapabilitySet::BPF
    .union(CapabilitySet::SYS_MODULE)
    .union(CapabilitySet::SYS_RAWIO)
    .union(CapabilitySet::SYS_BOOT)
    .union(CapabilitySet::DAC_READ_SEARCH);

/// Their names, without `CAP_`.
pub fn dangerous_capabilities() -> impl Iterator<Item = &'static str> {
    names(OVER_THE_NETWORK | OVER_THE_MACHINE)
}

fn names(capabilities: CapabilitySet) -> impl Iterator<Item = &'static str> {
    capabilities.iter_names().map(|(name, _)| name)
}

impl Survey<'_> {
    /// Capabilities in another user namespace give no hold on what belongs to ours.
    pub(super) fn has_over_the_machine(&self, task: &Task, any: CapabilitySet) -> bool {
        task.namespaces.user == self.ours.user && task.capabilities.intersects(any)
    }
}

pub fn capabilities(survey: &Survey) -> Option<String> {
    let dangerous = |task: &Task| match task.namespaces.user == survey.ours.user {
        true => task.capabilities & (OVER_THE_NETWORK | OVER_THE_MACHINE),
        false => task.capabilities & OVER_THE_NETWORK,
    };
    let holder = survey.tasks.iter().find(|task| !dangerous(task).is_empty())?;
    let held: Vec<_> = names(survey.tasks.iter().map(dangerous).collect()).collect();
    Some(format!(
        "{holder} has or can regain {}: start a container with `--cap-drop {}`, a unit with \
         `User=` and `NoNewPrivileges=yes`, or an ordinary user's process with \
         `setpriv --no-new-privs`",
        held.join(", "),
        held.join(" --cap-drop "),
    ))
}

/// A process may trace any other of the same user that it can see.
pub fn tracing(survey: &Survey) -> Option<String> {
    let inits = survey.tasks.iter().filter(|task| task.is_init);
    let private: HashSet<_> = inits.map(|task| task.namespaces.pid).collect();
    let sharing: Vec<_> =
        survey.tasks.iter().filter(|task| !private.contains(&task.namespaces.pid)).collect();
    if sharing.is_empty() {
        return None;
    }
    let inside: HashSet<_> = survey.cgroup.processes().unwrap_or_default().into_iter().collect();
    let could_trace = |task: &Task, other: &Task| {
        let as_anyone = CapabilitySet::SYS_PTRACE | CapabilitySet::SETUID;
        task.namespaces.pid == other.namespaces.pid
            && (task.uids.iter().any(|uid| other.uids.contains(uid))
                || task.namespaces.user == other.namespaces.user
                    && task.capabilities.intersects(as_anyone))
    };
    Task::everyone().filter(|other| !inside.contains(&other.id)).find_map(|other| {
        let task = sharing.iter().find(|task| could_trace(task, &other))?;
        Some(format!(
            "{task} could trace {other}, which is outside: give it its own PID namespace (no \
             `--pid=host`), or no capabilities and a user that nothing else runs as"
        ))
    })
}
