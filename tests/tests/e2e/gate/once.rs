//! An approval for one connection.

use super::*;
use crate::support::live::kill_supervisor;
use crate::support::tls_client::Client;
use egress_tests::Probe;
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
        wire.0.expect(format!("connect {UNLISTED_V4}:443"), "EPERM");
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
fn of_a_burst_of_plain_requests_exactly_one_arrives() {
    let lab = Lab::new();
    let script = format!(
        "probe resolve {UNLISTED}; curl -sS --parallel --parallel-immediate \
         --connect-to ::{UNLISTED_V4}: 'http://{UNLISTED}/[1-6]'"
    );
    let sandbox = asking(&lab, &[], &["sh", "-c", &script]).spawn();
    egress(&lab, &["approve", "--once", &request_for(&lab, UNLISTED).code]).assert_success();
    sandbox.finish().assert_stdout_has(GREETING);
    assert_eq!(lab.take_received().hosts(), [UNLISTED]);
}

#[test]
fn it_lasts_through_a_second_hello() {
    let lab = Lab::new();
    let mut probe = approved_probe(&lab);
    let mut client = Client::needing_retry(UNLISTED);
    let mut wire = probe.open(format!("{UNLISTED_V4}:443"));
    wire.write_all(&client.hello).expect("send the hello");
    // Any lookup makes the gate review its approvals.
    wire.0.ask(format!("resolve {UNLISTED}"));
    assert!(client.fetch(&mut wire).expect("a response").contains(GREETING));
}

#[test]
fn the_workers_death_does_not_make_it_last() {
    let lab = Lab::new();
    let mut probe = approved_probe(&lab);
    kill_supervisor(&lab, "worker");
    wait_until("the address is shut", || {
        probe.ask(format!("connect {UNLISTED_V4}:443")) == "EPERM"
    });
}
