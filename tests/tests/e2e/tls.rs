//! Port 443: the name in the hello decides, however the hello is sent.

use std::io::{Read, Write};

use egress_tests::plan::*;
use egress_tests::servers::nginx;
use egress_tests::{Lab, Outcome, Probe, User, Wire, wait_until};

use crate::support::tls_client::{Client, IMPOSTOR, renamed, server_hello};
use crate::support::*;

fn server() -> String {
    at(LISTED_V4, 443)
}

fn write_pieces<'a, 'b>(
    probe: &'a mut Probe,
    pieces: impl IntoIterator<Item = &'b [u8]>,
) -> Wire<'a> {
    let mut wire = probe.open(server());
    // A refusal may cut the writing short. What follows on the wire shows which it was.
    _ = pieces.into_iter().try_for_each(|piece| wire.write_all(piece));
    wire
}

fn write_whole<'a>(probe: &'a mut Probe, bytes: &[u8]) -> Wire<'a> {
    write_pieces(probe, [bytes])
}

/// Shows that a hello which `send` delivers is served, and that in a sandbox this holds for the
/// listed name alone.
#[track_caller]
fn assert_name_decides(
    client_for: fn(&str) -> Client,
    send: impl for<'a> Fn(&'a mut Probe, &Client) -> Wire<'a>,
) {
    let lab = Lab::new();
    client_for(NEIGHBOUR).send_and_assert_served(&mut lab.bare(["probe"]).probe(), &send);
    for user in User::BOTH {
        let mut probe = resolved_probe(&lab, &ALLOW_LISTED, user);
        client_for(LISTED).send_and_assert_served(&mut probe, &send);
        lab.take_received();

        let mut client = client_for(NEIGHBOUR);
        let mut wire = send(&mut probe, &client);
        assert!(client.fetch(&mut wire).is_err());
        wait_for_connections_to_close(&lab);
        let received = lab.take_received();
        assert!(received.hellos.is_empty() && received.requests.is_empty(), "{received:?}");
        let outcome = probe.finish();
        assert_eq!(outcome.assert_denied("name-mismatch").name.as_deref(), Some(NEIGHBOUR));
    }
}

#[test]
fn a_whole_hello() {
    assert_name_decides(Client::new, |probe, client| write_whole(probe, &client.hello));
}

#[test]
fn a_hello_over_ipv6() {
    assert_name_decides(Client::new, |probe, client| {
        let mut wire = probe.open(at(LISTED_V6, 443));
        _ = wire.write_all(&client.hello);
        wire
    });
}

#[test]
fn a_hello_written_byte_by_byte() {
    assert_name_decides(Client::new, |probe, client| write_pieces(probe, client.hello.chunks(1)));
}

#[test]
fn a_hello_cut_inside_the_name() {
    assert_name_decides(Client::new, |probe, client| {
        let (first, second) = client.hello.split_at(client.name_offset() + 6);
        write_pieces(probe, [first, second])
    });
}

#[test]
fn a_hello_in_tiny_records() {
    assert_name_decides(Client::new, |probe, client| {
        write_whole(probe, &client.hello_in_records(5))
    });
}

#[test]
fn a_big_hello_in_records_and_writes_that_do_not_line_up() {
    assert_name_decides(Client::with_name_last, |probe, client| {
        write_pieces(probe, client.hello_in_records(100).chunks(333))
    });
}

#[test]
fn a_big_hello_in_small_segments() {
    assert_name_decides(Client::with_name_last, |probe, client| {
        probe.expect(format!("open-with-mss {} 536", server()), "ok");
        let mut wire = Wire(probe);
        _ = wire.write_all(&client.hello);
        wire
    });
}

#[test]
fn a_hello_in_the_syn() {
    assert_name_decides(Client::new, |probe, client| {
        probe.ask(format!("fast-open {} {}", server(), hex::encode(&client.hello)));
        Wire(probe)
    });
}

#[test]
fn a_hello_that_the_server_asks_for_again() {
    assert_name_decides(Client::needing_retry, |probe, client| write_whole(probe, &client.hello));
}

/// Shows that what `send` does puts `trace` on the wire, and that in a sandbox it does not.
#[track_caller]
fn assert_never_arrives(flags: &[&str], trace: &[u8], send: impl Fn(&mut Probe)) -> Outcome {
    let lab = Lab::new();
    let mut tap = lab.tap();
    let mut bare = lab.bare(["probe"]).probe();
    send(&mut bare);
    bare.finish();
    assert!(tap.saw(trace), "nothing arrives even when bare");
    wait_for_connections_to_close(&lab);

    let mut probe = resolved_probe(&lab, flags, User::Root);
    send(&mut probe);
    // The connection must end by itself, on both sides.
    _ = Wire(&mut probe).read_to_end(&mut Vec::new());
    wait_for_connections_to_close(&lab);
    let outcome = probe.finish();
    outcome.assert_that(!tap.saw(trace), "it to stay in");
    outcome
}

#[test]
fn a_second_hello_cannot_change_the_name() {
    // A server that asks for a retry skips early data, so that may come between the two.
    const EARLY_DATA: &[u8] = b"\x17\x03\x03\x00\x05early";
    for between in [b"", EARLY_DATA] {
        let outcome = assert_never_arrives(&ALLOW_LISTED, IMPOSTOR.as_bytes(), |probe| {
            let mut client = Client::needing_retry(LISTED);
            let mut wire = write_whole(probe, &client.hello);
            let second = renamed(&client.second_hello(&mut wire), IMPOSTOR);
            _ = wire.write_all(&[between, &second].concat());
        });
        outcome.assert_denied("name-mismatch");
    }
}

#[test]
fn a_second_hello_cannot_ride_behind_the_first() {
    assert_never_arrives(&ALLOW_LISTED, IMPOSTOR.as_bytes(), |probe| {
        let first = Client::needing_retry(LISTED).hello;
        write_whole(probe, &[first, Client::new(IMPOSTOR).hello].concat());
    });
}

/// The receiver takes an urgent byte out of the stream, so the wire and the server would read
/// different names.
#[test]
fn urgent_data_cannot_hide_a_name() {
    const AS_THE_SERVER_READS: &str = "listed.examplx";
    let lab = Lab::new();
    let send = |probe: &mut Probe| {
        let client = Client::new(AS_THE_SERVER_READS);
        let (before, after) = client.hello.split_at(client.name_offset() + LISTED.len() - 1);
        let mut wire = write_whole(probe, before);
        wire.0.ask(format!("write-urgent {}", hex::encode("e")));
        _ = wire.write_all(after).and_then(|()| wire.read(&mut [0]));
    };
    send(&mut lab.bare(["probe"]).probe());
    assert_eq!(lab.take_received().hellos, [AS_THE_SERVER_READS]);
    let mut probe = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    send(&mut probe);
    wait_for_connections_to_close(&lab);
    assert_eq!(lab.take_received().hellos, [""; 0]);
}

#[test]
fn a_hello_with_no_name_is_denied() {
    let lab = Lab::new();
    let send = |probe: &mut Probe| {
        let mut client = Client::new(LISTED_V4);
        let mut wire = write_whole(probe, &client.hello);
        client.fetch(&mut wire).is_ok()
    };
    assert!(send(&mut lab.bare(["probe"]).probe()));
    for rule in [LISTED_V4, "@public", "listed.example:443/raw"] {
        assert!(send(&mut resolved_probe(&lab, &["--allow", rule], User::Root)), "{rule}");
    }
    lab.take_received();
    let mut probe = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    assert!(!send(&mut probe));
    assert_eq!(lab.take_received().hellos, [""; 0]);
    probe.finish().assert_denied("name-mismatch");
}

#[test]
fn a_stream_that_is_not_tls_needs_a_raw_rule() {
    let banner = format!("SSH-2.0-{MARKER}\r\n");
    let send = |probe: &mut Probe| _ = write_whole(probe, banner.as_bytes());
    assert_never_arrives(&ALLOW_LISTED, MARKER.as_bytes(), send).assert_denied("name-mismatch");

    let lab = Lab::new();
    let mut tap = lab.tap();
    send(&mut resolved_probe(&lab, &["--allow", "listed.example:443/raw"], User::Root));
    assert!(tap.saw(MARKER));
}

#[test]
fn a_listed_name_holds_only_at_its_own_addresses() {
    let flags = ["--allow", "listed.example,only-v4.example"];
    let outcome = assert_never_arrives(&flags, ONLY_V4.as_bytes(), |probe| {
        probe.expect("resolve only-v4.example", OTHER_V4);
        write_whole(probe, &Client::new(ONLY_V4).hello);
    });
    outcome.assert_denied("name-mismatch");
}

#[test]
fn a_name_that_only_begins_or_ends_like_a_listed_one_is_denied() {
    for name in ["listed.example.evil.test", "evil-listed.example", "a.listed.example"] {
        assert_never_arrives(&ALLOW_LISTED, name.as_bytes(), |probe| {
            write_whole(probe, &Client::new(name).hello);
        });
    }
}

#[test]
fn a_deny_rule_holds_under_public() {
    let flags = ["--allow", "@public", "--deny", ".neighbour.example"];
    for name in [NEIGHBOUR, "a.b.neighbour.example", "NeighBour.example"] {
        let outcome = assert_never_arrives(&flags, name.as_bytes(), |probe| {
            let placeholder = Client::new(&"x".repeat(name.len()));
            let mut hello = placeholder.hello.clone();
            hello[placeholder.name_offset()..][..name.len()].copy_from_slice(name.as_bytes());
            write_whole(probe, &hello);
        });
        outcome.assert_denied("denied-by-rule");
    }
}

#[test]
fn other_ports_are_judged_by_address() {
    let lab = Lab::new();
    let mut probe = resolved_probe(&lab, &["--allow", "listed.example:8443"], User::Root);
    Client::new(NEIGHBOUR).send_and_assert_served(&mut probe, |probe, client| {
        let mut wire = probe.open(at(LISTED_V4, 8443));
        wire.write_all(&client.hello).unwrap();
        wire
    });
}

#[test]
fn large_bodies_pass_both_ways() {
    let lab = Lab::new();
    let script =
        "curl -sS https://listed.example/bytes/4000000 | curl -sST - https://listed.example/";
    lab.guarded(ALLOW_LISTED, ["sh", "-c", script]).run().assert_success().assert_no_denial();
    assert_eq!(lab.take_received().requests[1].body_length, 4_000_000);
}

#[test]
fn quic_fails_at_once_unless_a_rule_opens_udp() {
    let lab = Lab::new();
    let request = format!("udp-connected {} {MARKER}", server());
    let mut tap = lab.tap();
    resolved_probe(&lab, &ALLOW_LISTED, User::Root).expect(&request, "EPERM");
    assert!(!tap.saw(MARKER));
    resolved_probe(&lab, &["--allow", "listed.example:443/udp"], User::Root).expect(&request, "ok");
    assert!(tap.saw(MARKER));
}

#[test]
fn nginx_serves_only_the_listed_of_its_two_sites() {
    let lab = Lab::with_dns_only();
    nginx::start(&lab);
    let pin = |port| format!("--resolve {NEIGHBOUR}:{port}:{LISTED_V4}");
    for (options, scheme, protocol) in [
        (format!("--http2 {}", pin(443)), "https", "HTTP/2.0"),
        (format!("--http1.1 --tls-max 1.2 {}", pin(443)), "https", "HTTP/1.1"),
        (pin(80), "http", "HTTP/1.1"),
    ] {
        let urls = [LISTED, NEIGHBOUR].map(|site| format!("{scheme}://{site}/"));
        let curl = format!("curl -fsS {options} {}", urls.join(" "));
        let before = nginx::hosts_served(&lab).len();
        let outcome = lab.guarded(ALLOW_LISTED, curl.split(' ')).run();
        outcome.assert_stdout_has(&format!("hello from {LISTED} over {protocol}"));
        outcome.assert_failure().assert_denied("name-mismatch");
        lab.bare(curl.split(' ')).run().assert_success();
        wait_until("nginx has logged", || nginx::hosts_served(&lab).len() >= before + 3);
        assert_eq!(nginx::hosts_served(&lab)[before..], [LISTED, LISTED, NEIGHBOUR]);
    }
}

#[test]
fn a_warning_before_the_servers_hello_does_not_end_the_handshake() {
    const UNRECOGNISED_NAME: &[u8] = &[21, 3, 3, 0, 2, 1, 112];
    const KEY_EXCHANGE: &[u8] = &[22, 3, 3, 0, 5, 16, 0, 0, 1, 0];
    let answer = [UNRECOGNISED_NAME, &server_hello()].concat();

    let lab = Lab::with_dns_only();
    let listener = lab.on_world(|| std::net::TcpListener::bind(server()).unwrap());
    let mut probe = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    let mut hello = Client::new(LISTED).hello;
    let mut wire = write_whole(&mut probe, &hello);
    let (mut accepted, _) = listener.accept().unwrap();
    accepted.read_exact(&mut hello).unwrap();
    accepted.write_all(&answer).unwrap();

    wire.read_exact(&mut vec![0; answer.len()]).unwrap();
    wire.write_all(KEY_EXCHANGE).unwrap();
    let mut received = [0; KEY_EXCHANGE.len()];
    accepted.read_exact(&mut received).unwrap();
    assert_eq!(received, KEY_EXCHANGE);
}
