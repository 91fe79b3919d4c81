//! The commands that look at running sandboxes and change them.

use super::policy_args::PolicyArgs;
use crate::record::Verdict;
use crate::registry::{self, Claim};
use crate::supervisor::client;
use crate::supervisor::protocol::{Reply, Request, Status};
use crate::text::Printable;
use anyhow::{Context, Result, bail, ensure};
use nix::unistd::geteuid;
use std::io::{self, Write};
use std::path::PathBuf;

#[derive(Debug, clap::Args)]
pub struct SandboxName {
    /// A sandbox's id or the start of it, or its name in `egress ps`
    sandbox: String,
}

#[derive(Debug, clap::Subcommand)]
pub enum LiveCommand {
    /// List the running sandboxes
    Ps {
        /// One JSON object a line
        #[arg(long)]
        json: bool,
    },
    /// Print a sandbox's latest decisions
    Log {
        /// Go on printing until the sandbox ends
        #[arg(short, long)]
        follow: bool,
        #[command(flatten)]
        sandbox: SandboxName,
    },
    /// Add allow rules to a running sandbox
    Allow {
        #[command(flatten)]
        sandbox: SandboxName,
        /// As for --allow
        #[arg(value_name = "RULE", required_unless_present_any = ["allow", "allow_private", "listen"])]
        rules: Vec<String>,
        /// So that a denial's flag can be pasted as it is
        #[arg(long, value_name = "RULE")]
        allow: Vec<String>,
        /// Allow a name, and let it resolve to private or loopback addresses
        #[arg(long, value_name = "RULE")]
        allow_private: Vec<String>,
        /// Let peers outside connect in
        #[arg(long, value_name = "[FROM:]PORTS")]
        listen: Vec<String>,
    },
    /// Take allow rules away, and cut the connections that relied on them
    Revoke {
        #[command(flatten)]
        sandbox: SandboxName,
        #[arg(required = true, value_name = "RULE")]
        rules: Vec<String>,
    },
    /// Replace a sandbox's policy in one step; with no flags, read its first flags and files again
    Reload {
        #[command(flatten)]
        sandbox: SandboxName,
        #[command(flatten)]
        policy: Box<PolicyArgs>,
    },
}

impl LiveCommand {
    pub fn run(self) -> Result<()> {
        require_outside()?;
        match self {
            Self::Ps { json } => list(json),
            Self::Log { follow, sandbox } => log(&sandbox.id()?, follow),
            Self::Allow { sandbox, rules, allow, allow_private, listen } => {
                let allow = [rules, allow].concat();
                let added = PolicyArgs { allow, allow_private, listen, ..PolicyArgs::default() }
                    .load(None)?;
                warn(&added.warnings);
                change(&sandbox.id()?, &Request::Allow(Box::new(added.policy.to_text())))
            }
            Self::Revoke { sandbox, rules } => {
                change(&sandbox.id()?, &Request::Revoke(rules.join(",")))
            }
            Self::Reload { sandbox, policy } => reload(&sandbox.id()?, *policy),
        }
    }
}

/// The sockets are out of reach there in any case. This only gives the reason.
pub fn require_outside() -> Result<()> {
    let is_inside = std::env::var_os(crate::launcher::SANDBOX_VARIABLE).is_some();
    ensure!(!is_inside, "sandboxes are controlled from outside them; in here, try `egress why`");
    Ok(())
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| eprintln!("egress: warning: {warning}"));
}

impl SandboxName {
    fn id(&self) -> Result<String> {
        find_sandbox(&self.sandbox)
    }
}

pub fn find_sandbox(wanted: &str) -> Result<String> {
    let ids = registry::ids();
    if ids.iter().any(|id| id == wanted) {
        return Ok(wanted.to_owned());
    }
    let label = |id: &String| match registry::claim(id) {
        Some(Claim::Attached { spec, .. }) => Some(spec.label),
        _ => client::status(id).ok().map(|status| status.label),
    };
    let mut found = client::reachable();
    found.retain(|id| {
        (!wanted.is_empty() && id.starts_with(wanted))
            || label(id).is_some_and(|label| label == wanted)
    });
    match &found[..] {
        [id] => Ok(id.clone()),
        [] => bail!("no sandbox of yours is called `{}`: see `egress ps`", Printable(wanted)),
        several => {
            bail!("`{}` could be {}: give the id", Printable(wanted), several.join(" or "))
        }
    }
}

fn list(json: bool) -> Result<()> {
    let ids = client::reachable();
    let mut rows: Vec<_> = ids.iter().zip(client::statuses(&ids)).collect();
    rows.sort_by_key(|(_, status)| status.as_ref().ok().map(|status| status.started));
    let mut out = io::stdout().lock();
    let row = |[id, user, mode, allowed, denied, name]: [&str; 6]| {
        format!("{id:8}  {user:10}  {mode:12}  {allowed:>8}  {denied:>8}  {name}")
    };
    if !json {
        writeln!(out, "{}", row(["ID", "USER", "MODE", "ALLOWED", "DENIED", "NAME"]))?;
    }
    for (id, status) in rows {
        match status {
            Ok(status) if json => out.write_all(&crate::record::line(&status)?)?,
            Err(error) if json => out.write_all(&crate::record::line(
                &serde_json::json!({"id": id, "error": format!("{error:#}")}),
            )?)?,
            Ok(status) => {
                let count = |denied: bool| {
                    let counted = status
                        .decisions
                        .iter()
                        .filter(|(verdict, ..)| (*verdict == Verdict::Deny) == denied);
                    counted.map(|(.., count)| count).sum::<u64>().to_string()
                };
                let user = nix::unistd::User::from_uid(status.owner.into()).ok().flatten();
                let user = user.map_or_else(|| status.owner.to_string(), |user| user.name);
                writeln!(
                    out,
                    "{}",
                    row([
                        id,
                        &user,
                        mode(&status),
                        &count(false),
                        &count(true),
                        &Printable(&status.label).to_string()
                    ])
                )?;
                status
                    .gaps
                    .iter()
                    .try_for_each(|gap| writeln!(out, "{:10}not shut: {}", "", Printable(gap)))?;
            }
            Err(_) => writeln!(out, "{}", row([id, "-", "unsupervised", "-", "-", "-"]))?,
        }
    }
    Ok(())
}

fn mode(status: &Status) -> &'static str {
    match (status.gaps.is_empty(), status.audit, status.attached) {
        (false, ..) => "partial",
        (_, true, _) => "audit",
        (_, _, true) => "attached",
        _ => "run",
    }
}

fn log(id: &str, follow: bool) -> Result<()> {
    let (_, mut lines) = client::request(id, &Request::Log { follow })?;
    lines.set_timeout(None)?;
    while let Some(line) = lines.receive_line()? {
        io::stdout().write_all(&line)?;
    }
    Ok(())
}

fn change(id: &str, request: &Request) -> Result<()> {
    if let (Reply::Changed { cut: cut @ 1.. }, _) = client::request(id, request)? {
        eprintln!("egress: open connections cut: {cut}");
    }
    Ok(())
}

fn reload(id: &str, mut flags: PolicyArgs) -> Result<()> {
    let mut home = std::env::var_os("HOME").map(PathBuf::from);
    if flags == PolicyArgs::default() {
        let status = client::status(id)?;
        // Otherwise root would read whichever files that user named.
        ensure!(
            status.owner == geteuid().as_raw(),
            "sandbox {id} is another user's: give the policy's flags"
        );
        let origin = status.origin.context("this sandbox has no flags to read again: give them")?;
        let directory = &origin.directory;
        std::env::set_current_dir(directory)
            .with_context(|| format!("cannot enter {}", Printable(directory.display())))?;
        (flags, home) = (origin.flags, origin.home);
    }
    let loaded = flags.load(home.as_deref()).context("the old policy stays")?;
    warn(&loaded.warnings);
    change(id, &Request::Reload(Box::new(loaded.policy.to_text())))
}
