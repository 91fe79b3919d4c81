//! An approval for one connection.

use super::*;
use egress_tests::Probe;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use std::io::Write;

/// A probe that has looked up [`UNLISTED`] under such an approval, and has not yet used it.
fn approved_probe(lab: &Lab) -> Probe {
    let mut probe = asking(lab, &[], &["probe"]).probe();
    probe.0.write_line(&format!("resolve {UNLISTED}"));
    egress(lab, &["approve", "--once", &request_for(lab, UNLISTED).code]).assert_success();
    assert!(probe.0.read_line().contains(UNLISTED_V4));
    probe
}

#[test]
fn the_next_request_is_asked_about_again() {
    let lab = Lab::new();
    for scheme in ["https", "http"] {
        let fetch = format!("curl -sS {scheme}://{UNLISTED}/");
        let sandbox = asking(&lab, &[], &["sh", "-c", &format!("{fetch} && {fetch}")]).spawn();
        egress(&lab, &["approve", "--once", &request_for(&lab, UNLISTED).code]).assert_success();
        egress(&lab, &["reject", &request_for(&lab, UNLISTED).code]).assert_success();
        sandbox.finish().assert_failure().assert_stdout_has(GREETING);
        assert_eq!(lab.take_received().hosts(), [UNLISTED]);
    }
}

#[test]
fn the_one_connection_goes_on_and_its_address_is_shut() {
    let lab = Lab::new();
    let mut probe = approved_probe(&lab);
    let mut wire = probe.open(format!("{UNLISTED_V4}:80"));
    for _ in 0..2 {
        let request = format!("GET / HTTP/1.1\r\nHost: {UNLISTED}\r\n\r\n");
        wire.write_all(request.as_bytes()).expect("send a request");
        assert!(wire.read_through(GREETING).contains(GREETING));
        wait_until("the address is shut", || {
            wire.0.ask(format!("connect {UNLISTED_V4}:443")) == "EPERM"
        });
    }
}

#[test]
fn a_burst_of_connections_does_not_outlast_the_approval() {
    let lab = Lab::new();
    let curl = asking(&lab, &[], &["curl", "-sS", "--parallel", "--parallel-immediate"]);
    let mut sandbox = curl.args(vec![format!("https://{UNLISTED}/stream"); 6]).spawn();
    egress(&lab, &["approve", "--once", &request_for(&lab, UNLISTED).code]).assert_success();
    // These downloads never end by themselves.
    for _ in 0..5 {
        sandbox.wait_for_stderr("curl: (");
    }
}

#[test]
fn the_workers_death_does_not_make_it_last() {
    let lab = Lab::new();
    let mut probe = approved_probe(&lab);
    let worker = || {
        let listed = egress(&lab, &["ps", "--json"]).stdout;
        let status: serde_json::Value = serde_json::from_str(&listed).ok()?;
        Some(Pid::from_raw(status["worker_pid"].as_i64()?.try_into().ok()?))
    };
    let first = worker().expect("a worker");
    kill(first, Signal::SIGKILL).expect("kill the worker");
    wait_until("another worker has started", || worker().is_some_and(|pid| pid != first));
    probe.expect(format!("connect {UNLISTED_V4}:443"), "EPERM");
}
