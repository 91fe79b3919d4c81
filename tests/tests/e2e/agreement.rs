//! `egress check` and the kernel give the same verdict, for generated policies and addresses.

use std::cell::Cell;
use std::net::{IpAddr, SocketAddr};

use egress_tests::Lab;
use egress_tests::plan::*;
use ipnet::IpNet;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::Value;

/// Rules and targets cluster round these, so that they overlap often.
const ANCHORS: [&str; 16] = [
    LISTED_V4,
    LISTED_V6,
    UNLISTED_V4,
    UNLISTED_V6,
    PRIVATE_V4,
    PRIVATE_V6,
    METADATA_V4,
    HOST_PUBLIC_V4,
    "127.0.0.1",
    "::1",
    "100.100.100.200",
    "168.63.129.16",
    "192.0.0.9",
    "172.31.255.255",
    "224.0.0.1",
    "fd00:ec2::254",
];
const PORTS: [u16; 8] = [22, 80, 443, 999, 1000, 1005, 1010, 1011];
const PORT_RULES: [&str; 8] =
    ["", ":*", ":22", ":443", ":1000-1010", ":1005-2000", ":1000/udp", ":443/raw"];

/// An anchor, or an address that differs from one in a single bit.
fn address() -> impl Strategy<Value = IpAddr> {
    let flipped_bit = proptest::option::weighted(0.4, 0..32u32);
    (select(&ANCHORS), flipped_bit).prop_map(|(anchor, bit)| {
        let flip = bit.map_or(0, |bit| 1u32 << bit);
        match anchor.parse().unwrap() {
            IpAddr::V4(anchor) => IpAddr::V4((anchor.to_bits() ^ flip).into()),
            IpAddr::V6(anchor) => IpAddr::V6((anchor.to_bits() ^ u128::from(flip)).into()),
        }
    })
}

fn target() -> impl Strategy<Value = SocketAddr> {
    (address(), 0..8, select(&PORTS)).prop_map(|(address, disguise, port)| {
        let address = match (address, disguise) {
            (IpAddr::V4(plain), 0) => plain.to_ipv6_mapped().into(),
            (IpAddr::V4(plain), 1) => format!("64:ff9b::{plain}").parse().unwrap(),
            _ => address,
        };
        SocketAddr::new(address, port)
    })
}

fn range() -> impl Strategy<Value = String> {
    (address(), select(&[0, 0, 1, 8, 16, 24, 32])).prop_map(|(address, host_bits)| {
        let prefix = IpNet::from(address).max_prefix_len() - host_bits;
        match IpNet::new(address, prefix).unwrap().trunc() {
            IpNet::V4(range) => range.to_string(),
            IpNet::V6(range) => format!("[{range}]"),
        }
    })
}

fn flags() -> impl Strategy<Value = Vec<String>> {
    let flag = prop_oneof![
        6 => (range(), select(&PORT_RULES)).prop_map(|(to, ports)| format!("--allow={to}{ports}")),
        2 => (range(), select(&PORT_RULES[..7])).prop_map(|(to, ports)| format!("--deny={to}{ports}")),
        1 => select(&PORT_RULES).prop_map(|ports| format!("--allow=@public{ports}")),
    ];
    vec(flag, 0..16)
}

#[test]
fn check_and_the_kernel_agree() {
    let lab = Lab::with_dns_only();
    let (allowed, denied) = (Cell::new(0), Cell::new(0));
    let mut runner = TestRunner::new(Config {
        cases: 24,
        rng_seed: RngSeed::Fixed(0x6567_7265),
        max_shrink_iters: 20,
        failure_persistence: None,
        ..Config::default()
    });
    let result = runner.run(&(flags(), vec(target(), 80)), |(flags, targets)| {
        let input: String = targets.iter().map(|target| format!("{target}\n")).collect();
        let check = lab.bare(["egress", "check", "--json"]).args(&flags).args(["-"]);
        let check = check.input(input).run();
        prop_assert_eq!(check.stdout.lines().count(), targets.len(), "{}", check);
        let mut probe = lab.guarded(&flags, ["probe"]).probe();
        let mut expected_denials = Vec::new();
        for (target, line) in targets.iter().zip(check.stdout.lines()) {
            let verdict: Value = serde_json::from_str(line).unwrap();
            let passed = probe.ask(format!("begin-connect {target}")) != "EPERM";
            prop_assert_eq!(&verdict["allowed"], passed, "{}", line);
            (if passed { &allowed } else { &denied }).update(|count| count + 1);
            if !passed {
                expected_denials
                    .push((Some(target.port()), verdict["reason"].as_str().unwrap().into()));
            }
        }
        let log = probe.finish().log;
        let denials = log.denials().map(|denial| (denial.port, denial.reason.clone()));
        prop_assert_eq!(denials.collect::<Vec<(_, String)>>(), expected_denials, "{}", log.text);
        Ok(())
    });
    result.unwrap();
    assert!(allowed.get() > 100 && denied.get() > 100, "lopsided: {allowed:?} and {denied:?}");
}
