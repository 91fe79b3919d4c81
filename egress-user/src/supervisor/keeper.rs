//! Where a keeper starts: it reads what it is asked for, and by whom.

use super::protocol::{FromKeeper, Target, ToKeeper};
use super::worker_process::Outputs;
use super::{attached, command};
use crate::host::channel::Channel;
use crate::host::process::go_to_background;
use crate::kernel::Programs;
use crate::sys::process::{self, Child};
use anyhow::{Context, Result, bail, ensure};
use nix::sched::CloneFlags;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::Signal;
use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use std::os::fd::{AsFd, AsRawFd};

/// What a keeper reads counts against the daemon's memory and not the user's.
const MAX_USER_REQUEST_BYTES: u64 = 8 << 20;

/// Starts a keeper as a child of this process, which must be root.
pub fn spawn() -> Result<(Channel, Child)> {
    let (near, far) = Channel::pair()?;
    let child = process::spawn(CloneFlags::empty(), None, || {
        match process::close_all_but([far.as_fd().as_raw_fd()]) {
            Ok(()) => serve(far, None),
            Err(_) => 1,
        }
    });
    Ok((near, child.context("cannot start a process")?))
}

/// Runs one sandbox for whoever is at the other end of `link`, until it ends.
pub fn serve(mut link: Channel, loaded: Option<Programs>) -> u8 {
    match start(&mut link, loaded) {
        Ok(()) => 0,
        Err(error) => {
            let _ = link.send(&FromKeeper::Failed(format!("{error:#}")));
            1
        }
    }
}

/// Gives this process what a keeper needs, whatever its parent had.
pub(super) fn settle_in() -> Result<()> {
    go_to_background()?;
    nix::sys::prctl::set_name(c"egress-keeper")?;
    process::ignore_signal(Signal::SIGCHLD, false)?;
    process::ignore_signal(Signal::SIGPIPE, true)?;
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    Ok(setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?)
}

fn start(link: &mut Channel, loaded: Option<Programs>) -> Result<()> {
    settle_in()?;
    let client: UnixCredentials = getsockopt(link, sockopt::PeerCredentials)?;
    if client.uid() != 0 {
        link.limit_messages(MAX_USER_REQUEST_BYTES);
    }
    // The daemon's clients are counted before they can make it wait or allocate.
    let seat = command::Seat::take(client)?;
    let started = (|| {
        let Some(ToKeeper::Start(mut spec, policy)) = link.receive()? else {
            bail!("no sandbox was asked for")
        };
        if client.uid() != 0 {
            ensure!(
                matches!(spec.target, Target::Command),
                "only root can attach to something that is running"
            );
            spec.owner = client.uid();
        }
        let mut descriptor = |wanted: bool| wanted.then(|| link.take_descriptor()).transpose();
        let outputs = Outputs {
            log: descriptor(spec.log.is_some())?,
            feed: descriptor(spec.feed.is_some())?,
        };
        Ok((spec, policy, outputs))
    })();
    match started {
        Ok((spec, policy, outputs)) if matches!(spec.target, Target::Command) => {
            command::keep(link, seat, *spec, *policy, outputs, loaded)
        }
        Ok((spec, policy, outputs)) => {
            drop(loaded);
            attached::keep(link, seat.entry, *spec, *policy, outputs)
        }
        Err(error) => seat.entry.remove().and(Err(error)),
    }
}
