//! Generated lists, URLs and logs. The same size always gives the same text.

use std::io::{self, Write};
use std::net::Ipv4Addr;

use serde_json::json;

/// A number that looks unrelated to its neighbours.
fn scatter(number: u32) -> u32 {
    number.wrapping_mul(0x9e37_79b1).rotate_left(13).wrapping_mul(0x85eb_ca6b)
}

fn domain(number: u32) -> String {
    const WORDS: [&str; 5] = ["shop", "cloud-storage", "news", "x", "international-media"];
    let bits = scatter(number);
    format!("{}{bits:x}.example", WORDS[bits as usize % WORDS.len()])
}

fn host(number: u32) -> String {
    const PREFIXES: [&str; 4] = ["www", "api", "static.eu-west-1", "cdn"];
    format!("{}.{}", PREFIXES[number as usize % PREFIXES.len()], domain(number))
}

fn address(number: u32) -> Ipv4Addr {
    Ipv4Addr::from_bits(94 << 24 | scatter(number) >> 8)
}

fn lines(count: u32, line: impl Fn(u32) -> String) -> String {
    (0..count).map(|number| line(number) + "\n").collect()
}

/// Of every ten, seven are names, two are wildcards and one is an address.
pub fn rules(count: u32) -> String {
    lines(count, |number| match number % 10 {
        0 => format!("*.{}", domain(number)),
        1 => format!(".{}", domain(number)),
        2 => format!("{}:5432", address(number)),
        _ => host(number),
    })
}

pub fn squid_domains(count: u32) -> String {
    lines(
        count,
        |number| if number % 2 == 0 { host(number) } else { format!(".{}", domain(number)) },
    )
}

/// Half of them are for hosts from all over [`rules`] of that size, and half for others.
pub fn urls(count: u32, rules: u32) -> String {
    lines(count, |number| {
        let host = host(if number % 2 == 0 { scatter(number) % rules } else { rules + number });
        format!("https://{host}/docs/{number}/index.html?page={}", number % 50)
    })
}

/// Connections to 2,000 hosts, and in every tenth record a refused name that is seen only once.
pub fn write_log(mut out: impl Write, bytes: u64) -> io::Result<()> {
    const HOSTS: u32 = 2000;
    let mut written = 0;
    for number in 0.. {
        let mut record = json!({
            "time": "2026-01-01T00:00:00.123456Z", "sandbox": "0a1b2c3d", "pid": 1000 + number % 500,
            "command": (["curl", "node", "python3"][number as usize % 3]),
            "verdict": "deny", "reason": "not-listed", "rule": null, "name": host(HOSTS + number),
            "address": null, "port": null, "protocol": "dns",
        });
        if number % 10 != 0 {
            let known = scatter(number) % HOSTS;
            for (key, value) in [
                ("verdict", json!("allow")),
                ("reason", json!("allowed")),
                ("rule", json!(host(known))),
                ("name", json!(host(known))),
                ("address", json!(address(known))),
                ("port", json!(443)),
                ("protocol", json!("tcp")),
            ] {
                record[key] = value;
            }
        }
        let line = record.to_string() + "\n";
        out.write_all(line.as_bytes())?;
        written += line.len() as u64;
        if written >= bytes {
            break;
        }
    }
    out.flush()
}
