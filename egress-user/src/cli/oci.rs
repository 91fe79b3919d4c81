//! `egress oci-runtime`.

use crate::oci;
use std::convert::Infallible;
use std::ffi::OsString;
use std::path::Path;

/// Podman takes only a path as its runtime, so a link of this name stands for the subcommand.
const LINK_NAME: &str = "egress-oci-runtime";

const OWN_FLAGS: &str = "\
These may stand among the runtime's own flags, before its command:
  --policy FILE        The policy of every container. Only root may be able to change it
  --runtime PATH       The runtime to wrap [default: runc, or else crun]
  --decision-log FILE  Append every decision to this file, one JSON object a line

With no --policy, a container's annotation egress.policy names a file in /etc/egress.";

#[derive(Debug, clap::Args)]
#[command(after_help = OWN_FLAGS)]
pub struct OciArgs {
    /// What the engine would pass to runc
    #[arg(required = true, trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl OciArgs {
    pub fn run(self) -> anyhow::Result<Infallible> {
        oci::run(self.arguments)
    }
}

/// Puts the subcommand in, if this program was called through its link.
pub fn name_subcommand(mut arguments: Vec<OsString>) -> Vec<OsString> {
    if arguments.first().is_some_and(|program| Path::new(program).ends_with(LINK_NAME)) {
        arguments.insert(1, "oci-runtime".into());
    }
    arguments
}
