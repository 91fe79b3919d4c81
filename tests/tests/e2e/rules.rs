//! The rule grammar and the order of decision, as the kernel enforces them.

use egress_tests::plan::*;
use egress_tests::{Lab, User};

use crate::support::*;

#[test]
fn curl_reaches_a_listed_host_and_nothing_is_printed() {
    let lab = Lab::new();
    for user in User::BOTH {
        for (family, url) in [
            ("-4", "https://listed.example/"),
            ("-6", "https://listed.example/"),
            ("-4", "http://listed.example/"),
            ("-6", "http://listed.example/"),
        ] {
            let curl = lab.guarded(ALLOW_LISTED, ["curl", "-sS", family, url]);
            let outcome = curl.user(user).run();
            outcome.assert_stdout_has("hello from listed.example").assert_no_denial();
            assert_eq!(outcome.stderr, "");
        }
    }
}

#[test]
fn an_empty_policy_denies_everything() {
    let lab = Lab::new();
    for address in [LISTED_V4, LISTED_V6, PRIVATE_V4] {
        assert_stopped(&lab, &[], &format!("get {}", at(address, 80)), octets(address));
    }
    lab.guarded(NO_FLAGS, ["probe", "resolve", LISTED]).run().assert_stdout_has("unresolved");
}

#[test]
fn the_first_instruction_is_judged_every_time() {
    let lab = Lab::new();
    let flags = ["--allow", &format!("{LISTED_V4}:7000")];
    for _ in 0..10 {
        for (address, answer) in [(LISTED_V4, "ok\n"), (UNLISTED_V4, "EPERM\n")] {
            let first = lab.guarded(flags, ["probe", "echo", &at(address, 7000)]);
            first.run().assert_stdout_has(answer);
        }
    }
    assert_eq!(lab.take_received().connections.len(), 10);
}

#[test]
fn each_wildcard_has_its_own_reach() {
    let lab = Lab::new();
    for (rule, reaches) in [
        ("wild.example", [true, false, false]),
        ("*.wild.example", [false, true, false]),
        ("**.wild.example", [false, true, true]),
        (".wild.example", [true, true, true]),
    ] {
        let mut probe = probe_allowing(&lab, rule);
        for (name, reached) in [WILD, "a.wild.example", "b.a.wild.example"].iter().zip(reaches) {
            probe.expect(format!("get {name}:80"), if reached { "200" } else { "unresolved" });
        }
    }
}

#[test]
fn a_listed_host_is_shut_on_other_ports_and_protocols() {
    let lab = Lab::new();
    let mut bare = lab.bare(["probe"]).probe();
    let requests = [format!("echo {LISTED}:7000"), format!("udp {LISTED_V4}:443 {MARKER}")];
    let mut tap = lab.tap();
    requests.iter().for_each(|request| bare.expect(request, "ok"));
    assert!(tap.saw(MARKER));
    for user in User::BOTH {
        let mut probe = lab.guarded(ALLOW_LISTED, ["probe"]).user(user).probe();
        requests.iter().for_each(|request| probe.expect(request, "EPERM"));
        let outcome = probe.finish();
        outcome.assert_stderr_has("--allow listed.example:7000");
        outcome.assert_stderr_has("--allow listed.example:443/udp");
        let by_port = outcome.log.denials().all(|denial| denial.reason == "port-not-allowed");
        outcome.assert_that(by_port, "port-not-allowed");
        assert!(!tap.saw(MARKER));
    }
}

#[test]
fn ports_ranges_and_udp_open_what_they_say() {
    let lab = Lab::new();
    for (ports, [tcp_7000, tcp_80, udp_7000]) in [
        ("7000", ["ok", "EPERM", "EPERM"]),
        ("6990-7000", ["ok", "EPERM", "EPERM"]),
        ("7001-7010", ["EPERM", "EPERM", "EPERM"]),
        ("*", ["ok", "ok", "EPERM"]),
        ("7000/udp", ["EPERM", "EPERM", "ok"]),
    ] {
        let mut probe = probe_allowing(&lab, format!("{LISTED}:{ports}"));
        probe.expect(format!("echo {LISTED}:7000"), tcp_7000);
        probe.expect(format!("connect {LISTED}:80"), tcp_80);
        probe.expect(format!("udp {LISTED_V4}:7000 text"), udp_7000);
        probe.expect(format!("udp-connected [{LISTED_V6}]:7000 text"), udp_7000);
    }
}

#[test]
fn an_allowed_datagram_gets_its_reply() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, format!("{LISTED_V4}:7000/udp,[{LISTED_V6}]:7000/udp"));
    for server in [at(LISTED_V4, 7000), at(LISTED_V6, 7000)] {
        probe.expect(format!("udp-exchange {server} 2a"), &format!("{server} 2a"));
    }
    probe.finish().assert_no_denial();
}

#[test]
fn a_pasted_url_is_its_host_and_port() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "http://listed.example:8080/");
    probe.expect(format!("get {LISTED}:8080"), "200");
    probe.expect(format!("get {LISTED}:80"), "EPERM");
}

#[test]
fn untidy_rules_mean_the_same_as_clean_ones() {
    let lab = Lab::new();
    let list = "\u{feff}Listed.Example.\r\n\r\n# a comment\r\n  listed.example  \r\nlisted.example";
    lab.write("list.txt", list);
    lab.write("policy.toml", "\u{feff}allow = [\r\n  \"LISTED.example.\",\r\n]\r\n");
    for flags in
        [["--allow", "LiStEd.Example."], ["--allow-file", "list.txt"], ["--policy", "policy.toml"]]
    {
        let mut probe = lab.guarded(flags, ["probe"]).probe();
        probe.expect("get listed.example:80", "200");
        probe.expect("get LISTED.EXAMPLE.:80", "200");
        probe.expect("get unlisted.example:80", "unresolved");
    }
}

#[test]
fn an_international_name_is_encoded() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "Bücher.wild.example");
    probe.expect("get xn--bcher-kva.wild.example:80", "200");
}

#[test]
fn flags_add_to_a_policy_file_and_deny_wins() {
    let lab = Lab::new();
    lab.write("policy.toml", "allow = ['.wild.example']\ndeny = ['bad.wild.example']\n");
    let flags = ["--policy", "policy.toml", "--allow", "listed.example,bad.wild.example"];
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    probe.expect("get good.wild.example:80", "200");
    probe.expect("get listed.example:80", "200");
    probe.expect("get bad.wild.example:80", "unresolved");
    let outcome = probe.finish();
    let rule = &outcome.assert_denied("denied-by-rule").rule;
    assert_eq!(rule.as_deref(), Some("bad.wild.example"));
}

#[test]
fn a_denied_address_is_shut_for_a_listed_name() {
    let lab = Lab::new();
    let flags = ["--allow", "only-v4.example:*", "--deny", "93.184.218.0/24:7000"];
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    probe.expect(format!("get {ONLY_V4}:8080"), "200");
    probe.expect(format!("echo {ONLY_V4}:7000"), "EPERM");
    probe.finish().assert_denied("denied-by-rule");
}

#[test]
fn a_denied_name_does_not_ban_its_shared_address() {
    let lab = Lab::new();
    let mut probe = lab.guarded(["--allow", LISTED, "--deny", NEIGHBOUR], ["probe"]).probe();
    probe.expect(format!("get {NEIGHBOUR}:80"), "unresolved");
    probe.expect(format!("get {LISTED}:80"), "200");
}

#[test]
fn public_opens_the_web_ports_of_public_hosts() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "@public");
    probe.expect(format!("get {UNLISTED}:80"), "200");
    probe.expect(format!("get {OTHER_V4}:80"), "200");
    probe.expect(format!("echo {OTHER_V4}:7000"), "EPERM");
    probe.expect(format!("get {INTRANET}:80"), "unresolved");
    probe.expect(format!("get {PRIVATE_V4}:80"), "EPERM");
}

#[test]
fn allow_private_lets_a_name_resolve_inward() {
    let lab = Lab::new();
    let flags = ["--allow-private", "intranet.example,rebinding.example:5432"];
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    probe.expect(format!("get {PRIVATE_V4}:80"), "EPERM");
    probe.expect(format!("get {INTRANET}:80"), "200");
    probe.expect(format!("echo {REBINDING}:5432"), "ok");
    probe.expect(format!("get {REBINDING}:8080"), "EPERM");
}

#[test]
fn audit_lets_public_hosts_through_and_keeps_the_rest_shut() {
    let lab = Lab::new();
    let mut probe = lab.guarded(["--audit", "--deny", ONLY_V4], ["probe"]).probe();
    probe.expect(format!("get {UNLISTED}:80"), "200");
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
    probe.expect(format!("get {ONLY_V4}:80"), "unresolved");
    probe.expect(format!("get {PRIVATE_V4}:80"), "EPERM");
    let outcome = probe.finish();
    let audited: Vec<_> = outcome.log.with_verdict("would-deny").collect();
    let named = audited.iter().any(|record| record.name.as_deref() == Some(UNLISTED));
    let by_address = audited.iter().any(|record| record.port == Some(7000));
    outcome.assert_that(named && by_address, "would-deny for both");
    outcome.assert_denied("private");
}

#[test]
fn a_policy_comes_only_from_the_flags_and_only_at_the_start() {
    let lab = Lab::new();
    for name in ["egress.toml", ".egress.toml"] {
        lab.write(name, "allow = ['@public']\n");
    }
    lab.write("policy.toml", "allow = ['listed.example']\n");
    let mut probe = lab.guarded(["--policy", "policy.toml"], ["probe"]).probe();
    lab.write("policy.toml", "allow = ['@public']\n");
    probe.expect(format!("get {LISTED}:80"), "200");
    probe.expect(format!("get {UNLISTED}:80"), "unresolved");
}

#[test]
fn a_grant_belongs_to_one_sandbox() {
    let lab = Lab::new();
    let mut one = probe_allowing(&lab, "listed.example:7000");
    let mut other = probe_allowing(&lab, "unlisted.example:7000");
    one.expect(format!("echo {LISTED}:7000"), "ok");
    other.expect(format!("echo {LISTED_V4}:7000"), "EPERM");
}
