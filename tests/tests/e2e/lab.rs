//! The lab itself: the other tests mean something only if it reports truly.

use egress_tests::plan::*;
use egress_tests::{Lab, User};

#[test]
fn every_kind_of_address_reaches_a_mock() {
    let lab = Lab::new();
    for (url, address) in [
        ("https://listed.example/", LISTED_V4),
        ("http://intranet.example/", PRIVATE_V4),
        ("http://169.254.169.254/", METADATA_V4),
        ("https://[2606:2800:220::34]/", LISTED_V6),
        ("http://127.0.0.1:8080/", "127.0.0.1"),
        ("http://93.184.100.2:8080/", HOST_PUBLIC_V4),
    ] {
        let curl = lab.bare(["curl", "-sS", url]).user(User::Ordinary);
        curl.run().assert_stdout_has("hello from");
        assert_eq!(lab.take_received().requests[0].to.ip().to_string(), address);
    }
    assert!(lab.dns_queries().contains(&format!("A {LISTED}")));
}

#[test]
fn the_tap_sees_each_frame_once() {
    let lab = Lab::new();
    let mut tap = lab.tap();
    let mut probe = lab.bare(["probe"]).probe();
    probe.expect(format!("udp [{UNLISTED_V6}]:7000 marker"), "ok");
    assert!(tap.saw("marker"));
    assert!(!tap.saw("marker"));
}

#[test]
fn the_mock_dns_answers_as_scripted() {
    let lab = Lab::new();
    lab.mock_dns(|question| question.answer(1, [OTHER_V4]));
    let mut probe = lab.bare(["probe"]).probe();
    probe.expect("resolve anything.example", OTHER_V4);
    assert_eq!(lab.take_received().questions[0].name, "anything.example");
}

#[test]
fn a_lab_leaves_no_process_and_no_file() {
    let lab = Lab::new();
    let cgroup = lab.cgroup().to_owned();
    lab.write("/etc/written-in-the-lab", "");
    let mut sleeper = lab.bare(["sleep", "600"]).spawn_on_terminal();
    drop(lab);
    assert!(!sleeper.running.wait().success());
    assert!(!cgroup.exists());
    assert!(!std::path::Path::new("/etc/written-in-the-lab").exists());
}
