//! Puts a sandbox on something that already runs: `locate` finds its cgroup, and the keeper asks
//! `gaps` whether the programs can hold it.

pub mod gaps;
pub mod inspect;
pub mod locate;
pub mod root;
mod task;

use crate::cli::sandbox_args::Prepared;
use crate::host::channel::Channel;
use crate::registry::DAEMON_SOCKET;
use crate::supervisor::protocol::FromKeeper;
use crate::supervisor::{client, keeper};
use anyhow::{Result, bail, ensure};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

pub enum Outcome {
    /// Enforcement is on, with these ways round left open.
    Attached { id: String, gaps: Vec<String> },
    /// Nothing has changed.
    Refused { gaps: Vec<String> },
}

/// The keeper lives on after the caller, which must be root.
pub fn start(Prepared { spec, policy, log, .. }: Prepared) -> Result<Outcome> {
    ensure!(
        policy.write.is_empty() && policy.hide.is_empty(),
        "--write and --hide work only with egress-run: give a container read-only mounts instead"
    );
    // A keeper from the daemon is in the daemon's cgroup, where the end of a login or of an
    // engine's service does not reach it.
    let mut link = match UnixStream::connect(DAEMON_SOCKET) {
        Ok(daemon) => Channel::from(daemon),
        Err(_) => keeper::spawn()?.0,
    };
    match client::start(&mut link, spec, policy, log.as_ref().map(AsFd::as_fd).as_slice())? {
        FromKeeper::Attached { id, gaps } => Ok(Outcome::Attached { id, gaps }),
        FromKeeper::Refused { gaps } => Ok(Outcome::Refused { gaps }),
        other => bail!("unexpected reply {other:?}"),
    }
}
