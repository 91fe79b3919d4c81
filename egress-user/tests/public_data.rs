//! `egress check` against IANA's special-purpose registries and the URL standard's test cases.
//!
//! `EGRESS_PUBLIC_DATA` names a folder that holds `iana-ipv4-special.csv`, `iana-ipv6-special.csv`
//! and web-platform-tests' `urltestdata.json`.

#[path = "commands/run.rs"]
pub mod run;

use ipnet::IpNet;
use serde_json::Value;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};

const CHECK: [&str; 5] = ["check", "--offline", "--json", "--allow", "@public:*"];
const INTERNAL: [&str; 5] = ["loopback", "private", "link-local", "metadata", "reserved"];

fn data(name: &str) -> PathBuf {
    Path::new(&std::env::var_os("EGRESS_PUBLIC_DATA").expect("set EGRESS_PUBLIC_DATA")).join(name)
}

/// Each block, and whether it is globally reachable.
fn registry() -> Vec<(IpNet, bool)> {
    let mut blocks = Vec::new();
    for name in ["iana-ipv4-special.csv", "iana-ipv6-special.csv"] {
        let mut table = csv::Reader::from_path(data(name)).unwrap();
        for row in table.deserialize::<std::collections::HashMap<String, String>>() {
            let row = row.unwrap();
            let listed = row["Address Block"].split([',', ' ']).filter(|word| word.contains('/'));
            blocks.extend(listed.map(|block| {
                (block.parse::<IpNet>().unwrap(), row["Globally Reachable"] == "True")
            }));
        }
    }
    blocks
}

fn is_public(address: IpAddr, registry: &[(IpNet, bool)]) -> bool {
    let address = match address.to_canonical() {
        IpAddr::V6(v6) if v6.segments()[0] == 0x2002 => {
            Ipv4Addr::from((v6.to_bits() >> 80) as u32).into()
        }
        IpAddr::V6(v6) if v6.to_bits() >> 32 == 0x64_ff9b << 64 => {
            Ipv4Addr::from(v6.to_bits() as u32).into()
        }
        other => other,
    };
    let holding = registry.iter().filter(|(block, _)| block.contains(&address));
    match (holding.max_by_key(|(block, _)| block.prefix_len()), address) {
        (Some((_, reachable)), _) => *reachable,
        (None, IpAddr::V4(v4)) => !v4.is_multicast(),
        (None, IpAddr::V6(v6)) => v6.segments()[0] >> 13 == 1,
    }
}

/// An address, its neighbours and, for IPv4, its three forms in IPv6.
fn around(address: IpAddr) -> Vec<IpAddr> {
    let near = [-1, 0, 1].into_iter();
    match address {
        IpAddr::V6(v6) => near
            .map(|step| Ipv6Addr::from(v6.to_bits().wrapping_add_signed(step.into())).into())
            .collect(),
        IpAddr::V4(v4) => near
            .map(|step| v4.to_bits().wrapping_add_signed(step))
            .flat_map(|bits| {
                let wide = u128::from(bits);
                let forms =
                    [0xffff << 32 | wide, 0x64_ff9b << 96 | wide, 0x2002 << 112 | wide << 80];
                forms
                    .map(|form| Ipv6Addr::from(form).into())
                    .into_iter()
                    .chain([Ipv4Addr::from(bits).into()])
            })
            .collect(),
    }
}

#[test]
#[ignore = "needs EGRESS_PUBLIC_DATA"]
fn the_edges_of_every_registered_block_agree() {
    let registry = registry();
    assert!(registry.len() >= 50);
    let edges = registry.iter().flat_map(|(block, _)| [block.network(), block.broadcast()]);
    let addresses: Vec<IpAddr> = edges.flat_map(around).collect();
    let input: String = addresses
        .iter()
        .map(|address| format!("http://{}/\n", SocketAddr::new(*address, 80)))
        .collect();
    let answers = run::egress(&[&CHECK[..], &["-"]].concat(), input).json_lines();
    assert_eq!(answers.len(), addresses.len());
    for (address, answer) in addresses.iter().zip(&answers) {
        let expected: &[_] = if is_public(*address, &registry) { &["allowed"] } else { &INTERNAL };
        assert!(expected.contains(&answer["reason"].as_str().unwrap()), "{answer}");
    }
    println!("{} addresses at the edges of {} blocks", addresses.len(), registry.len());
}

/// The host as `egress check` prints it, unless DNS could not hold such a name.
fn printed_host(hostname: &str) -> Option<String> {
    if let Ok(address) = hostname.trim_matches(['[', ']']).parse::<IpAddr>() {
        return Some(address.to_string());
    }
    let name = hostname.strip_suffix('.').unwrap_or(hostname);
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_label = |label: &str| (1..64).contains(&label.len()) && label.bytes().all(legal);
    name.split('.').all(is_label).then(|| name.to_owned())
}

#[test]
#[ignore = "needs EGRESS_PUBLIC_DATA"]
fn urls_lead_where_the_standard_says() {
    let text = std::fs::read_to_string(data("urltestdata.json")).unwrap();
    let cases: Vec<Value> = serde_json::from_str(&text).unwrap();
    let (mut checked, mut stricter, mut wrong) = (0, 0, Vec::new());
    for case in &cases {
        // A base matters only to input that has no scheme and authority of its own.
        let stands_alone = |input: &&str| {
            let absolute =
                ["http://", "https://"].iter().any(|start| input.to_lowercase().starts_with(start));
            absolute || case["base"].is_null()
        };
        let Some(input) = case["input"].as_str().filter(stands_alone) else { continue };
        let outcome = match input.contains('\0') {
            true => run::egress(&[&CHECK[..], &["-"]].concat(), input.replace('\n', "")),
            false => run::egress(&[&CHECK[..], &["--", input]].concat(), ""),
        };
        let [answer] = &outcome.json_lines()[..] else { panic!("{case}: {outcome:?}") };
        let default_port = match case["protocol"].as_str() {
            Some("http:") => Some(80),
            Some("https:") => Some(443),
            _ => None,
        };
        let agrees = match (default_port, case["hostname"].as_str().and_then(printed_host)) {
            (Some(default), Some(host)) => {
                let port = case["port"].as_str().unwrap().parse().unwrap_or(default);
                answer["host"] == host && answer["port"] == port
            }
            (Some(_), None) => {
                stricter += 1;
                answer["reason"] == "bad-url"
            }
            (None, _) => answer["reason"] == "bad-url" || answer["reason"] == "bad-scheme",
        };
        checked += 1;
        if !agrees {
            wrong.push(format!("{case}\n  {answer}"));
        }
    }
    println!("{checked} cases, of which {stricter} are valid URLs whose host is no DNS name");
    assert!(checked > 600 && wrong.is_empty(), "{}", wrong.join("\n"));
}
