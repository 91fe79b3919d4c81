//! What a target's mounts put within its reach.

use super::Survey;
use crate::attach::root::Root;
use crate::attach::task::Task;
use crate::host::cgroup::Cgroup;
use crate::host::mounts::{self, Mount};
use crate::host::sock_diag::SockDiag;
use crate::text::Printable;
use anyhow::{Context, Result};
use nix::sys::statfs::{CGROUP2_SUPER_MAGIC, fstatfs};
use rustix::thread::CapabilitySet;
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

/// Names a program that the kernel runs outside every cgroup.
const CORE_PATTERN: &str = "/proc/sys/kernel/core_pattern";
const WITHOUT_LSM: &str =
    "which only the BPF security module can shut: turn that on (`egress doctor` says how)";

/// One mount namespace, and the tasks in it.
struct View<'a> {
    survey: &'a Survey<'a>,
    tasks: Vec<&'a Task>,
    root: Root,
    mounts: Vec<Mount>,
}

pub fn in_sight(survey: &Survey, has_lsm: bool) -> Result<Vec<String>> {
    let mut sharing = BTreeMap::<_, Vec<_>>::new();
    survey
        .tasks
        .iter()
        .for_each(|task| sharing.entry(task.namespaces.mount).or_default().push(task));
    let mut gaps = Vec::new();
    for tasks in sharing.into_values() {
        let look = |task: &&Task| Some((Root::of(task.id).ok()?, mounts::of(task.id).ok()?));
        let Some((root, mounts)) = tasks.iter().find_map(look) else { continue };
        let view = View { survey, tasks, root, mounts };
        gaps.extend(view.other_cgroups());
        gaps.extend(view.kernel_settings());
        if !has_lsm {
            gaps.extend(view.abstract_sockets());
            gaps.extend(view.socket_files()?);
        }
    }
    Ok(gaps)
}

impl View<'_> {
    fn who_could_write(&self, file: &Path) -> Option<&Task> {
        let owner = fs::metadata(file).ok()?.uid();
        let as_anyone = CapabilitySet::SETUID | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
        self.tasks.iter().copied().find(|task| {
            task.uids.contains(&owner) || self.survey.has_over_the_machine(task, as_anyone)
        })
    }

    /// Leaving takes sight of another cgroup, and the right to write to a common ancestor. A
    /// read-only mount does not stop `clone3`.
    fn other_cgroups(&self) -> Option<String> {
        let own = self.survey.cgroup.path();
        let shows_others = |mount: &&Mount| {
            let is_uncovered = |point| {
                fstatfs(point).is_ok_and(|found| found.filesystem_type() == CGROUP2_SUPER_MAGIC)
            };
            mount.kind == "cgroup2"
                && !Cgroup::locate(&mount.root).is_ok_and(|shown| shown.starts_with(own))
                && self.root.find(&mount.point).is_some_and(is_uncovered)
        };
        let mount = self.mounts.iter().find(shows_others)?;
        let task = own
            .ancestors()
            .skip(1)
            .find_map(|up| self.who_could_write(&up.join("cgroup.procs")))?;
        Some(format!(
            "{task} could leave its cgroup through {}: start a container with \
             `--cgroupns private`, or a unit with `User=` and `NoNewPrivileges=yes`",
            Printable(mount.point.display())
        ))
    }

    fn kernel_settings(&self) -> Option<String> {
        let task = self.who_could_write(Path::new(CORE_PATTERN))?;
        self.root.is_on_a_writable_mount(CORE_PATTERN).then(|| {
            format!(
                "{task} could have the kernel run a program outside, through /proc/sys: start a \
                 container without `--privileged`, or a unit with `ProtectKernelTunables=yes`"
            )
        })
    }

    fn abstract_sockets(&self) -> Option<String> {
        let ours = self.survey.ours.network;
        let task = self.tasks.iter().find(|task| task.namespaces.network == ours)?;
        Some(format!(
            "{task} can reach the machine's abstract unix sockets, {WITHOUT_LSM}, or give it its \
             own network namespace"
        ))
    }

    fn socket_files(&self) -> Result<Option<String>> {
        let seen = if self.tasks[0].namespaces.mount == self.survey.ours.mount {
            "every unix socket in the machine's folders".to_owned()
        } else {
            let paths = self.sockets_from_outside()?;
            let Some(first) = paths.first() else { return Ok(None) };
            let more = (paths.len() > 1).then(|| format!(" and {} more", paths.len() - 1));
            format!("the unix socket {}{}", Printable(first.display()), more.unwrap_or_default())
        };
        Ok(Some(format!(
            "{} can reach {seen}, {WITHOUT_LSM}, or keep them out of its mounts",
            self.tasks[0]
        )))
    }

    /// Those that are mounted singly, and those of the machine's servers that lie in a mounted folder.
    fn sockets_from_outside(&self) -> Result<BTreeSet<PathBuf>> {
        let ours = mounts::read()?;
        let bound = SockDiag::open()?.bound_unix_sockets();
        let served: BTreeSet<_> = bound
            .context("cannot list unix sockets: the kernel needs unix_diag")?
            .iter()
            .filter(|socket| socket.accepts && socket.name.starts_with(b"/"))
            .flat_map(|socket| fs::canonicalize(socket.label()))
            .collect();
        let inside = |path: &PathBuf| mounts::seen_through(&ours, path, &self.mounts);
        let allowed: Vec<_> = self.survey.allowed_sockets.iter().flat_map(inside).collect();
        let is_socket = |path: &PathBuf| {
            let found = self.root.find(path).and_then(|file| file.metadata().ok());
            found.is_some_and(|file| file.file_type().is_socket())
        };
        let points = self.mounts.iter().map(|mount| mount.point.clone());
        let candidates = served.iter().flat_map(inside).chain(points);
        Ok(candidates.filter(|path| !allowed.contains(path)).filter(is_socket).collect())
    }
}
