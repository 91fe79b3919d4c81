//! DNS as a client on the wire sees it, with no resolver library between.

use std::io::Write;

use egress_tests::plan::DNSMASQ;
use egress_tests::{Job, Lab, Probe, dns};
use hickory_proto::op::Message;
use hickory_proto::rr::{Name, RecordType};

use super::at;

/// Also checks that the reply seems to come from `server`, as musl does.
#[track_caller]
pub fn over_udp(probe: &mut Probe, server: &str, name: Name, kind: RecordType) -> Message {
    let (server, query) = (at(server, 53), hex::encode(dns::query(name, kind)));
    let answer = probe.ask(format!("udp-exchange {server} {query}"));
    let (source, reply) = answer.split_once(' ').unwrap_or((&answer, ""));
    assert_eq!(source, server);
    let reply = hex::decode(reply).expect("hex");
    assert!(reply.len() <= 512, "{} bytes without EDNS", reply.len());
    Message::from_vec(&reply).expect("a DNS message")
}

/// Sends all the queries in one write, and returns the replies in the order of `names`.
#[track_caller]
pub fn over_tcp(probe: &mut Probe, server: &str, names: &[&str]) -> Vec<Message> {
    let query = |name: &&str| dns::with_length(&dns::query(dns::name(name), RecordType::A));
    let mut wire = probe.open(at(server, 53));
    wire.0.expect("peer", &at(server, 53));
    let queries: Vec<u8> = names.iter().flat_map(query).collect();
    wire.write_all(&queries).expect("send the queries");
    let mut read = || Message::from_vec(&dns::read_from_stream(&mut wire).expect("a reply"));
    let mut replies: Vec<_> = names.iter().map(|_| read().expect("a DNS message")).collect();
    replies.sort_by_key(|reply| {
        let is_asked = |name: &&str| dns::name(name) == *reply.queries[0].name();
        names.iter().position(is_asked)
    });
    replies
}

pub fn addresses(reply: &Message) -> Vec<String> {
    let addresses = reply.answers.iter().filter_map(|record| record.data.ip_addr());
    addresses.map(|address| address.to_string()).collect()
}

/// Sets the host up as a Kubernetes pod is, so that each lookup is first tried with suffixes.
pub fn use_search_domains(lab: &Lab) {
    let search = "search team.svc.cluster.example svc.cluster.example\noptions ndots:5";
    lab.write("/etc/resolv.conf", format!("nameserver {DNSMASQ}\n{search}\n"));
}

/// No suffixed name has reached dnsmasq so far, and `bare` shows that the client does try them.
#[track_caller]
pub fn assert_only_bare_lookups_try_suffixes(lab: &Lab, bare: Job) {
    let suffixed = || lab.dns_queries().iter().any(|query| query.contains("cluster"));
    assert!(!suffixed(), "{:?}", lab.dns_queries());
    bare.run().assert_success();
    assert!(suffixed(), "this client ignores the search list");
}
