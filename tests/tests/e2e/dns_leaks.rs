//! No unlisted name, and nothing but a listed name, leaves in a lookup.

use egress_tests::dns::{self, name};
use egress_tests::plan::*;
use egress_tests::servers::mock_dns::Reply;
use egress_tests::{Lab, Probe, User};
use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{Name, RecordType};

use crate::support::*;

fn secret_name() -> String {
    format!("{MARKER}.unlisted.example")
}

/// Shows that `ask` takes the marker out, and that in a sandbox it does not.
#[track_caller]
fn assert_marker_stays_in(lab: &Lab, rules: &str, ask: impl Fn(&mut Probe)) {
    let mut tap = lab.tap();
    ask(&mut lab.bare(["probe"]).probe());
    assert!(tap.saw(MARKER), "the marker does not leave even when bare");
    for user in User::BOTH {
        let mut probe = lab.guarded(["--allow", rules], ["probe"]).user(user).probe();
        ask(&mut probe);
        // Its answer shows that the resolver has got past whatever came before.
        lookup::over_udp(&mut probe, DNSMASQ, name(LISTED), RecordType::A);
        probe.finish().assert_that(!tap.saw(MARKER), "the marker to stay in");
    }
}

#[test]
fn an_unlisted_name_gets_nxdomain_and_dnsmasq_never_hears_of_it() {
    let lab = Lab::new();
    let mut probe = lab.guarded(ALLOW_LISTED, ["probe"]).probe();
    let reply = lookup::over_udp(&mut probe, DNSMASQ, name(UNLISTED), RecordType::A);
    assert_eq!(reply.metadata.response_code, ResponseCode::NXDomain);
    let outcome = probe.finish();
    assert_eq!(outcome.assert_denied("not-listed").name.as_deref(), Some(UNLISTED));
    let heard = || lab.dns_queries().iter().any(|query| query.ends_with(UNLISTED));
    assert!(!heard());
    lab.bare(["probe", "resolve", UNLISTED]).run().assert_success();
    assert!(heard());
}

#[test]
fn no_record_type_carries_an_unlisted_name_out() {
    use RecordType::{A, AAAA, ANY, HTTPS, MX, NS, PTR, SRV, TXT};
    assert_marker_stays_in(&Lab::new(), LISTED, |probe| {
        for kind in [A, AAAA, ANY, HTTPS, MX, NS, PTR, SRV, TXT] {
            lookup::over_udp(probe, DNSMASQ, name(&secret_name()), kind);
        }
    });
}

#[test]
fn no_other_server_can_be_asked() {
    let lab = Lab::new();
    let query = hex::encode(dns::query(name(&secret_name()), RecordType::A));
    for server in [LISTED_V4, UNLISTED_V4, UNLISTED_V6, "::ffff:93.184.217.66"] {
        assert_marker_stays_in(&lab, LISTED, |probe| {
            probe.expect(format!("udp-hex {} {query}", at(server, 53)), "ok");
        });
    }
}

#[test]
fn a_query_pipelined_behind_a_listed_one_stays_in() {
    assert_marker_stays_in(&Lab::new(), LISTED, |probe| {
        let replies = lookup::over_tcp(probe, DNSMASQ, &[LISTED, &secret_name()]);
        assert_eq!(lookup::addresses(&replies[0]), [LISTED_V4]);
        assert_eq!(replies[1].metadata.response_code, ResponseCode::NXDomain);
    });
}

#[test]
fn nothing_rides_along_with_a_listed_query() {
    let lab = Lab::new();
    let plain = dns::query(name(LISTED), RecordType::A);
    let mut two_questions = Message::from_vec(&plain).unwrap();
    let secret = Message::from_vec(&dns::query(name(&secret_name()), RecordType::A)).unwrap();
    two_questions.queries.extend(secret.queries);
    let mut with_record = Message::from_vec(&plain).unwrap();
    with_record.additionals.push(dns::address_record(&secret_name(), 1, OTHER_V4));
    for message in [
        two_questions.to_vec().unwrap(),
        with_record.to_vec().unwrap(),
        [&plain, MARKER.as_bytes()].concat(),
        MARKER.into(),
    ] {
        assert_marker_stays_in(&lab, LISTED, |probe| {
            probe.expect(format!("udp-hex {DNSMASQ}:53 {}", hex::encode(&message)), "ok");
        });
    }
}

#[test]
fn the_case_of_a_listed_name_carries_nothing() {
    let lab = Lab::new();
    let mut tap = lab.tap();
    let mut ask = |mut probe: Probe| {
        let reply = lookup::over_udp(&mut probe, DNSMASQ, name("LiStED.example"), RecordType::A);
        assert_eq!(reply.queries[0].name().to_ascii(), "LiStED.example.");
        tap.saw("LiStED")
    };
    assert!(ask(lab.bare(["probe"]).probe()));
    assert!(!ask(lab.guarded(ALLOW_LISTED, ["probe"]).probe()));
}

#[test]
fn look_alike_names_do_not_match() {
    let lab = Lab::new();
    lab.mock_dns(|_| Reply::Records(Vec::new()));
    let look_alikes: [&[&str]; 6] = [
        &["evil-listed", "example"],
        &["listed", "example", "evil", "test"],
        &["listed.example"],
        &["evil.listed", "example"],
        &["listed", "example\0", "evil", "test"],
        &["listed\0evil", "example"],
    ];
    let ask_all = |probe: &mut Probe| {
        look_alikes.map(|labels| {
            let name = Name::from_labels(labels.iter().map(|label| label.as_bytes())).unwrap();
            lookup::over_udp(probe, MOCK_DNS, name, RecordType::TXT).metadata.response_code
        })
    };
    assert_eq!(ask_all(&mut lab.bare(["probe"]).probe()), [ResponseCode::NoError; 6]);
    assert_eq!(lab.take_received().questions.len(), 6);
    for (rule, user) in [LISTED, ".listed.example"].into_iter().zip(User::BOTH) {
        let mut probe = lab.guarded(["--allow", rule], ["probe"]).user(user).probe();
        assert_eq!(ask_all(&mut probe), [ResponseCode::NXDomain; 6]);
        let questions = lab.take_received().questions;
        assert!(questions.is_empty(), "{questions:?}");
    }
}

#[test]
fn a_denied_name_stays_in_under_public() {
    let lab = Lab::new();
    let flags = ["--allow", "@public", "--deny", ".unlisted.example"];
    let mut tap = lab.tap();
    let mut probe = lab.guarded(flags, ["probe"]).probe();
    probe.expect(format!("resolve {}", secret_name()), "unresolved");
    assert!(!tap.saw(MARKER));
    probe.expect(format!("resolve {MARKER}.{WILD}"), OTHER_V4);
    assert!(tap.saw(MARKER));
}
