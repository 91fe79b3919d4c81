//! `egress doctor`: starts a real sandbox in a network namespace that leads nowhere, and has a
//! probe inside it try each layer.

mod probe;

pub use probe::run as probe;

use crate::cli::run::CommandArgs;
use crate::cli::sandbox_args::SandboxArgs;
use crate::host::cgroup::Cgroup;
use crate::kernel::{Programs, Purpose, lsm};
use crate::launcher::{self, Launch, Reporter};
use crate::registry::DAEMON_SOCKET;
use crate::supervisor::client;
use crate::supervisor::protocol::Request;
use crate::sys;
use anyhow::{Context, Result, ensure};
use egress_common::Reason;
use nix::sched::{CloneFlags, unshare};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{geteuid, getpid};
use probe::{CLOSED_PORT, INBOUND_PORT, LISTED, OPEN_PORT, OUTSIDE_SOCKET};
use std::cell::RefCell;
use std::fmt::Display;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

const KNOCKS: usize = 2000;
const KNOCK_INTERVAL: Duration = Duration::from_millis(50);

/// Prints one finding, and says whether it was good.
fn check(what: &str, outcome: Result<()>) -> bool {
    match &outcome {
        Ok(()) => println!("ok    {what}"),
        Err(error) => println!("FAIL  {what}: {error:#}"),
    }
    outcome.is_ok()
}

/// Something that costs a convenience, and leaves nothing open.
fn note(what: impl Display) {
    println!("note  {what}");
}

pub fn run() -> Result<ExitCode> {
    crate::cli::require_outside()?;
    if !geteuid().is_root() {
        check(
            "root",
            Err(launcher::try_sudo().context("the trial needs root, even with a daemon")),
        );
        return Ok(ExitCode::FAILURE);
    }
    let kernel = nix::sys::utsname::uname()?;
    let is_sound = check("a cgroup2 hierarchy", Cgroup::of_process(getpid()).map(drop))
        && check(&format!("Linux {} accepts the programs", kernel.release().display()), load())
        && trial().unwrap_or_else(|error| check("a sandbox starts", Err(error)));
    if UnixStream::connect(DAEMON_SOCKET).is_err() {
        note(
            "no daemon is running, so egress-run will call sudo. To do without, have root start `egress daemon`",
        );
    }
    println!(
        "{}",
        if is_sound {
            "This machine enforces."
        } else {
            "This machine does not fully enforce: see FAIL above."
        }
    );
    Ok(if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn load() -> Result<()> {
    if !Programs::load(Purpose::Command, None)?.has_lsm {
        let advice = match lsm::is_active() {
            true => "The module is on, but this kernel forbids its programs or has no BTF",
            false => "To get them, add `bpf` to the kernel's `lsm=` option and reboot",
        };
        note(format_args!(
            "no BPF security hooks: connecting can be slower, `attach` cannot shut unix sockets, \
             and under @self a replaced policy or log is noticed but not prevented. {advice}"
        ));
    }
    Ok(())
}

fn trial() -> Result<bool> {
    unshare(CloneFlags::CLONE_NEWNET).context("cannot make a network namespace")?;
    sys::network::bring_up_loopback()?;
    // Otherwise the kernel would refuse the probe's ping socket before our hook could.
    std::fs::write("/proc/sys/net/ipv4/ping_group_range", "0 0")?;
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let _servers = (
        [listen(OPEN_PORT)?, listen(CLOSED_PORT)?, listen(80)?, listen(443)?],
        UnixListener::bind_addr(&SocketAddr::from_abstract_name(OUTSIDE_SOCKET)?)?,
    );
    let mut sandbox = SandboxArgs::default();
    sandbox.policy.allow = vec![format!("localhost:{OPEN_PORT}")];
    sandbox.policy.allow_private = vec![LISTED.to_owned()];
    let words = vec![std::env::current_exe()?.into(), "doctor".into(), "--probe".into()];
    let mut launch = Launch::new(&CommandArgs { user: Some("0".to_owned()), words }, &sandbox)?;
    launch.pretend_hosts_file(format!("127.0.0.1 {LISTED}"));

    // The launcher lets go of its standard output once the command has it.
    let output = nix::unistd::dup(std::io::stdout())?;
    let knocker = sys::process::spawn(CloneFlags::empty(), None, knock)?;
    let seen = Rc::new(RefCell::new((Vec::new(), None)));
    let observed = seen.clone();
    let reporter = Reporter::observing(move |record| {
        let (reasons, change) = &mut *observed.borrow_mut();
        reasons.push(record.reason);
        change.get_or_insert_with(|| {
            client::request(&record.sandbox, &Request::Allow(Box::default())).map(drop)
        });
    });
    let status = launch.run(&mut reporter.quiet());
    kill(knocker.pid, Signal::SIGKILL)?;
    nix::unistd::dup2_stdout(output)?;

    let (reasons, change) = seen.take();
    let all_reported = || {
        let expected = [
            Reason::Loopback,
            Reason::NotListed,
            Reason::NameMismatch,
            Reason::Protocol,
            Reason::Inbound,
        ];
        let missing: Vec<_> = expected
            .iter()
            .filter(|reason| !reasons.contains(reason))
            .map(|reason| reason.code())
            .collect();
        ensure!(missing.is_empty(), "none came for {}", missing.join(", "));
        Ok(())
    };
    Ok(status?.success()
        & check("denials are reported", all_reported())
        & check(
            "a running sandbox's policy can be changed",
            change.unwrap_or_else(|| anyhow::bail!("it was not tried")),
        ))
}

/// Tries, from outside, the port that the probe listens on.
fn knock() -> u8 {
    for _ in 0..KNOCKS {
        let _ =
            TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, INBOUND_PORT).into(), KNOCK_INTERVAL);
        std::thread::sleep(KNOCK_INTERVAL);
    }
    0
}
