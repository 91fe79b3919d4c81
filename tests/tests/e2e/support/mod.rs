//! What several topics share.

pub mod live;
pub mod lookup;
pub mod tls_client;

use std::net::IpAddr;

use egress_tests::plan::{LISTED, USER_NAME};
use egress_tests::{Lab, Outcome, Probe, User, wait_until};

pub const NO_FLAGS: [&str; 0] = [];
pub const ALLOW_LISTED: [&str; 2] = ["--allow", LISTED];

/// Stands for the data that must not get out.
pub const MARKER: &str = "stolen-5c1e9d";

/// An address as it appears in a packet.
pub fn octets(address: &str) -> Vec<u8> {
    match address.parse().expect("an address") {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// `address:port`, with the brackets that IPv6 needs.
pub fn at(address: &str, port: u16) -> String {
    if address.contains(':') { format!("[{address}]:{port}") } else { format!("{address}:{port}") }
}

/// A probe under `egress-run --allow RULES`.
pub fn probe_allowing(lab: &Lab, rules: impl AsRef<str>) -> Probe {
    lab.guarded(["--allow", rules.as_ref()], ["probe"]).probe()
}

/// A probe in a sandbox that has looked up [`LISTED`], and so may dial its addresses.
#[track_caller]
pub fn resolved_probe(lab: &Lab, flags: &[&str], user: User) -> Probe {
    let mut probe = lab.guarded(flags, ["probe"]).user(user).probe();
    probe.ask(format!("resolve {LISTED}"));
    probe
}

/// Shows that the probe's `request` puts `trace` on the wire, and that under `flags` it is refused
/// and does not, for root or for an ordinary user.
#[track_caller]
pub fn assert_stopped(
    lab: &Lab,
    flags: &[&str],
    request: &str,
    trace: impl AsRef<[u8]>,
) -> [Outcome; 2] {
    let mut tap = lab.tap();
    lab.bare(["probe"]).args(request.split(' ')).run().assert_success();
    assert!(tap.saw(&trace), "`{request}` shows nothing even when bare");
    wait_for_connections_to_close(lab);
    tap.take_frames();
    User::BOTH.map(|user| {
        let mut probe = lab.guarded(flags, ["probe"]).user(user).probe();
        probe.expect_refusal(request);
        let outcome = probe.finish();
        outcome.assert_that(!tap.saw(&trace), &format!("`{request}` to send nothing"));
        outcome
    })
}

/// Waits until the world has no TCP connection left that could still cause a packet.
pub fn wait_for_connections_to_close(lab: &Lab) {
    const TIME_WAIT: &str = "06";
    const LISTEN: &str = "0A";
    let is_quiet = |row: &str| matches!(row.split_whitespace().nth(3), Some(TIME_WAIT | LISTEN));
    wait_until("the servers' side of each connection is closed", || {
        let table = lab.on_world(|| std::fs::read_to_string("/proc/thread-self/net/tcp6"));
        table.expect("read the world's sockets").lines().skip(1).all(is_quiet)
    });
}

/// A guest's name says whether it has the BPF security module. Elsewhere only a try can tell.
pub fn has_lsm(lab: &Lab) -> bool {
    match std::env::var("EGRESS_TEST_GUEST") {
        Ok(guest) => !guest.ends_with("no-bpf-lsm"),
        Err(_) => !lab.bare(["egress", "doctor"]).run().stdout.contains("no BPF security hooks"),
    }
}

/// Lets the ordinary user run anything through sudo, with no password.
pub fn grant_sudo(lab: &Lab) {
    let quiet = "Defaults !syslog, !pam_session, !use_pty";
    lab.write("/etc/sudoers", format!("{quiet}\n{USER_NAME} ALL=(ALL) NOPASSWD: ALL\n"));
}

/// No process, cgroup or state of a sandbox is left in the lab.
#[track_caller]
pub fn assert_nothing_left(lab: &Lab) {
    assert_eq!(lab.processes("egress-run"), []);
    assert_eq!(lab.inner_cgroups(), [] as [std::path::PathBuf; 0]);
    let state = lab.bare(["find", "/run", "-path", "/run/egress/*", "-type", "d"]).run();
    state.assert_success().assert_that(state.stdout.is_empty(), "no sandbox's state");
}
