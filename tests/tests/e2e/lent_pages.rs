//! A sender that lends the kernel its pages can change a hello after the name in it was read.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use egress_tests::plan::*;
use egress_tests::{Lab, Log, Probe, User, Wire, wait_until};

use crate::support::live::{Target, egress};
use crate::support::tls_client::{Client, IMPOSTOR, renamed, server_hello};
use crate::support::*;

/// A server that reads only when the test says so.
fn listen(lab: &Lab) -> TcpListener {
    lab.on_world(|| TcpListener::bind(at(LISTED_V4, 443)).unwrap())
}

fn connect(probe: &mut Probe, listener: &TcpListener) -> TcpStream {
    probe.open(at(LISTED, 443));
    listener.accept().unwrap().0
}

fn attached_probe(lab: &Lab) -> Probe {
    let target = Target::new(lab, "agent");
    let probe = target.probe();
    target.attach(&ALLOW_LISTED);
    probe
}

/// Gives the probe's answer to `request`, and all that the server then reads.
fn deliver(probe: &mut Probe, listener: &TcpListener, request: &str) -> (String, Vec<u8>) {
    let mut accepted = connect(probe, listener);
    let answer = probe.ask(request);
    probe.ask("half-close");
    let mut received = Vec::new();
    // A refused connection ends in a reset.
    _ = accepted.read_to_end(&mut received);
    (answer, received)
}

/// Shows that `request` makes `arrives` arrive, and that nothing does in either kind of sandbox.
#[track_caller]
fn assert_refused(request: &str, arrives: &[u8], error_under_egress_run: &str) {
    let lab = Lab::with_dns_only();
    let listener = listen(&lab);
    let deliver = |mut probe| deliver(&mut probe, &listener, request);
    assert_eq!(deliver(lab.bare(["probe"]).probe()).1, arrives);

    let wrapped = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    assert_eq!(deliver(wrapped), (error_under_egress_run.to_owned(), Vec::new()));

    assert_eq!(deliver(attached_probe(&lab)).1, b"");
    wait_until("the refusal is logged", || {
        let log = Log::parse(egress(&lab, &["log", "agent"]).stdout);
        log.denials().any(|denial| denial.reason == "name-mismatch")
    });
}

#[test]
fn a_hello_cannot_be_sent_from_a_file_that_then_changes() {
    let hello = Client::new(LISTED).hello;
    let changed = renamed(&hello, IMPOSTOR);
    let request = format!("send-file {} {}", hex::encode(hello), hex::encode(&changed));
    assert_refused(&request, &changed, "EINVAL");
}

#[test]
fn a_hello_cannot_be_sent_without_a_copy() {
    let hello = Client::new(LISTED).hello;
    assert_refused(&format!("send-zero-copy {}", hex::encode(&hello)), &hello, "ENOPROTOOPT");
}

#[test]
fn an_attached_target_may_send_a_file_once_the_server_has_answered() {
    let lab = Lab::with_dns_only();
    let listener = listen(&lab);
    let mut probe = attached_probe(&lab);
    let mut accepted = connect(&mut probe, &listener);
    let (mut hello, mut answer) = (Client::new(LISTED).hello, server_hello());
    Wire(&mut probe).write_all(&hello).unwrap();
    accepted.read_exact(&mut hello).unwrap();
    accepted.write_all(&answer).unwrap();
    Wire(&mut probe).read_exact(&mut answer).unwrap();

    probe.expect(format!("send-file {0} {0}", hex::encode(MARKER)), "ok");
    let mut received = [0; MARKER.len()];
    accepted.read_exact(&mut received).unwrap();
    assert_eq!(received, MARKER.as_bytes());
}
