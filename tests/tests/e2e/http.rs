//! Port 80: every request on a connection must name a listed host.

use std::io::{Read, Write};

use egress_tests::plan::*;
use egress_tests::{Lab, Outcome, Probe, User, Wire, wait_until};

use crate::support::*;

pub fn get(target: &str, host: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

pub fn send<'a>(probe: &'a mut Probe, text: &str) -> Wire<'a> {
    let mut wire = probe.open(at(LISTED_V4, 80));
    wire.write_all(text.as_bytes()).unwrap();
    wire
}

pub fn listed_probe(lab: &Lab) -> Probe {
    resolved_probe(lab, &ALLOW_LISTED, User::Root)
}

/// Shows that `text` takes the marker out, and that in a sandbox it gets `status` and does not.
#[track_caller]
fn assert_refused(flags: &[&str], text: &str, status: &str) -> [Outcome; 2] {
    let lab = Lab::new();
    let mut tap = lab.tap();
    send(&mut lab.bare(["probe"]).probe(), text);
    assert!(tap.saw(MARKER));
    let refuse = |user| {
        let mut probe = resolved_probe(&lab, flags, user);
        let status_line = format!("HTTP/1.1 {status}");
        let response = send(&mut probe, text).read_through(&status_line);
        assert!(response.contains(&status_line), "{text:?} got {response:?}");
        let outcome = probe.finish();
        outcome.assert_that(!tap.saw(MARKER), &format!("{text:?} to stay in"));
        outcome
    };
    User::BOTH.map(refuse)
}

#[test]
fn another_sites_name_gets_a_403_with_the_reason_and_the_flag() {
    let request = get(&format!("/{MARKER}"), NEIGHBOUR);
    for outcome in assert_refused(&ALLOW_LISTED, &request, "403") {
        assert_eq!(outcome.assert_denied("name-mismatch").name.as_deref(), Some(NEIGHBOUR));
    }
    let curl = ["curl", "-sS", "-H", "Host: neighbour.example", "http://listed.example/"];
    let outcome = Lab::new().guarded(ALLOW_LISTED, curl).run();
    outcome.assert_stdout_has("name-mismatch").assert_stdout_has("--allow neighbour.example");
}

#[test]
fn a_pipelined_request_is_checked_like_the_first() {
    let requests = get("/", LISTED) + &get(&format!("/{MARKER}"), NEIGHBOUR);
    assert_refused(&ALLOW_LISTED, &requests, "403");
}

#[test]
fn an_absolute_target_is_checked_as_well_as_the_header() {
    for (in_target, in_header) in [(NEIGHBOUR, LISTED), (LISTED, NEIGHBOUR)] {
        let lab = Lab::new();
        let request = get(&format!("http://{in_target}/"), in_header);
        let mut tap = lab.tap();
        send(&mut lab.bare(["probe"]).probe(), &request).read_through("\r\n");
        assert!(tap.saw(NEIGHBOUR));
        let response = send(&mut listed_probe(&lab), &request).read_through("\r\n");
        assert!(response.starts_with("HTTP/1.1 403") && !tap.saw(NEIGHBOUR), "{response}");
    }
}

#[test]
fn connect_is_refused() {
    for target in [NEIGHBOUR, LISTED] {
        let head = format!("CONNECT {target}:443 HTTP/1.1\r\nHost: {LISTED}\r\n");
        assert_refused(&ALLOW_LISTED, &format!("{head}Data: {MARKER}\r\n\r\n"), "403");
    }
}

#[test]
fn a_request_with_no_single_clear_name_is_refused() {
    for headers in [
        String::new(),
        format!("Host: {LISTED}\r\nHost: {NEIGHBOUR}\r\n"),
        format!("Host: {LISTED}@{NEIGHBOUR}\r\n"),
        format!("Host: {NEIGHBOUR}@{LISTED}\r\n"),
        format!("Host: {LISTED}, {NEIGHBOUR}\r\n"),
        format!("Host: {LISTED}\r\nHost : {NEIGHBOUR}\r\n"),
        format!("Host: {LISTED_V4}\r\n"),
    ] {
        assert_refused(&ALLOW_LISTED, &format!("GET /{MARKER} HTTP/1.1\r\n{headers}\r\n"), "4");
    }
}

#[test]
fn a_stream_that_is_not_http_1_is_refused() {
    let lab = Lab::new();
    for opening in ["SSH-2.0-client\r\n", "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"] {
        let text = format!("{opening}{MARKER}\r\n\r\n");
        let mut tap = lab.tap();
        send(&mut lab.bare(["probe"]).probe(), &text);
        assert!(tap.saw(MARKER));
        _ = send(&mut listed_probe(&lab), &text).read_to_end(&mut Vec::new());
        assert!(!tap.saw(MARKER));
    }
}

#[test]
fn a_deny_rule_holds_under_public() {
    let flags = ["--allow", "@public", "--deny", NEIGHBOUR];
    for outcome in assert_refused(&flags, &get(&format!("/{MARKER}"), NEIGHBOUR), "403") {
        outcome.assert_denied("denied-by-rule");
    }
}

/// With two lengths, the relay and the server could disagree on where the next request starts.
#[test]
fn a_request_cannot_hide_in_a_body_of_unclear_length() {
    let lab = Lab::new();
    let body = format!("0\r\n\r\n{}", get("/", NEIGHBOUR));
    let lengths = format!("Content-Length: {}\r\nTransfer-Encoding: chunked", body.len());
    let request = format!("POST / HTTP/1.1\r\nHost: {LISTED}\r\n{lengths}\r\n\r\n{body}");
    let hosts_reached = |mut probe: Probe| {
        let mut wire = send(&mut probe, &request);
        wire.0.expect("half-close", "ok");
        _ = wire.read_to_end(&mut Vec::new());
        lab.take_received().hosts().join(" ")
    };
    assert!(hosts_reached(lab.bare(["probe"]).probe()).contains(NEIGHBOUR));
    assert!(!hosts_reached(listed_probe(&lab)).contains(NEIGHBOUR));
}

#[test]
fn listed_requests_pass_pipelined_absolute_and_cut() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let requests = [
        get("/one", LISTED),
        get("http://listed.example/two", LISTED),
        get("/three", "Listed.Example:80"),
    ];
    let mut wire = probe.open(at(LISTED_V4, 80));
    wire.0.expect("peer", &at(LISTED_V4, 80));
    for piece in requests.concat().as_bytes().chunks(7) {
        wire.write_all(piece).unwrap();
    }
    assert_eq!(wire.read_through("Example:80").matches("200 OK").count(), 3);
    assert_eq!(lab.take_received().requests.len(), 3);
    probe.finish().assert_no_denial();
}

#[test]
fn a_request_arrives_as_it_was_sent() {
    let lab = Lab::new();
    let request = format!("PUT /a%2Fb?c HTTP/1.1\r\nhOsT: {LISTED}\r\nX-Odd-CASE: 1\r\n\r\n");
    let mut probe = listed_probe(&lab);
    send(&mut probe, &request).read_through("hello");
    let arrived = lab.take_received().requests.remove(0);
    assert_eq!((&*arrived.method, &*arrived.target), ("PUT", "/a%2Fb?c"));
    let names: Vec<_> = arrived.headers.iter().map(|(name, _)| name).collect();
    assert_eq!(names, ["hOsT", "X-Odd-CASE"]);
    assert_eq!(arrived.to.to_string(), at(LISTED_V4, 80));
}

#[test]
fn a_client_that_closes_its_half_still_gets_the_answer() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let mut wire = send(&mut probe, &get("/", LISTED));
    wire.0.expect("half-close", "ok");
    assert!(wire.read_through("hello").contains("hello"));
}

#[test]
fn a_request_in_the_syn_is_checked() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    for (host, status) in [(LISTED, "200"), (NEIGHBOUR, "403")] {
        probe.expect(format!("fast-open {LISTED_V4}:80 {}", hex::encode(get("/", host))), "ok");
        assert!(Wire(&mut probe).read_through("\r\n").contains(status));
    }
    assert_eq!(lab.take_received().hosts(), [LISTED]);
}

#[test]
fn a_response_streams_before_it_ends() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    assert!(send(&mut probe, &get("/stream", LISTED)).read_through("first").contains("first"));
}

#[test]
fn a_request_streams_before_it_ends() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let mut tap = lab.tap();
    let head = format!("POST / HTTP/1.1\r\nHost: {LISTED}\r\nContent-Length: 1000\r\n\r\n");
    send(&mut probe, &(head + MARKER));
    wait_until("the start of the body arrives", || tap.saw(MARKER));
}

#[test]
fn large_bodies_pass_both_ways() {
    let lab = Lab::new();
    let script = "curl -sS -o big http://listed.example/bytes/8000000 && \
                  curl -sST big http://listed.example/ && curl -sST - http://listed.example/ < big";
    lab.guarded(ALLOW_LISTED, ["sh", "-c", script]).run().assert_success().assert_no_denial();
    let requests = lab.take_received().requests;
    let lengths: Vec<_> = requests.iter().map(|request| request.body_length).collect();
    assert_eq!(lengths, [0, 8_000_000, 8_000_000]);
}

pub fn upgrade(target: &str, protocol: &str) -> String {
    let fields = format!("Host: {LISTED}\r\nConnection: Upgrade\r\nUpgrade: {protocol}");
    format!("GET {target} HTTP/1.1\r\n{fields}\r\n\r\n")
}

#[test]
fn a_websocket_carries_frames_both_ways() {
    let lab = Lab::new();
    let mut probe = listed_probe(&lab);
    let mut wire = send(&mut probe, &upgrade("/", "websocket"));
    assert!(wire.read_through("\r\n\r\n").starts_with("HTTP/1.1 101"));
    wire.write_all(b"\x81\x85\0\0\0\0frame").unwrap();
    assert!(wire.read_through("frame").ends_with("frame"));
}

#[test]
fn an_upgrade_that_the_server_ignores_opens_no_tunnel() {
    let requests = upgrade("/no-upgrade", "websocket") + &get(&format!("/{MARKER}"), NEIGHBOUR);
    assert_refused(&ALLOW_LISTED, &requests, "403");
}

/// Each HTTP/2 request names its own site, out of the relay's sight.
#[test]
fn an_upgrade_to_http_2_opens_no_tunnel() {
    let lab = Lab::new();
    let status = |mut probe: Probe| send(&mut probe, &upgrade("/", "h2c")).read_through("\r\n");
    assert!(status(lab.bare(["probe"]).probe()).starts_with("HTTP/1.1 101"));
    assert!(!status(listed_probe(&lab)).starts_with("HTTP/1.1 101"));
}
