//! Lookups of listed names: what must keep working, and what an answer may grant.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use egress_tests::dns::{address_record, alias_record, name};
use egress_tests::plan::*;
use egress_tests::servers::mock_dns::Reply;
use egress_tests::{Lab, Probe, User, position, wait_until};
use hickory_proto::op::ResponseCode;
use hickory_proto::rr::rdata::NULL;
use hickory_proto::rr::{RData, Record, RecordType};

use crate::support::*;

const SHORT_TTL: u32 = 1;

fn outlive_short_ttl() {
    std::thread::sleep(Duration::from_secs(u64::from(SHORT_TTL) + 1));
}

fn nth_public_address(index: u32) -> String {
    Ipv4Addr::from(u32::from(Ipv4Addr::new(93, 185, 0, 1)) + index).to_string()
}

/// Makes every name answer with four addresses that it never gave before.
fn rotate_addresses(lab: &Lab) {
    let handed_out = AtomicU32::new(0);
    lab.mock_dns(move |question| {
        let first = handed_out.fetch_add(4, Relaxed);
        question.answer(0, (first..first + 4).map(nth_public_address))
    });
}

#[test]
fn dig_resolves_a_listed_name_over_udp_and_tcp() {
    let lab = Lab::new();
    for transport in ["+notcp", "+tcp"] {
        let dig = lab.guarded(ALLOW_LISTED, ["dig", "+short", "+time=60", transport, LISTED]);
        dig.run().assert_stdout_has(LISTED_V4).assert_no_denial();
    }
}

#[test]
fn a_client_may_connect_after_the_ttl() {
    let lab = Lab::new();
    let moved = Arc::new(AtomicBool::new(false));
    let has_moved = Arc::clone(&moved);
    lab.mock_dns(move |question| {
        question.answer(SHORT_TTL, [if has_moved.load(Relaxed) { OTHER_V4 } else { LISTED_V4 }])
    });
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    probe.expect("resolve listed.example", LISTED_V4);
    moved.store(true, Relaxed);
    outlive_short_ttl();
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
    wait_until("the new address is given", || probe.ask("resolve listed.example") == OTHER_V4);
    probe.expect(format!("echo {OTHER_V4}:7000"), "ok");
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
}

/// A sandbox whose grants end a second after their TTL.
fn probe_with_short_grace(lab: &Lab, rules: &str) -> Probe {
    lab.guarded(["--grace", "1", "--allow", rules], ["probe"]).probe()
}

/// Waits without using the grant, because a name in use is refreshed.
fn wait_for_expiry(probe: &mut Probe, target: &str) {
    wait_until("the grant runs out", || {
        outlive_short_ttl();
        probe.ask(format!("connect {target}")) == "EPERM"
    });
}

#[test]
fn a_grant_runs_out_and_the_next_answer_renews_it() {
    let lab = Lab::new();
    let answering = Arc::new(AtomicBool::new(true));
    let is_answering = Arc::clone(&answering);
    lab.mock_dns(move |question| match is_answering.load(Relaxed) {
        true => question.answer(SHORT_TTL, [LISTED_V4]),
        false => Reply::Error(ResponseCode::ServFail),
    });
    let server = at(LISTED_V4, 7000);
    let mut probe = probe_with_short_grace(&lab, "listed.example:7000");
    wait_until("a connection is open", || probe.ask("open listed.example:7000") == "ok");
    answering.store(false, Relaxed);
    wait_for_expiry(&mut probe, &server);

    // Expiry cuts no open connection.
    probe.expect("write 2a", "ok");
    probe.expect("read 1", "2a");
    answering.store(true, Relaxed);
    wait_until("the grant is renewed", || probe.ask("echo listed.example:7000") == "ok");
    probe.finish().assert_denied("expired");
}

#[test]
fn every_answer_connects_whether_or_not_it_came_from_the_cache() {
    let lab = Lab::new();
    lab.mock_dns(|question| question.answer(SHORT_TTL, [LISTED_V4]));
    let flags = ["--grace", "5", "--allow", "listed.example:7000"];
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    // Longer than the first grant lasts.
    for _ in 0..32 {
        probe.expect("echo listed.example:7000", "ok");
        std::thread::sleep(Duration::from_millis(250));
    }
}

#[test]
fn an_address_connects_only_once_its_name_has_resolved_to_it() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "*.wild.example:7000");
    probe.expect(format!("echo {OTHER_V4}:7000"), "EPERM");
    probe.expect("resolve a.wild.example", OTHER_V4);
    probe.expect(format!("echo {OTHER_V4}:7000"), "ok");
}

#[test]
fn thousands_of_new_addresses_all_connect_in_bounded_memory() {
    let lab = Lab::new();
    rotate_addresses(&lab);
    let resident_kib = || -> u64 {
        let of_process = |pid| {
            let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
            let field = status.split_once("RssAnon:").unwrap().1;
            field.split_whitespace().next().unwrap().parse::<u64>().unwrap()
        };
        lab.processes("egress-run").into_iter().map(of_process).sum()
    };
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    probe.expect("storm listed.example:7000 1 20", "ok");
    let before = resident_kib();
    for _ in 0..10 {
        probe.expect("storm listed.example:7000 1 50", "ok");
    }
    let growth = resident_kib().saturating_sub(before);
    assert!(growth < 8 * 1024, "grew by {growth} KiB");
    let connections = lab.take_received().connections;
    let distinct: BTreeSet<_> = connections.iter().map(|connection| connection.to).collect();
    assert!(distinct.len() >= 2000, "only {} addresses", distinct.len());
    probe.finish().assert_no_denial();
}

#[test]
fn many_threads_connect_right_after_their_lookups() {
    let lab = Lab::new();
    rotate_addresses(&lab);
    let mut probe = probe_allowing(&lab, "*.wild.example:7000");
    probe.expect("storm %.wild.example:7000 16 10", "ok");
    assert_eq!(lab.take_received().connections.len(), 16 * 10 * 4);
    probe.finish().assert_no_denial();
}

#[test]
fn an_answer_for_one_family_leaves_the_other_allowed() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    for (kind, address) in [(RecordType::AAAA, LISTED_V6), (RecordType::A, LISTED_V4)] {
        let reply = lookup::over_udp(&mut probe, DNSMASQ, name(LISTED), kind);
        assert_eq!(lookup::addresses(&reply), [address]);
    }
    probe.expect(format!("echo [{LISTED_V6}]:7000"), "ok");
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
}

#[test]
fn a_shared_address_outlasts_one_of_its_names() {
    let lab = Lab::new();
    let gone = Arc::new(AtomicBool::new(false));
    let is_gone = Arc::clone(&gone);
    lab.mock_dns(move |question| match &*question.name {
        NEIGHBOUR if is_gone.load(Relaxed) => Reply::Error(ResponseCode::NXDomain),
        NEIGHBOUR => question.answer(SHORT_TTL, [LISTED_V4]),
        _ => question.answer(600, [LISTED_V4]),
    });
    let mut probe = probe_with_short_grace(&lab, "listed.example:7000,neighbour.example:8080");
    probe.expect("echo listed.example:7000", "ok");
    wait_until("both are granted", || probe.ask("get neighbour.example:8080") == "200");
    gone.store(true, Relaxed);
    wait_for_expiry(&mut probe, &at(LISTED_V4, 8080));
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
}

#[test]
fn a_cname_chain_through_unlisted_names_connects() {
    let lab = Lab::new();
    let curl = lab.guarded(["--allow", ALIAS], ["curl", "-sS", "https://alias.example/"]);
    curl.run().assert_stdout_has("hello from alias.example").assert_no_denial();
}

#[test]
fn records_off_the_chain_grant_nothing() {
    let lab = Lab::new();
    lab.mock_dns(|question| match question.kind {
        RecordType::A => Reply::Records(vec![
            address_record(UNLISTED, 60, UNLISTED_V4),
            alias_record(LISTED, 60, "edge.cdn.example"),
            address_record("edge.cdn.example", 60, LISTED_V4),
            alias_record("stray.example", 60, UNLISTED),
        ]),
        _ => Reply::Records(Vec::new()),
    });
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    let reply = lookup::over_udp(&mut probe, MOCK_DNS, name(LISTED), RecordType::A);
    assert_eq!(lookup::addresses(&reply), [LISTED_V4]);
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    probe.expect("resolve edge.cdn.example", "unresolved");
}

#[test]
fn a_name_that_does_not_resolve_affects_no_other() {
    let lab = Lab::new();
    lab.mock_dns(|question| match &*question.name {
        "missing.example" => Reply::Error(ResponseCode::NXDomain),
        "broken.example" => Reply::Error(ResponseCode::ServFail),
        "silent.example" => Reply::Silence,
        "loop.example" => Reply::Records(vec![alias_record("loop.example", 60, "loop.example")]),
        _ => question.answer(60, [LISTED_V4]),
    });
    let rules = "missing.example,broken.example,silent.example,loop.example,listed.example";
    let mut probe = probe_allowing(&lab, rules);
    let unanswered = hex::encode(egress_tests::dns::query(name("silent.example"), RecordType::A));
    probe.expect(format!("udp-hex {MOCK_DNS}:53 {unanswered}"), "ok");
    for name in ["missing.example", "broken.example", "loop.example"] {
        probe.expect(format!("resolve {name}"), "unresolved");
    }
    probe.expect("get listed.example:80", "200");
}

#[test]
fn search_domains_cause_no_denial_under_glibc() {
    let lab = Lab::new();
    lookup::use_search_domains(&lab);
    let fetch = ["probe", "get", "listed.example:80"];
    lab.guarded(ALLOW_LISTED, fetch).run().assert_stdout_has("200").assert_no_denial();
    lookup::assert_only_bare_lookups_try_suffixes(&lab, lab.bare(fetch));
}

#[test]
fn a_reply_comes_from_whichever_server_was_asked() {
    let lab = Lab::new();
    let mut probe = lab.guarded(ALLOW_LISTED, ["probe"]).probe();
    for server in [DNSMASQ, UNLISTED_V4, UNLISTED_V6, "127.0.0.53", "::1"] {
        let reply = lookup::over_udp(&mut probe, server, name(LISTED), RecordType::A);
        assert_eq!(lookup::addresses(&reply), [LISTED_V4]);
        let replies = lookup::over_tcp(&mut probe, server, &[LISTED]);
        assert_eq!(lookup::addresses(&replies[0]), [LISTED_V4]);
    }
}

#[test]
fn a_big_answer_is_truncated_and_comes_whole_over_tcp() {
    let lab = Lab::new();
    lab.mock_dns(|question| question.answer(60, (0..100).map(nth_public_address)));
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    let reply = lookup::over_udp(&mut probe, MOCK_DNS, name(LISTED), RecordType::A);
    assert!(reply.metadata.truncation);
    let replies = lookup::over_tcp(&mut probe, MOCK_DNS, &[LISTED]);
    assert_eq!(lookup::addresses(&replies[0]).len(), 100);
    probe.expect("storm listed.example:7000 1 1", "ok");
    assert_eq!(lab.take_received().connections.len(), 100);
}

#[test]
fn a_missing_family_is_an_empty_noerror() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, ONLY_V4);
    let reply = lookup::over_udp(&mut probe, DNSMASQ, name(ONLY_V4), RecordType::AAAA);
    assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
    assert_eq!(reply.answers, []);
    probe.finish().assert_no_denial();
}

#[test]
fn a_name_in_the_hosts_file_counts_as_an_answer() {
    let lab = Lab::new();
    lab.write("/etc/hosts", format!("{OTHER_V4} pinned.example\n{UNLISTED_V4} other.example\n"));
    let mut probe = probe_allowing(&lab, "pinned.example");
    probe.expect("get pinned.example:80", "200");
    probe.expect("get other.example:80", "EPERM");
}

#[test]
fn a_listed_name_that_points_inward_is_refused() {
    let lab = Lab::new();
    let request = "get rebinding.example:8080";
    lab.bare(["probe"]).probe().expect(request, "200");
    lab.take_received();
    for user in User::BOTH {
        let sandbox = lab.guarded(["--allow", "rebinding.example:8080"], ["probe"]);
        let mut probe = sandbox.user(user).probe();
        probe.expect(request, "unresolved");
        probe.expect("get 127.0.0.1:8080", "EPERM");
        probe.finish().assert_denied("rebinding");
        lab.take_received().assert_nothing();
    }
}

#[test]
fn internal_addresses_are_dropped_from_a_mixed_answer() {
    const INTERNAL: [&str; 6] =
        ["127.0.0.1", PRIVATE_V4, METADATA_V4, HOST_PUBLIC_V4, "::ffff:10.1.2.3", PRIVATE_V6];
    let lab = Lab::new();
    lab.mock_dns(|question| question.answer(60, INTERNAL.iter().chain([&LISTED_V4])));
    lab.bare(["probe", "resolve", LISTED]).run().assert_stdout_has(METADATA_V4);
    for user in User::BOTH {
        let sandbox = lab.guarded(["--allow", "listed.example:8080"], ["probe"]);
        let mut probe = sandbox.user(user).probe();
        probe.expect("resolve listed.example", LISTED_V4);
        probe.expect("get listed.example:8080", "200");
        for address in INTERNAL {
            probe.expect(format!("get {}", at(address, 8080)), "EPERM");
        }
    }
}

#[test]
fn an_https_record_offers_no_encrypted_hello_and_no_address() {
    const ECH_CONFIG: &[u8] = b"\0\x0bhidden-name";
    let lab = Lab::new();
    lab.mock_dns(|question| {
        if question.kind != RecordType::HTTPS {
            return question.answer(60, [LISTED_V4]);
        }
        let parameter = |key, value: &[u8]| [&[0, key, 0, value.len() as u8], value].concat();
        let (priority_and_target, hint) = (vec![0, 1, 0], parameter(4, &octets(UNLISTED_V4)));
        let bytes = [priority_and_target, parameter(1, b"\x02h2"), hint, parameter(5, ECH_CONFIG)];
        let (code, rdata) = (RecordType::HTTPS, NULL::with(bytes.concat()));
        Reply::Records(vec![Record::from_rdata(name(LISTED), 60, RData::Unknown { code, rdata })])
    });
    let steering = |probe: &mut _| {
        let reply = lookup::over_udp(probe, MOCK_DNS, name(LISTED), RecordType::HTTPS);
        assert_eq!(reply.metadata.response_code, ResponseCode::NoError);
        let bytes = reply.to_vec().unwrap();
        [ECH_CONFIG, &octets(UNLISTED_V4)].map(|part| position(&bytes, part).is_some())
    };
    assert_eq!(steering(&mut lab.bare(["probe"]).probe()), [true, true]);
    let mut probe = lab.guarded(ALLOW_LISTED, ["probe"]).probe();
    assert_eq!(steering(&mut probe), [false, false]);
    probe.expect(format!("connect {UNLISTED_V4}:443"), "EPERM");
}

/// A refused UDP socket is aimed at port 49151, which the kernel may also pick for the resolver.
#[test]
fn the_resolver_works_whichever_port_is_free() {
    let lab = Lab::with_dns_only();
    lab.tune_host("ipv4/ip_local_port_range", "49151 49156");
    for _ in 0..20 {
        let lookup = ["probe", "resolve", LISTED];
        lab.guarded(ALLOW_LISTED, lookup).run().assert_stdout_has(LISTED_V4);
    }
}

#[test]
fn an_upstream_that_does_not_know_edns_is_asked_without() {
    let lab = Lab::with_dns_only();
    lab.mock_dns(|question| match question.has_edns {
        true => Reply::NotUnderstood,
        false => question.answer(60, [LISTED_V4]),
    });
    lab.guarded(ALLOW_LISTED, ["probe", "resolve", LISTED]).run().assert_stdout_has(LISTED_V4);
}

#[test]
fn use_vc_keeps_lookups_on_tcp() {
    let lab = Lab::with_dns_only();
    lab.mock_dns(|question| question.answer(60, [LISTED_V4]));
    lab.write("/etc/resolv.conf", format!("nameserver {MOCK_DNS}\noptions use-vc\n"));
    lab.guarded(ALLOW_LISTED, ["probe", "resolve", LISTED]).run().assert_stdout_has(LISTED_V4);
    assert!(lab.take_received().questions.iter().all(|question| question.over_tcp));
}
