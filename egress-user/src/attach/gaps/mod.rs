//! Looks for ways round the kernel programs that a target holds, and that nothing can take from a
//! running process. Each comes back as a sentence that ends in its fix.

mod files;
mod privileges;
mod sockets;

pub use privileges::dangerous_capabilities;

use super::task::{Namespaces, Task};
use crate::host::cgroup::Cgroup;
use crate::kernel::Programs;
use crate::supervisor::protocol::Vetting;
use anyhow::{Context, Result};
use nix::unistd::getpid;
use std::collections::HashSet;
use std::path::{Path, PathBuf};

const LENT_PAGES: &str = "with `sendfile` it could change a TLS hello after the name was read, \
    and this kernel does not let that be seen (`lockdown=confidentiality`, or `bpf_jit_harden=2` \
    with `kptr_restrict=2`): use `egress oci-runtime`";

pub struct Survey<'a> {
    cgroup: &'a Cgroup,
    tasks: &'a [Task],
    vetting: Vetting,
    ours: Namespaces,
    allowed_sockets: Vec<PathBuf>,
}

impl<'a> Survey<'a> {
    pub fn new(
        cgroup: &'a Cgroup,
        tasks: &'a [Task],
        vetting: Vetting,
        allow_unix: &[PathBuf],
    ) -> Result<Self> {
        let ours = Task::read(getpid())?.context("cannot read /proc")?.namespaces;
        let allowed_sockets = allow_unix.iter().flat_map(std::fs::canonicalize).collect();
        Ok(Self { cgroup, tasks, vetting, ours, allowed_sockets })
    }

    pub fn gaps(&self, programs: &Programs) -> Result<Vec<String>> {
        let mut gaps = Vec::from_iter(privileges::capabilities(self));
        gaps.extend(privileges::tracing(self));
        gaps.extend(self.second_network());
        gaps.extend(sockets::held(self)?);
        // Without the security module nothing judges unix sockets, so each one in sight is a gap.
        gaps.extend(files::in_sight(self, programs.has_lsm)?);
        if !programs.has_lsm {
            gaps.extend(sockets::unfiltered(self));
        }
        // The runtime's seccomp filter shuts these calls.
        if !programs.sees_lent_pages && self.vetting != Vetting::BeforeStart {
            gaps.push(LENT_PAGES.to_owned());
        }
        let mut seen = HashSet::new();
        gaps.retain(|gap| seen.insert(gap.clone()));
        Ok(gaps)
    }

    fn second_network(&self) -> Option<String> {
        let first = self.tasks.first()?;
        let other =
            self.tasks.iter().find(|task| task.namespaces.network != first.namespaces.network)?;
        Some(format!(
            "{first} and {other} are in different network namespaces, and only the first is \
             served: attach to each one's own cgroup"
        ))
    }

    fn allows_socket(&self, path: &Path) -> bool {
        path.canonicalize().is_ok_and(|path| self.allowed_sockets.contains(&path))
    }
}
