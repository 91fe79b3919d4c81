//! Connections into the sandbox, whose replies would be a way out.

use std::io::Read;
use std::net::{SocketAddr, TcpStream, UdpSocket};
use std::time::Duration;

use egress_tests::plan::*;
use egress_tests::{Lab, PATIENCE, Probe, User, wait_until};

use crate::support::*;

/// A peer that is not let in hears nothing, so its wait has to be cut short.
const KNOCK: Duration = Duration::from_millis(200);

fn listen(probe: &mut Probe, address: &str) -> u16 {
    probe.ask(format!("listen {} {MARKER}", at(address, 0))).parse().expect("a port")
}

/// Whether the server's text arrives, from the network of the calling thread.
fn hears_server(address: &str, port: u16, limit: Duration) -> bool {
    let server: SocketAddr = at(address, port).parse().unwrap();
    TcpStream::connect_timeout(&server, limit).is_ok_and(|mut stream| {
        stream.set_read_timeout(Some(limit)).unwrap();
        stream.read_exact(&mut [0; MARKER.len()]).is_ok()
    })
}

/// Knocks until the sandbox has logged it, which shows that the knock was judged.
#[track_caller]
fn assert_turned_away(probe: &Probe, mut knock: impl FnMut() -> bool) {
    let refusals = || probe.0.log().denials().filter(|denial| denial.reason == "inbound").count();
    let before = refusals();
    wait_until("the knock is logged", || {
        assert!(!knock(), "the peer got in");
        refusals() > before
    });
}

#[test]
fn a_peer_outside_gets_nothing_even_by_syn_cookie() {
    let lab = Lab::with_dns_only();
    for always_cookies in ["1", "2"] {
        lab.tune_host("ipv4/tcp_syncookies", always_cookies);
        let mut bare = lab.bare(["probe"]).probe();
        let port = listen(&mut bare, "::");
        assert!(lab.on_world(|| hears_server(HOST_V4, port, PATIENCE)));
        for (user, address) in User::BOTH.into_iter().zip([HOST_V4, HOST_V6]) {
            let mut tap = lab.tap();
            let mut probe = lab.guarded(["--allow", "@self"], ["probe"]).user(user).probe();
            let port = listen(&mut probe, "::");
            assert_turned_away(&probe, || lab.on_world(|| hears_server(address, port, KNOCK)));
            assert!(!tap.saw(MARKER));
        }
    }
}

#[test]
fn a_process_on_the_host_is_outside_too() {
    let lab = Lab::with_dns_only();
    let mut probe = probe_allowing(&lab, "@self");
    let port = listen(&mut probe, "127.0.0.1");
    assert_turned_away(&probe, || lab.on_host(|| hears_server("127.0.0.1", port, KNOCK)));
}

#[test]
fn a_datagram_from_outside_gets_no_reply() {
    let lab = Lab::with_dns_only();
    let peer = lab.on_world(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    let is_answered = |port, limit| {
        peer.set_read_timeout(Some(limit)).unwrap();
        peer.send_to(b"knock", (HOST_V4, port)).unwrap();
        peer.recv(&mut [0; 64]).is_ok()
    };
    let mut bare = lab.bare(["probe"]).probe();
    assert!(is_answered(listen(&mut bare, "0.0.0.0"), PATIENCE));
    let mut probe = lab.guarded(NO_FLAGS, ["probe"]).probe();
    let port = listen(&mut probe, "0.0.0.0");
    wait_until("the datagram or its reply is refused", || {
        assert!(!is_answered(port, KNOCK));
        probe.0.log().denials().count() > 0
    });
}

#[test]
fn listen_on_localhost_lets_the_hosts_browser_in_and_no_other_machine() {
    let lab = Lab::with_dns_only();
    let mut probe = lab.guarded(["--listen", "localhost:*"], ["probe"]).probe();
    let port = listen(&mut probe, "::");
    for address in ["127.0.0.1", "::1"] {
        assert!(lab.on_host(|| hears_server(address, port, PATIENCE)));
    }
    assert_turned_away(&probe, || lab.on_world(|| hears_server(HOST_V4, port, KNOCK)));
}

#[test]
fn listen_opens_its_port_to_its_peers() {
    let lab = Lab::with_dns_only();
    let flags = ["--listen", "3000,10.0.0.0/8:3001,192.168.0.0/16:3002"];
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    for port in 3000..=3003 {
        probe.expect(format!("listen [::]:{port} {MARKER}"), &port.to_string());
    }
    for (address, port) in [(HOST_V4, 3000), (HOST_V6, 3000), (HOST_V4, 3001)] {
        assert!(lab.on_world(|| hears_server(address, port, PATIENCE)));
    }
    for port in [3002, 3003] {
        assert_turned_away(&probe, || lab.on_world(|| hears_server(HOST_V4, port, KNOCK)));
    }
    probe.expect(format!("connect {GATEWAY_V4}:3000"), "EPERM");
}
