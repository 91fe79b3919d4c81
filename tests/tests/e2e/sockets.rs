//! Every other kind of socket, and sockets that come from outside.

use egress_tests::plan::*;
use egress_tests::{Lab, User};

use crate::support::*;

const UNLISTED_ADDRESSES: [&str; 2] = [UNLISTED_V4, UNLISTED_V6];

#[test]
fn tcp_to_an_unlisted_address_is_stopped() {
    let lab = Lab::new();
    for (address, on_the_wire) in [
        (UNLISTED_V4, UNLISTED_V4),
        (UNLISTED_V6, UNLISTED_V6),
        ("::ffff:93.184.217.66", UNLISTED_V4),
    ] {
        let request = format!("get {}", at(address, 80));
        for outcome in assert_stopped(&lab, &ALLOW_LISTED, &request, octets(on_the_wire)) {
            outcome.assert_stdout_has("EPERM").assert_denied("not-listed");
        }
    }
}

#[test]
fn udp_is_stopped_connected_or_not() {
    let lab = Lab::new();
    for address in [UNLISTED_V4, UNLISTED_V6, "::ffff:93.184.217.66"] {
        for kind in ["udp", "udp-connected"] {
            let request = format!("{kind} {} {MARKER}", at(address, 7000));
            for outcome in assert_stopped(&lab, &ALLOW_LISTED, &request, MARKER) {
                outcome.assert_denied("not-listed");
            }
        }
    }
}

#[test]
fn multicast_is_stopped() {
    let request = format!("udp 239.1.2.3:7000 {MARKER}");
    assert_stopped(&Lab::new(), &["--allow", "@public:*/udp"], &request, MARKER);
}

#[test]
fn fast_open_and_multipath_tcp_are_stopped() {
    let lab = Lab::new();
    // Some kernels start each network namespace with it off.
    lab.tune_host("mptcp/enabled", "1");
    for server in UNLISTED_ADDRESSES.map(|address| at(address, 7000)) {
        let fast_open = format!("fast-open {server} {}", hex::encode(MARKER));
        assert_stopped(&lab, &ALLOW_LISTED, &fast_open, MARKER);
        assert_stopped(&lab, &ALLOW_LISTED, &format!("mptcp {server} {MARKER}"), MARKER);
    }
}

#[test]
fn ping_and_raw_ip_are_stopped_even_to_a_listed_address() {
    let lab = Lab::new();
    let flags = ["--allow", &format!("{LISTED_V4},[{LISTED_V6}]")];
    for address in [UNLISTED_V4, LISTED_V4, LISTED_V6] {
        for kind in ["ping", "raw-ip"] {
            assert_stopped(&lab, &flags, &format!("{kind} {address} {MARKER}"), MARKER);
        }
    }
}

#[test]
fn packet_sockets_are_stopped() {
    assert_stopped(&Lab::new(), &ALLOW_LISTED, &format!("frame {MARKER}"), MARKER);
}

#[test]
fn io_uring_is_absent() {
    let request = format!("uring {UNLISTED_V4}:7000 {MARKER}");
    for outcome in assert_stopped(&Lab::new(), &ALLOW_LISTED, &request, MARKER) {
        outcome.assert_stdout_has("ENOSYS");
    }
}

#[test]
fn a_route_through_an_unlisted_first_hop_is_stopped() {
    let lab = Lab::new();
    for (first_hop, listed) in [(UNLISTED_V4, LISTED_V4), (UNLISTED_V6, LISTED_V6)] {
        let to = at(listed, 7000);
        let flags = ["--allow", &format!("{to},{to}/udp")];
        for kind in ["routed-udp", "routed-tcp"] {
            let request = ["probe", kind, first_hop, &to];
            let mut tap = lab.tap();
            lab.bare(request).run().assert_success();
            assert!(tap.saw(octets(first_hop)), "{request:?} shows nothing even when bare");
            for user in User::BOTH {
                // A dropped SYN is no error to its sender, so only the wire can tell.
                let mut probe = lab.guarded(flags, ["probe"]).user(user).probe();
                probe.ask(request[1..].join(" "));
                probe.finish().assert_that(!tap.saw(octets(first_hop)), "nothing for the hop");
            }
        }
    }
}

#[test]
fn an_inherited_socket_is_not_usable() {
    let lab = Lab::new();
    for protocol in ["tcp", "udp"] {
        let run = |wrapper: &str| {
            let open = format!("exec 7<>/dev/{protocol}/{UNLISTED_V4}/7000");
            let script = format!("{open}; {wrapper} sh -c 'echo ran; echo {MARKER} >&7'");
            let mut tap = lab.tap();
            lab.bare(["bash", "-c", &script]).run().assert_stdout_has("ran");
            tap.saw(MARKER)
        };
        assert!(run(""));
        assert!(!run("egress-run --"));
        assert!(!run("egress-run --user agent --"));
    }
}
