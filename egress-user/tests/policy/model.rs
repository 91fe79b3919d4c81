//! Generated policies, compared with a model that goes through the rules one by one.

use crate::with;
use egress::policy::{DeniedName, PortTable};
use egress::{Name, Policy};
use egress_common::{Access, Address, Port, Protocol};
use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::net::IpAddr;
use std::sync::Arc;

const PORTS: [&str; 8] = ["", ":*", ":80", ":443", ":22-443", ":400-500/udp", ":443/tcp", ":*/udp"];

/// Each with the kind of rule that allowing it is, and whether it is public.
const RANGES: [(&str, Access, bool); 12] = [
    ("0.0.0.0/0", Access::RANGE, true),
    ("8.0.0.0/6", Access::RANGE, true),
    ("8.8.8.0/24", Access::RANGE, true),
    ("8.8.8.8/32", Access::EXACT_ADDRESS, true),
    ("10.0.0.0/8", Access::INTERNAL_RANGE, false),
    ("10.0.0.0/30", Access::INTERNAL_RANGE, false),
    ("10.0.0.1/32", Access::EXACT_ADDRESS, false),
    ("::/0", Access::RANGE, true),
    ("::/8", Access::RANGE, true),
    ("2600::/16", Access::RANGE, true),
    ("fd00::/8", Access::INTERNAL_RANGE, false),
    ("fd00::1/128", Access::EXACT_ADDRESS, false),
];
const ADDRESSES: [&str; 10] = [
    "1.1.1.1", "8.8.8.8", "8.8.8.9", "9.0.0.1", "10.0.0.1", "10.0.0.4", "::1", "2600::1",
    "fd00::1", "fd00::2",
];

#[derive(Clone, Debug)]
struct ModelRule {
    deny: bool,
    host: String,
    ports: &'static str,
}

impl ModelRule {
    fn covers_port(&self, port: Port) -> bool {
        let (tcp, number) = (port.protocol() == Some(Protocol::Tcp), port.number());
        let unmarked = tcp || self.deny;
        match self.ports {
            "" => self.deny || tcp && [80, 443].contains(&number),
            ":*" => unmarked,
            ":80" => unmarked && number == 80,
            ":443" => unmarked && number == 443,
            ":22-443" => unmarked && (22..=443).contains(&number),
            ":400-500/udp" => !tcp && (400..=500).contains(&number),
            ":443/tcp" => tcp && number == 443,
            _ => !tcp,
        }
    }

    fn covers_name(&self, name: &str) -> bool {
        let base = self.host.trim_start_matches(['*', '.']);
        let below = name.strip_suffix(base).and_then(|rest| rest.strip_suffix('.'));
        match self.host.strip_suffix(base).unwrap() {
            "" => name == base,
            "*." => below.is_some_and(|labels| !labels.contains('.')),
            "**." => below.is_some(),
            _ => name == base || below.is_some(),
        }
    }

    fn access(&self, port: Port, kind: Access, listed: bool) -> Access {
        let mut access = Access::empty();
        access.set(if self.deny { Access::DENIED } else { kind }, self.covers_port(port));
        access.set(Access::LISTED, listed && !self.deny);
        access
    }
}

fn rules(host: impl Strategy<Value = String>) -> impl Strategy<Value = Vec<ModelRule>> {
    let rule = (any::<bool>(), host, select(&PORTS[..]));
    vec(rule.prop_map(|(deny, host, ports)| ModelRule { deny, host, ports }), 0..10)
}

fn name_rules() -> impl Strategy<Value = Vec<ModelRule>> {
    rules(r"(|\*\.|\*\*\.|\.)([ab]\.){1,3}test")
}

fn build(rules: &[ModelRule]) -> Policy {
    let add = |builder, rule: &ModelRule| {
        let key = if rule.deny { "deny" } else { "allow" };
        with(builder, key, &format!("{}{}", rule.host, rule.ports)).unwrap()
    };
    rules.iter().fold(Policy::builder(), add).build()
}

fn ports() -> impl Iterator<Item = Port> {
    let numbers = [0, 21, 22, 80, 399, 400, 443, 444, 500, 501, u16::MAX];
    numbers.into_iter().flat_map(|number| [Port::tcp(number), Port::udp(number)])
}

/// What the kernel's trie of addresses does.
pub fn longest_match(
    tables: impl Iterator<Item = (Address, u8, Arc<PortTable>)>,
    address: Address,
) -> Arc<PortTable> {
    let common = |first: Address| (first.to_bits() ^ address.to_bits()).leading_zeros();
    let covering = tables.filter(|(first, len, _)| common(*first) >= u32::from(*len));
    covering.max_by_key(|(_, len, _)| *len).expect("an entry of length 0").2
}

/// What the kernel's trie of denied names does.
fn longest_denial(policy: &Policy, asked: &str) -> Arc<PortTable> {
    let matching = policy.denied_names().filter_map(|entry| match entry {
        DeniedName::Exact { name, table } => {
            (name.as_str() == asked).then_some((usize::MAX, table))
        }
        DeniedName::Below { suffix, one_label, deeper } => {
            let labels = asked.strip_suffix(&format!(".{suffix}"))?;
            Some((suffix.as_str().len(), if labels.contains('.') { deeper } else { one_label }))
        }
    });
    matching.max_by_key(|(len, _)| *len).map(|(_, table)| table).unwrap_or_default()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn name_tables_agree(rules in name_rules(), names in vec(r"([ab]\.){0,5}test", 8)) {
        let policy = build(&rules);
        for text in names {
            let table = policy.name_table(&text.parse::<Name>().unwrap());
            for port in ports() {
                let covering = rules.iter().filter(|rule| rule.covers_name(&text));
                let expected: Access = covering.map(|rule| rule.access(port, Access::NAME, true)).collect();
                prop_assert_eq!(table.get(port), expected);
                let in_runs: Vec<_> = table.runs().filter(|(run, _)| run.contains(&port)).map(|run| run.1).collect();
                prop_assert_eq!(in_runs, Vec::from_iter((!expected.is_empty()).then_some(expected)));
            }
            prop_assert_eq!(&*longest_denial(&policy, &text), &table.masked(Access::DENIED));
        }
        for port in ports() {
            let denied = rules.iter().any(|rule| rule.deny && rule.covers_port(port));
            let access = policy.address_table(Address::LOOPBACK_V4).get(port);
            prop_assert_eq!(access.contains(Access::NAMES_DENIED), denied);
        }
    }

    #[test]
    fn address_tables_agree(rules in rules(select(&RANGES[..]).prop_map(|range| range.0.to_owned()))) {
        let policy = build(&rules);
        for address in ADDRESSES.map(|text| text.parse::<IpAddr>().unwrap()) {
            let table = policy.address_table(address.into());
            prop_assert_eq!(&table, &longest_match(policy.address_tables(), address.into()));
            for port in ports() {
                let covering = rules.iter().filter(|rule| rule.host.parse::<IpNet>().unwrap().contains(&address));
                let expected = covering.map(|rule| {
                    let (_, kind, public) = RANGES.iter().find(|range| range.0 == rule.host).unwrap();
                    rule.access(port, *kind, *public)
                });
                prop_assert_eq!(table.get(port), expected.collect::<Access>());
            }
        }
    }

    #[test]
    fn what_is_accepted_reads_back_the_same(
        key in select(&["allow", "deny", "allow_private", "listen"][..]),
        pieces in vec(select(&[
            "a", "B.example", ".", "*", "*.", "é", "10.0.0.0", "0.0.0.0", "::", "fd00::", "2002:", "1", "[", "]",
            "/", "/8", ":", ":*", ":443", "-500", "/udp", "/raw", "/tcp", "https://", "@", "@self", "@public",
            "localhost", "0x", "。",
        ][..]), 1..6),
    ) {
        if let Ok(builder) = with(Policy::builder(), key, &pieces.concat()) {
            let first = builder.build();
            let sent = serde_json::from_str(&serde_json::to_string(first.text()).unwrap()).unwrap();
            let second = Policy::from_text(sent).unwrap();
            prop_assert_eq!(first.text(), second.text());
            prop_assert_eq!(first.address_table(Address::LOOPBACK_V4), second.address_table(Address::LOOPBACK_V4));
        }
    }

    #[test]
    fn an_empty_policy_refuses_any_text(start in "(|http://|https://|http:)", rest in r"[ -~é。\x00\t]{0,24}") {
        prop_assert!(Policy::builder().build().check_target(&(start + &rest)).is_err());
    }

    #[test]
    fn a_url_leads_where_the_parser_says(url in r"https?://(a|1|b\.c|:|:8|@|/|\\|\?|#|%2f|\[|::1\]|\t| ){0,8}") {
        let found = match Policy::builder().audit().build().check_url(&url) {
            Ok(permit) => Some((permit.host, permit.port)),
            Err(violation) => violation.host.zip(violation.port),
        };
        let expected = url::Url::parse(&url).ok().and_then(|url| {
            let host = match url.host()? {
                url::Host::Domain(name) => egress::Host::Name(name.parse().ok()?),
                url::Host::Ipv4(address) => egress::Host::Address(address.into()),
                url::Host::Ipv6(address) => egress::Host::Address(address.into()),
            };
            Some((host, url.port_or_known_default()?))
        });
        prop_assert_eq!(found, expected);
    }
}
