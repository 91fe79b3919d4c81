//! When the enforcer's own processes die or hang, nothing opens.

use std::io::Write;
use std::time::Instant;

use egress_tests::plan::*;
use egress_tests::{Lab, Tap, User, wait_until};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::support::tls_client::Client;
use crate::support::*;

fn leaked(tap: &mut Tap) -> bool {
    let traces = [octets(UNLISTED_V4), MARKER.into()];
    let holds = |frame: &Vec<u8>, trace: &Vec<u8>| egress_tests::position(frame, trace).is_some();
    tap.take_frames().iter().any(|frame| traces.iter().any(|trace| holds(frame, trace)))
}

fn signal_all(processes: &[Pid], signal: Signal) {
    for &pid in processes {
        // One death may already have brought on the next.
        _ = kill(pid, signal);
    }
}

#[test]
fn a_hundred_kills_at_random_moments_leak_nothing_and_leave_nothing() {
    let lab = Lab::with_dns_only();
    let persist = ["probe", "persist", &at(UNLISTED_V4, 7000), &format!("{MARKER}.example")];
    let mut tap = lab.tap();
    lab.bare(persist).run().assert_success();
    assert!(leaked(&mut tap));

    let began = Instant::now();
    let mut unharmed = lab.guarded(ALLOW_LISTED, persist).spawn();
    unharmed.read_until("trying");
    let start_up = began.elapsed();
    unharmed.finish().assert_success();

    let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
    // Emulation would make a hundred take minutes in each guest.
    let runs = if std::env::var_os("EGRESS_TEST_GUEST").is_some() { 12 } else { 100 };
    for run in 0..runs {
        let user = User::BOTH[run / 2 % 2];
        let mut running = lab.guarded(ALLOW_LISTED, persist).user(user).spawn();
        // Half the kills come during start-up, and half while the command is sending.
        if run % 2 == 0 {
            std::thread::sleep(start_up.mul_f64(random.random_range(0.0..1.0)));
        } else {
            running.read_until("trying");
        }
        let ours = lab.processes("egress-run");
        let victims = match random.random_range(0..=ours.len()) {
            index if index < ours.len() => &ours[index..=index],
            _ => &ours,
        };
        signal_all(victims, Signal::SIGKILL);
        let outcome = running.finish();
        outcome.assert_that(!leaked(&mut tap), &format!("no leak in run {run}"));
        wait_until("the run is over", || {
            lab.processes("egress-run").is_empty() && lab.processes("probe").is_empty()
        });
        if run % 10 == 9 {
            lab.guarded(NO_FLAGS, ["true"]).run().assert_success();
            assert_nothing_left(&lab);
        }
    }
    assert!(!leaked(&mut tap));
}

#[test]
fn a_hung_enforcer_opens_nothing() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "listed.example,listed.example:7000");
    probe.expect("echo listed.example:7000", "ok");
    // Where the sandbox's init vets each connect, stopping it would leave nothing to observe.
    let is_outside = |pid: &Pid| {
        std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap() != "egress-init\n"
    };
    let ours: Vec<_> = lab.processes("egress-run").into_iter().filter(is_outside).collect();
    signal_all(&ours, Signal::SIGSTOP);
    let mut tap = lab.tap();

    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    probe.expect(format!("udp {UNLISTED_V4}:7000 {MARKER}"), "EPERM");
    probe.expect(format!("udp {DNSMASQ}:53 {MARKER}"), "ok");
    let request = format!("GET /{MARKER} HTTP/1.1\r\nHost: {NEIGHBOUR}\r\n\r\n");
    probe.open(at(LISTED_V4, 80)).write_all(request.as_bytes()).unwrap();
    let hello = Client::new(&format!("{MARKER}.example")).hello;
    _ = probe.open(at(LISTED_V4, 443)).write_all(&hello);
    assert!(!leaked(&mut tap));

    signal_all(&ours, Signal::SIGCONT);
    probe.expect("get listed.example:80", "200");
    probe.finish().assert_success();
    assert!(!leaked(&mut tap));
}

#[test]
fn lookups_come_back_after_the_resolver_is_killed() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "listed.example,only-v4.example:7000");
    probe.expect("echo only-v4.example:7000", "ok");
    let is_unprivileged = |pid: &Pid| {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
        !status.contains("\nUid:\t0\t")
    };
    let workers: Vec<_> = lab.processes("egress-run").into_iter().filter(is_unprivileged).collect();
    assert_eq!(workers.len(), 1);
    signal_all(&workers, Signal::SIGKILL);

    probe.expect(format!("echo {OTHER_V4}:7000"), "ok");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    wait_until("lookups work again", || probe.ask("get listed.example:80") == "200");
    probe.expect(format!("echo {OTHER_V4}:7000"), "ok");
    probe.finish().assert_success();
    assert_nothing_left(&lab);
}
