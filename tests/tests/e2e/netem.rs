//! The TLS check on a bad link, where a hello is re-cut, repeated and reordered.

use std::io::Write;

use egress_tests::plan::*;
use egress_tests::{Lab, Probe, User, Wire};

use crate::support::tls_client::Client;
use crate::support::*;

fn send_in_small_segments<'a>(probe: &'a mut Probe, client: &Client) -> Wire<'a> {
    probe.expect(format!("open-with-mss {LISTED_V4}:443 536"), "ok");
    let mut wire = Wire(probe);
    _ = client.hello.chunks(700).try_for_each(|piece| wire.write_all(piece));
    wire
}

fn assert_name_decides_on_link(impairment: &str) {
    let lab = Lab::new();
    let mut probe = resolved_probe(&lab, &ALLOW_LISTED, User::Root);
    let shape = format!("tc qdisc add dev {LINK} root netem {impairment}");
    lab.bare(shape.split(' ')).run().assert_success();
    // One segment a packet, so that each can be lost alone.
    lab.bare(["ip", "link", "set", LINK, "gso_max_segs", "1"]).run().assert_success();

    let mut bare = lab.bare(["probe"]).probe();
    Client::with_name_last(NEIGHBOUR).send_and_assert_served(&mut bare, send_in_small_segments);
    lab.take_received();
    for _ in 0..10 {
        Client::with_name_last(LISTED).send_and_assert_served(&mut probe, send_in_small_segments);
        let mut client = Client::with_name_last(NEIGHBOUR);
        let mut wire = send_in_small_segments(&mut probe, &client);
        assert!(client.fetch(&mut wire).is_err());
    }
    assert_eq!(lab.take_received().hellos, [LISTED; 10]);
    probe.finish().assert_denied("name-mismatch");
}

#[test]
#[ignore = "needs netem: run by cargo xtask vm"]
fn with_delay() {
    assert_name_decides_on_link("delay 30ms");
}

#[test]
#[ignore = "needs netem: run by cargo xtask vm"]
fn with_delay_and_loss() {
    assert_name_decides_on_link("delay 30ms loss 10%");
}

#[test]
#[ignore = "needs netem: run by cargo xtask vm"]
fn with_reordering_and_duplicates() {
    assert_name_decides_on_link("delay 30ms 10ms reorder 30% duplicate 10%");
}
