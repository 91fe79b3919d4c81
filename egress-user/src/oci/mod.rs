//! Stands between a container engine and runc or crun.
//!
//! An engine calls `create`, which leaves the container's first process waiting just before its
//! program, then finishes the network, then calls `start`. So `create` takes away what would lead
//! round the kernel programs, and `start` attaches them. Each call then becomes the real runtime,
//! which keeps the process id, streams and descriptors that the engine is watching.

mod call;
mod config;
mod policy_file;

use crate::attach::{self, Outcome};
use crate::cli::sandbox_args::{Prepared, SandboxArgs};
use crate::host::cgroup::Cgroup;
use crate::launcher::restrict_container;
use crate::supervisor::protocol::{Target, Vetting};
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use call::Call;
use config::Document;
use nix::unistd::{Pid, geteuid};
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

/// The commands that start nothing. Any other that is not handled here is refused.
const HARMLESS: [&str; 12] = [
    "checkpoint",
    "delete",
    "events",
    "features",
    "kill",
    "list",
    "pause",
    "ps",
    "resume",
    "spec",
    "state",
    "update",
];
/// As many digits of an id as the engines show.
const SHORT_ID: usize = 12;

/// The runtime's answer to `state`.
#[derive(serde::Deserialize)]
struct State {
    id: String,
    status: String,
    #[serde(default)]
    pid: i32,
    bundle: PathBuf,
}

pub fn run(arguments: Vec<OsString>) -> Result<Infallible> {
    let call = Call::parse(arguments)?;
    let prepared = match call.command() {
        Some("create") => create(&call),
        Some("start") => start(&call),
        Some("exec") => exec(&call),
        Some(other) if !HARMLESS.contains(&other) => Err(anyhow::anyhow!(
            "`{}` is not supported: only `create` and `start` let enforcement begin first",
            Printable(other)
        )),
        _ => Ok(()),
    };
    prepared.and_then(|()| call.hand_over()).inspect_err(|error| call.tell_engine(error))
}

fn create(call: &Call) -> Result<()> {
    ensure!(geteuid().is_root(), "the runtime needs root, which a rootless engine does not have");
    let bundle = call.value_of(["--bundle", "-b"]).unwrap_or(Path::new("."));
    ensure!(call.value_of(["--config", "-f"]).is_none(), "only config.json can be used");
    let mut config = Document::of_bundle(bundle)?;
    let policy = policy_file::choose(call.policy.as_deref(), &config)?;
    // The engine shows an error from here more faithfully than one from `start`.
    SandboxArgs::of_policy_file(&policy, None).policy.load(None)?;
    config.confine_container(&policy)?;
    config.save()?;
    restrict_container()
}

fn start(call: &Call) -> Result<()> {
    let State { id, status, pid, bundle } = state(call)?;
    ensure!(status == "created", "the container is {}, so it cannot start", Printable(status));
    let cgroup = Cgroup::of_process(Pid::from_raw(pid))?;
    ensure!(
        cgroup.processes()? == [Pid::from_raw(pid)],
        "the container has no cgroup of its own in the version 2 hierarchy"
    );
    let config = Document::of_bundle(&bundle)?;
    let policy = policy_file::choose(call.policy.as_deref(), &config)?;
    let label = config.name_in_a_pod().unwrap_or_else(|| id.chars().take(SHORT_ID).collect());
    match attach::start(prepare(call, &policy, &cgroup, label)?)? {
        Outcome::Attached { .. } => Ok(()),
        Outcome::Refused { gaps } => {
            bail!("the container could get round the firewall: {}", gaps.join("; "))
        }
    }
}

fn prepare(call: &Call, policy: &Path, cgroup: &Cgroup, label: String) -> Result<Prepared> {
    let (cgroup, vetting) = (cgroup.path().to_owned(), Vetting::BeforeStart);
    let target = Target::Running { cgroup, vetting, gaps: Vec::new() };
    let flags = SandboxArgs::of_policy_file(policy, call.decision_log.clone());
    let mut prepared = flags.prepare(target, label, 0, None)?;
    // A reload goes back there, and the engine's working directory may not last.
    prepared.spec.origin.iter_mut().for_each(|origin| origin.directory = "/".into());
    Ok(prepared)
}

fn exec(call: &Call) -> Result<()> {
    ensure!(state(call)?.status != "created", "the container has not been started");
    let file = call.value_of(["--process", "-p"]).context("`exec` needs --process")?;
    let mut process = Document::read(file)?;
    process.confine_process()?;
    process.save()?;
    restrict_container()
}

fn state(call: &Call) -> Result<State> {
    serde_json::from_slice(&call.ask_state()?).context("cannot read the runtime's `state`")
}
