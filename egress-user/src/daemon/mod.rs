//! The system service. It gives ordinary users keepers, and finds new ones for attached sandboxes
//! that have lost theirs. It holds nothing that a sandbox needs, so it can stop at any time.

mod metrics;

use crate::host::wait_readable;
use crate::kernel::{Programs, Purpose};
use crate::registry::{self, DAEMON_SOCKET};
use crate::supervisor::{self, keeper};
use crate::sys::process;
use anyhow::{Context, Result, ensure};
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use std::convert::Infallible;
use std::fs::{self, Permissions};
use std::net::{SocketAddr, TcpListener};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

const SWEEP_INTERVAL: Duration = Duration::from_secs(1);
/// The verifier would otherwise take the processors from the sandbox that is just starting.
const LOAD_DELAY: Duration = Duration::from_millis(30);
/// A client sends its request as soon as it has connected.
const CLIENT_PATIENCE: Duration = Duration::from_secs(30);

pub fn run(metrics: Option<SocketAddr>) -> Result<Infallible> {
    ensure!(nix::unistd::geteuid().is_root(), "the daemon must run as root");
    let only_one = registry::lock_file("daemon.lock")?;
    only_one.try_lock().ok().context("another egress daemon is running")?;
    // If the kernel will not do, say so now and not to each user.
    drop(Programs::load(Purpose::Command, None)?);
    process::trim_heap();
    process::ignore_signal(Signal::SIGCHLD, true)?;
    if let Some(address) = metrics {
        ensure!(
            address.ip().is_loopback(),
            "--metrics {address}: metrics are served on loopback only"
        );
        metrics::spawn(
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))?,
        )?;
    }
    let _ = fs::remove_file(DAEMON_SOCKET);
    let listener = UnixListener::bind(DAEMON_SOCKET)
        .with_context(|| format!("cannot listen on {DAEMON_SOCKET}"))?;
    fs::set_permissions(DAEMON_SOCKET, Permissions::from_mode(0o666))?;

    let (mut spare, mut next_sweep) = (None::<UnixStream>, Instant::now());
    loop {
        if spare.is_none() {
            spare = start_spare(&listener).inspect_err(complain).ok();
        }
        let [taken] = wait_readable([spare.as_ref().map(AsFd::as_fd)], Some(SWEEP_INTERVAL))?;
        spare.take_if(|_| taken);
        if Instant::now() >= next_sweep {
            next_sweep = Instant::now() + SWEEP_INTERVAL;
            let _ = resume_abandoned().inspect_err(complain);
        }
    }
}

fn complain(error: &anyhow::Error) {
    eprintln!("egress: {error:#}");
}

/// Starts a keeper that loads its programs and then waits for a client, who so waits for nothing.
/// The socket that comes back closes when it has one.
fn start_spare(listener: &UnixListener) -> Result<UnixStream> {
    let (near, daemon) = UnixStream::pair()?;
    let waiting = || -> Result<Option<(UnixStream, Option<Programs>)>> {
        process::close_all_but([listener.as_raw_fd(), daemon.as_raw_fd()])?;
        let wait = |time| wait_readable([Some(listener.as_fd()), Some(daemon.as_fd())], time);
        let is_quiet = wait(Some(LOAD_DELAY))? == [false; 2];
        // If this fails, the keeper tries again and tells its client why.
        let programs = is_quiet.then(|| Programs::load(Purpose::Command, None).ok()).flatten();
        let [_, daemon_has_gone] = wait(None)?;
        if daemon_has_gone {
            return Ok(None);
        }
        let (client, _) = listener.accept()?;
        client.set_read_timeout(Some(CLIENT_PATIENCE))?;
        process::close(listener.as_fd());
        process::close(daemon.as_fd());
        Ok(Some((client, programs)))
    };
    process::spawn(CloneFlags::empty(), None, || match waiting().inspect_err(complain) {
        Ok(Some((client, programs))) => keeper::serve(client.into(), programs),
        _ => 1,
    })?;
    Ok(near)
}

fn resume_abandoned() -> Result<()> {
    for (entry, claim) in registry::sweep()? {
        process::spawn(CloneFlags::empty(), None, move || {
            let (id, lock) = (entry.id.clone(), entry.as_fd().as_raw_fd());
            let resumed = process::close_all_but([lock])
                .map_err(Into::into)
                .and_then(|()| supervisor::resume(entry, &claim));
            u8::from(
                resumed
                    .with_context(|| format!("cannot resume sandbox {id}"))
                    .inspect_err(complain)
                    .is_err(),
            )
        })?;
    }
    Ok(())
}
