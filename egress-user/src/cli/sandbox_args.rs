//! The flags of every command that starts a sandbox.

use super::policy_args::{LoadedPolicy, PolicyArgs};
use crate::host::unix_server::UnixServer;
use crate::policy::PolicyText;
use crate::supervisor::log_file;
use crate::supervisor::protocol::{Origin, Spec, Target};
use crate::text::Printable;
use anyhow::{Context, Result, ensure};
use clap::value_parser;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

const ASK_TIMEOUT: u32 = 60;
const GRACE: u32 = 3600;

#[derive(Clone, Debug, clap::Args)]
pub struct SandboxArgs {
    /// Append every decision to this file, one JSON object a line
    #[arg(long, value_name = "FILE")]
    pub log: Option<PathBuf>,
    /// Hold the lookup of an unlisted name while a person decides
    #[arg(long, conflicts_with = "audit")]
    pub ask: bool,
    /// How long to wait for that person before denying
    #[arg(long, value_name = "SECONDS", default_value_t = ASK_TIMEOUT, value_parser = value_parser!(u32).range(1..=3600))]
    pub ask_timeout: u32,
    /// How long an address stays allowed after its DNS answer has expired
    #[arg(long, value_name = "SECONDS", default_value_t = GRACE, value_parser = value_parser!(u32).range(1..))]
    pub grace: u32,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

/// The flags with their files read and opened.
pub struct Prepared {
    /// Its resolver settings, terminal, pinned files and feed are still to be filled in.
    pub spec: Spec,
    pub policy: PolicyText,
    pub log: Option<File>,
    pub policy_files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl Default for SandboxArgs {
    fn default() -> Self {
        Self {
            log: None,
            ask: false,
            ask_timeout: ASK_TIMEOUT,
            grace: GRACE,
            policy: PolicyArgs::default(),
        }
    }
}

impl SandboxArgs {
    pub fn of_policy_file(file: &Path, log: Option<PathBuf>) -> Self {
        let policy = PolicyArgs { policy: vec![file.to_owned()], ..PolicyArgs::default() };
        Self { log, ask: false, ask_timeout: ASK_TIMEOUT, grace: GRACE, policy }
    }

    pub fn prepare(
        &self,
        target: Target,
        label: String,
        owner: u32,
        home: Option<&Path>,
    ) -> Result<Prepared> {
        ensure!(
            self.log.as_deref() != Some(Path::new("-")),
            "--log -: name a file, or /dev/stderr"
        );
        let LoadedPolicy { policy, files, warnings } = self.policy.load(home)?;
        let policy = policy.to_text();
        let directory = std::env::current_dir().context("cannot find the working directory")?;
        let spec = Spec {
            target,
            label,
            owner,
            resolv_conf: String::new(),
            hosts: String::new(),
            unix_servers: policy
                .allow_unix
                .iter()
                .map(|path| unix_server(path))
                .collect::<Result<_>>()?,
            terminal: None,
            pinned: Vec::new(),
            log: self.log.as_ref().map(|log| directory.join(log)),
            feed: None,
            ask_timeout: self.ask.then_some(self.ask_timeout),
            grace: self.grace,
            origin: Some(Origin {
                directory,
                home: home.map(Into::into),
                flags: self.policy.clone(),
            }),
        };
        let log = spec.log.as_deref().map(log_file::open).transpose()?;
        Ok(Prepared { spec, policy, log, policy_files: files, warnings })
    }
}

fn unix_server(path: &Path) -> Result<UnixServer> {
    let found = fs::canonicalize(path).map_err(Into::into).and_then(|path| {
        ensure!(!path.starts_with(crate::registry::ROOT), "a sandbox must not control sandboxes");
        UnixServer::at(&path)
    });
    found.with_context(|| format!("--allow-unix {}", Printable(path.display())))
}
