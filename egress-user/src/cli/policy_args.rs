//! The flags that make up a policy, shared by every command that takes one.

use crate::policy::paths::PathList;
use crate::policy::rule::Effect;
use crate::policy::{Policy, PolicyBuilder};
use anyhow::Context;
use std::path::{Path, PathBuf};

const RULES: &str = "\
Let traffic out. Repeat the flag, or put commas between rules. A rule is a host:

example.com: that name only

*.example.com: names with exactly one more label

**.example.com: names with one or more

.example.com: the same, and example.com itself

192.0.2.7, 10.1.0.0/16, [fd00::1], localhost: those addresses, even internal ones

@public: every public host. @self: what listens inside the sandbox. @github: see `egress presets`

Ports may follow the host: :22, :8000-8100, :*, :123/udp, or :443/raw for no check of the name. \
With none, a rule opens TCP 80 and 443, and a deny rule shuts every port.";

#[derive(Clone, Debug, Default, PartialEq, clap::Args, serde::Serialize, serde::Deserialize)]
#[command(next_help_heading = "Policy")]
pub struct PolicyArgs {
    /// Let traffic out: example.com, *.example.com, 10.1.0.0/16:5432, @github, @public, @self
    #[arg(long, value_name = "RULE", long_help = RULES)]
    pub allow: Vec<String>,
    /// Refuse this, whatever allows it
    #[arg(long, value_name = "RULE")]
    pub deny: Vec<String>,
    /// Allow a name, and let it resolve to private or loopback addresses
    #[arg(long, value_name = "RULE")]
    pub allow_private: Vec<String>,
    /// Let peers outside connect in: 3000, localhost:*, 10.0.0.0/8:8080
    #[arg(long, value_name = "[FROM:]PORTS")]
    pub listen: Vec<String>,
    /// Let the command reach a unix socket that is served from outside
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    pub allow_unix: Vec<PathBuf>,
    /// Read allow rules from a file: one a line, with # comments
    #[arg(long, value_name = "FILE")]
    pub allow_file: Vec<PathBuf>,
    /// Let the command write only here, in a private temporary folder and to the usual devices
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    pub write: Vec<PathBuf>,
    /// Keep the command from reading this; @secrets stands for .env files, keys and logins
    #[arg(long, value_name = "PATH", value_delimiter = ',')]
    pub hide: Vec<PathBuf>,
    /// Read a TOML policy file; flags add to it
    #[arg(long, value_name = "FILE")]
    pub policy: Vec<PathBuf>,
    /// Let unlisted public hosts through, as would-deny
    #[arg(long)]
    pub audit: bool,
}

#[derive(Debug)]
pub struct LoadedPolicy {
    pub policy: PolicyBuilder,
    /// The policy and list files that were read, as absolute paths.
    pub files: Vec<PathBuf>,
    pub warnings: Vec<String>,
}

impl PolicyArgs {
    /// `home` is what `~` means: the home of the user that the command runs as.
    pub fn load(&self, home: Option<&Path>) -> anyhow::Result<LoadedPolicy> {
        let mut builder = Policy::builder().home(home);
        for file in &self.policy {
            builder = builder.policy_file(file)?;
        }
        for file in &self.allow_file {
            builder = builder.allow_file(file)?;
        }
        for (flag, effect, lists) in [
            ("--allow", Effect::Allow, &self.allow),
            ("--deny", Effect::Deny, &self.deny),
            ("--allow-private", Effect::AllowPrivate, &self.allow_private),
            ("--listen", Effect::Listen, &self.listen),
        ] {
            for rules in lists {
                builder.add_rules(effect, rules).context(flag)?;
            }
        }
        for (flag, list, paths) in [
            ("--allow-unix", PathList::AllowUnix, &self.allow_unix),
            ("--write", PathList::Write, &self.write),
            ("--hide", PathList::Hide, &self.hide),
        ] {
            for path in paths {
                builder.add_path(list, path).context(flag)?;
            }
        }
        if self.audit {
            builder = builder.audit();
        }
        let files = self.policy.iter().chain(&self.allow_file).map(std::path::absolute);
        Ok(LoadedPolicy {
            files: files.collect::<Result<_, _>>().context("cannot find the working directory")?,
            warnings: builder.warnings().iter().map(ToString::to_string).collect(),
            policy: builder,
        })
    }
}
