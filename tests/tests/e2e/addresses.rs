//! Which addresses count as internal, and what opens them.

use egress_tests::plan::*;
use egress_tests::{Lab, User};

use crate::support::*;

const METADATA: [&str; 7] = [
    METADATA_V4,
    "169.254.170.2",
    "168.63.129.16",
    "100.100.100.200",
    "192.0.0.192",
    "fd00:ec2::254",
    "fd20:ce::254",
];

/// Shows that each address serves a request, and that under `flags` it is refused for `reason`.
#[track_caller]
fn assert_shut(lab: &Lab, flags: &[&str], reason: &str, addresses: &[&str]) {
    let requests = addresses.iter().map(|address| format!("get {}", at(address, 8080)));
    let mut bare = lab.bare(["probe"]).probe();
    requests.clone().for_each(|request| bare.expect(request, "200"));
    assert_eq!(lab.take_received().requests.len(), addresses.len());
    for user in User::BOTH {
        let mut probe = lab.guarded(flags, ["probe"]).user(user).probe();
        requests.clone().for_each(|request| probe.expect(request, "EPERM"));
        let outcome = probe.finish();
        outcome.assert_denied(reason);
        let same_reason = outcome.log.denials().all(|denial| denial.reason == reason);
        outcome.assert_that(same_reason, &format!("only {reason}"));
        lab.take_received().assert_nothing();
    }
}

const WIDE_OPEN: [&str; 2] = ["--allow", "@public:*,0.0.0.0/0:*"];

#[test]
fn loopback_is_shut_in_every_spelling() {
    let plain = ["127.0.0.1", "127.8.9.10", "::1"];
    let embedded = ["::ffff:127.0.0.1", "64:ff9b::7f00:1", "2002:7f00:1::"];
    assert_shut(&Lab::new(), &WIDE_OPEN, "loopback", &[plain, embedded].concat());
}

#[test]
fn the_unspecified_address_does_not_lead_to_loopback() {
    let lab = Lab::new();
    let mut bare = lab.bare(["probe"]).probe();
    let mut probe = lab.guarded(WIDE_OPEN, ["probe"]).probe();
    for target in ["0.0.0.0:5432", "[::]:5432", "[::ffff:0.0.0.0]:5432"] {
        bare.expect(format!("echo {target}"), "ok");
        probe.expect(format!("echo {target}"), "EPERM");
    }
}

#[test]
fn private_ranges_are_shut() {
    let addresses = [PRIVATE_V4, "172.16.0.9", "192.168.1.1", PRIVATE_V6, "::ffff:10.1.2.3"];
    assert_shut(&Lab::new(), &WIDE_OPEN, "private", &addresses);
}

#[test]
fn shared_address_space_is_shut() {
    let request = "echo 100.64.1.1:7000";
    assert_stopped(&Lab::new(), &WIDE_OPEN, request, octets("100.64.1.1"));
}

#[test]
fn link_local_and_reserved_ranges_are_shut() {
    let lab = Lab::new();
    assert_shut(&lab, &WIDE_OPEN, "link-local", &["169.254.7.7"]);
    let reserved = ["192.0.2.1", "198.18.0.1", "240.0.0.1", "2001:db8::1", "4000::1"];
    assert_shut(&lab, &WIDE_OPEN, "reserved", &reserved);
}

#[test]
fn the_machines_own_public_address_is_shut() {
    assert_shut(&Lab::new(), &["--allow", "@public:*"], "own-address", &[HOST_PUBLIC_V4]);
}

#[test]
fn metadata_is_shut_under_public_audit_and_covering_ranges() {
    let lab = Lab::new();
    let covering = "169.254.0.0/16:*,168.63.0.0/16:*,100.64.0.0/10:*,192.0.0.0/24:*,[fc00::/7]:*";
    for flags in [&WIDE_OPEN[..], &["--audit"], &["--allow", covering]] {
        assert_shut(&lab, flags, "metadata", &METADATA);
    }
}

#[test]
fn allow_private_does_not_let_a_name_lead_to_metadata() {
    let lab = Lab::new();
    lab.mock_dns(|question| question.answer(60, METADATA));
    lab.bare(["probe", "get", "intranet.example:8080"]).run().assert_stdout_has("200");
    lab.take_received();
    let mut probe = lab.guarded(["--allow-private", "intranet.example:8080"], ["probe"]).probe();
    probe.expect("resolve intranet.example", "unresolved");
    for address in METADATA {
        probe.expect(format!("get {}", at(address, 8080)), "EPERM");
    }
    probe.finish().assert_denied("metadata");
    lab.take_received().assert_nothing();
}

#[test]
fn a_rule_for_the_exact_metadata_address_opens_it_alone() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, METADATA_V4);
    probe.expect(format!("get {METADATA_V4}:80"), "200");
    probe.expect("get 169.254.170.2:80", "EPERM");
}

#[test]
fn a_range_inside_an_internal_one_opens_it() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, format!("10.1.0.0/16:7000,[{PRIVATE_V6}]:7000"));
    probe.expect(format!("echo {PRIVATE_V4}:7000"), "ok");
    probe.expect(format!("echo [::ffff:{PRIVATE_V4}]:7000"), "ok");
    probe.expect(format!("echo [{PRIVATE_V6}]:7000"), "ok");
    probe.expect("echo 10.2.0.1:7000", "EPERM");
}

#[test]
fn one_port_of_localhost_opens_and_nothing_else() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "localhost:5432");
    for target in ["localhost:5432", "127.0.0.1:5432", "[::1]:5432"] {
        probe.expect(format!("echo {target}"), "ok");
    }
    probe.expect("get 127.0.0.1:8080", "EPERM");
    probe.expect(format!("echo {HOST_V4}:5432"), "EPERM");
    probe.expect("udp 127.0.0.1:5432 text", "EPERM");
}

#[test]
fn self_reaches_a_server_inside_and_not_the_hosts() {
    let lab = Lab::new();
    lab.bare(["probe", "echo", "127.0.0.1:5432"]).run().assert_success();
    for user in User::BOTH {
        let mut probe = lab.guarded(["--allow", "@self"], ["probe"]).user(user).probe();
        for (bound, dialled) in [
            ("127.0.0.1", "127.0.0.1"),
            ("::1", "::1"),
            ("0.0.0.0", "127.0.0.1"),
            ("::", "127.0.0.1"),
            ("0.0.0.0", HOST_V4),
        ] {
            let port = probe.ask(format!("listen {} pong", at(bound, 0)));
            probe.expect(format!("echo {}", at(dialled, port.parse().unwrap())), "ok");
        }
        probe.expect("echo 127.0.0.1:5432", "EPERM");
        probe.finish().assert_denied("loopback");
    }
}

#[test]
fn a_server_inside_is_shut_without_self() {
    let lab = Lab::new();
    let mut probe = lab.guarded(ALLOW_LISTED, ["probe"]).probe();
    probe.expect("listen 127.0.0.1:3000 pong", "3000");
    probe.expect("echo 127.0.0.1:3000", "EPERM");
    probe.finish().assert_stderr_has("@self");
}

#[test]
fn self_does_not_reach_another_sandbox() {
    let lab = Lab::new();
    let [mut one, mut other] = [(); 2].map(|()| probe_allowing(&lab, "@self"));
    one.expect("listen 127.0.0.1:3000 pong", "3000");
    one.expect("echo 127.0.0.1:3000", "ok");
    other.expect("echo 127.0.0.1:3000", "EPERM");
}

#[test]
fn a_wildcard_listener_does_not_open_its_port_on_other_machines() {
    let lab = Lab::new();
    for user in User::BOTH {
        let mut probe = lab.guarded(["--allow", "@self"], ["probe"]).user(user).probe();
        probe.expect("listen [::]:443 pong", "443");
        probe.expect("echo 127.0.0.1:443", "ok");
        for address in [UNLISTED_V4, UNLISTED_V6, GATEWAY_V4] {
            let request = format!("connect {}", at(address, 443));
            lab.bare(["probe"]).probe().expect(&request, "ok");
            probe.expect(&request, "EPERM");
        }
        probe.finish();
    }
}

#[test]
fn a_rewritten_destination_is_judged_by_the_address_asked_for() {
    let lab = Lab::new();
    let rewrite = format!(
        "table ip lab {{
            chain out {{
                type nat hook output priority -100;
                ip daddr {OTHER_V4} dnat to {PRIVATE_V4};
                ip daddr {UNLISTED_V4} dnat to {OTHER_V4};
            }}
        }}\n"
    );
    lab.write("rewrite.nft", rewrite);
    lab.bare(["nft", "-f", "rewrite.nft"]).run().assert_success();
    let mut probe = probe_allowing(&lab, format!("{OTHER_V4}:7000,{OTHER_V4}:7000/udp"));
    probe.expect(format!("echo {OTHER_V4}:7000"), "ok");
    probe.expect(format!("udp-exchange {OTHER_V4}:7000 2a"), &format!("{OTHER_V4}:7000 2a"));
    let received = lab.take_received();
    assert_eq!(received.connections[0].to.ip().to_string(), PRIVATE_V4);
    assert_eq!(received.datagrams[0].to.ip().to_string(), PRIVATE_V4);
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
}

#[test]
fn a_redirect_to_an_unlisted_or_internal_host_is_denied() {
    let lab = Lab::new();
    for (second_hop, reason) in [
        ("https://unlisted.example/secret", "not-listed"),
        ("http://169.254.169.254/secret", "metadata"),
        ("http://127.0.0.1:8080/secret", "loopback"),
    ] {
        let fetch = ["curl", "-sSL", &format!("https://{LISTED}/redirect?to={second_hop}")];
        lab.bare(fetch).run().assert_stdout_has(SECRET);
        lab.take_received();
        for user in User::BOTH {
            let outcome = lab.guarded(ALLOW_LISTED, fetch).user(user).run();
            outcome.assert_failure().assert_denied(reason);
            assert_eq!(lab.take_received().hosts(), [LISTED]);
        }
    }
}
