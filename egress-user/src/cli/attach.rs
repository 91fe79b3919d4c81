//! `egress attach` and `egress detach`.

use super::live::{self, require_outside, warn};
use super::sandbox_args::SandboxArgs;
use crate::attach::{self, Outcome, locate};
use crate::registry;
use crate::supervisor::protocol::{Request, Target, Vetting};
use crate::supervisor::{self, client};
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use clap::ArgGroup;
use nix::unistd::geteuid;
use std::io::{self, Write};
use std::path::PathBuf;

const TARGET_FLAGS: [&str; 3] = ["container", "cgroup", "unit"];

#[derive(Debug, clap::Args)]
struct TargetArgs {
    /// A running Docker or Podman container, by name or id
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// A cgroup of the version 2 hierarchy, with all that is below it
    #[arg(long, value_name = "PATH")]
    cgroup: Option<PathBuf>,
    /// A running systemd unit
    #[arg(long, value_name = "NAME")]
    unit: Option<String>,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("target").args(TARGET_FLAGS).required(true))]
pub struct AttachArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Go ahead even if the target holds a way round that cannot be shut
    #[arg(long)]
    partial: bool,
    #[command(flatten)]
    sandbox: SandboxArgs,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("target").args(TARGET_FLAGS).arg("sandbox").required(true))]
pub struct DetachArgs {
    /// A sandbox's id or the start of it, or its name in `egress ps`
    sandbox: Option<String>,
    #[command(flatten)]
    target: TargetArgs,
}

impl TargetArgs {
    /// Gives the cgroup, and what to call it.
    fn locate(&self) -> Result<(PathBuf, String)> {
        match (&self.container, &self.unit, &self.cgroup) {
            (Some(name), ..) => Ok((locate::container(name)?, name.clone())),
            (_, Some(name), _) => Ok((locate::unit(name)?, name.clone())),
            (.., path) => {
                let cgroup = locate::cgroup(path.as_ref().context("no target was given")?)?;
                let label = cgroup.file_name().unwrap_or_default().to_string_lossy().into_owned();
                Ok((cgroup, label))
            }
        }
    }
}

impl AttachArgs {
    pub fn run(self) -> Result<()> {
        require_outside()?;
        ensure!(geteuid().is_root(), "only root can attach: use sudo");
        let (cgroup, label) = self.target.locate()?;
        let vetting = if self.partial { Vetting::Partial } else { Vetting::Full };
        let target = Target::Running { cgroup, vetting, gaps: Vec::new() };
        let home = std::env::home_dir();
        let prepared = self.sandbox.prepare(target, label.clone(), 0, home.as_deref())?;
        warn(&prepared.warnings);
        match attach::start(prepared)? {
            Outcome::Attached { id, gaps } => {
                warn(&gaps.iter().map(|gap| format!("not shut: {gap}")).collect::<Vec<_>>());
                Ok(writeln!(io::stdout(), "{id}")?)
            }
            Outcome::Refused { gaps } => bail!(
                "{} could get round the firewall, so nothing was attached:\n  - {}\n\
                 --partial goes ahead all the same",
                Printable(label),
                gaps.join("\n  - ")
            ),
        }
    }
}

impl DetachArgs {
    pub fn run(self) -> Result<()> {
        require_outside()?;
        ensure!(geteuid().is_root(), "only root can detach: use sudo");
        let id = match &self.sandbox {
            Some(name) => live::find_sandbox(name)?,
            None => attached_to(&self.target)?,
        };
        let abandoned = registry::sweep()?.into_iter().find(|(entry, _)| entry.id == id);
        if let Some((entry, claim)) = abandoned {
            return supervisor::detach_abandoned(entry, &claim);
        }
        let (_, mut worker) = client::request(&id, &Request::Detach)?;
        worker.receive_line()?;
        ensure!(!registry::ids().contains(&id), "sandbox {id} is still attached");
        Ok(())
    }
}

fn attached_to(target: &TargetArgs) -> Result<String> {
    let (cgroup, label) = target.locate()?;
    let is_there = |id: &String| {
        let attached = registry::claim(id).and_then(|claim| claim.attached_cgroup());
        attached.is_some_and(|attached| attached.path() == cgroup)
    };
    let found = registry::ids().into_iter().find(is_there);
    found.with_context(|| format!("nothing is attached to {}", Printable(label)))
}
