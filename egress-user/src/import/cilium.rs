//! Cilium's network policies. There `*` stays within one label and `**.` spans several, as here,
//! and a rule with no ports covers every port and protocol.

use super::translation::{host, range};
use super::{Part, Translation, for_one_workload, items, other_keys, strings, yaml_documents};
use crate::policy::Problem;
use crate::policy::ports::{EVERY_NUMBER, Ports, Suffix};
use crate::policy::rule::{Host, Reach};
use anyhow::{Context, ensure};
use serde_json::Value;

const TRANSLATED_PEERS: &[&str] = &["toFQDNs", "toCIDR", "toCIDRSet", "toEntities"];

pub fn translate(text: &str, only: Option<&str>, out: &mut Translation) -> anyhow::Result<()> {
    let documents = yaml_documents(text)?;
    let mut specs = Vec::new();
    for document in &documents {
        find_specs(document, &mut specs, out)?;
    }
    ensure!(!specs.is_empty(), "there is no CiliumNetworkPolicy in it");
    for spec in for_one_workload(&specs, only)? {
        for (number, rule) in (1..).zip(items(spec, "egress")?) {
            allow(&format!("egress rule {number}"), rule, out)?;
        }
        for (number, rule) in (1..).zip(items(spec, "egressDeny")?) {
            deny(&format!("egressDeny rule {number}"), rule, out)?;
        }
        if items(spec, "ingress")?.iter().any(|rule| other_keys(rule, &[]).next().is_some()) {
            out.leave_out("ingress", "inbound connections stay shut; open them with listen");
        }
    }
    Ok(())
}

fn find_specs<'a>(
    document: &'a Value,
    specs: &mut Vec<Part<'a, [&'a Value; 3]>>,
    out: &mut Translation,
) -> anyhow::Result<()> {
    let name = document["metadata"]["name"].as_str().unwrap_or("unnamed");
    match document["kind"].as_str().unwrap_or("a document with no kind") {
        "CiliumNetworkPolicy" | "CiliumClusterwideNetworkPolicy" => {
            let single = Some(&document["spec"]).filter(|spec| spec.is_object());
            let numbered =
                (1..).zip(items(document, "specs")?).map(|(n, spec)| (format!("{name}/{n}"), spec));
            for (name, spec) in
                single.map(|spec| (name.to_owned(), spec)).into_iter().chain(numbered)
            {
                let namespace = &document["metadata"]["namespace"];
                let workload = [namespace, &spec["endpointSelector"], &spec["nodeSelector"]];
                specs.push(Part { name, workload, content: spec });
            }
        }
        kind if kind.ends_with("List") => {
            items(document, "items")?.iter().try_for_each(|item| find_specs(item, specs, out))?;
        }
        _ if document.is_null() => {}
        kind @ "NetworkPolicy" => out.leave_out(format!("{kind} `{name}`"), "not a Cilium policy"),
        kind => out.remark(format!("{kind} `{name}`"), "not a network policy"),
    }
    Ok(())
}

fn allow(source: &str, rule: &Value, out: &mut Translation) -> anyhow::Result<()> {
    let to_ports = items(rule, "toPorts")?;
    let is_dns = |entry: &Value| !entry["rules"]["dns"].is_null();
    if !to_ports.is_empty() && to_ports.iter().all(is_dns) && rule["toFQDNs"].is_null() {
        out.remark(
            source,
            "lookups need no rule: egress answers them for the names that it allows",
        );
        return Ok(());
    }
    let known = [TRANSLATED_PEERS, &["toPorts"]].concat();
    let others: Vec<_> = other_keys(rule, &known).collect();
    if !others.is_empty() {
        out.leave_out(source, format!("egress has nothing like {}", others.join(" or ")));
        return Ok(());
    }
    let mut ports = if to_ports.is_empty() { both_protocols(Ports::EVERY) } else { Vec::new() };
    for entry in to_ports {
        match other_keys(entry, &["ports"]).next() {
            Some(key) => out.leave_out(
                format!("{source}, toPorts with {key}"),
                "egress does not look inside requests",
            ),
            None => ports.extend(port_list(entry, &mut |why| out.leave_out(source, why))?),
        }
    }
    if TRANSLATED_PEERS.iter().all(|key| rule[key].is_null()) && !to_ports.is_empty() {
        out.leave_out(source, "it names no destination; for every public host use @public");
    }
    for selector in items(rule, "toFQDNs")? {
        let (text, host) = match (selector["matchName"].as_str(), selector["matchPattern"].as_str())
        {
            (Some(name), None) => (name, host(Reach::Exact, name.trim())),
            (None, Some(pattern)) => (pattern, pattern_host(pattern.trim())),
            _ => anyhow::bail!("{source}: a toFQDNs entry has either matchName or matchPattern"),
        };
        out.allow(format!("{source}, `{text}`"), host, &ports);
    }
    for cidr in strings(rule, "toCIDR")? {
        out.allow(format!("{source}, `{cidr}`"), range(cidr), &ports);
    }
    for set in items(rule, "toCIDRSet")? {
        let Some(cidr) = set["cidr"].as_str() else {
            out.leave_out(source, "only the cluster knows what a CIDR group holds");
            continue;
        };
        out.allow(format!("{source}, `{cidr}`"), range(cidr), &ports);
        for except in strings(set, "except")? {
            let source = format!("{source}, except `{except}`");
            out.deny(&source, range(except), &ports);
            out.remark(source, "now a deny rule, which also wins over other allow rules");
        }
    }
    for entity in strings(rule, "toEntities")? {
        let source = format!("{source}, entity `{entity}`");
        if matches!(entity, "world" | "all") {
            out.allow(&source, Ok(Host::Public), &ports);
            out.remark(source, "internal ranges stay shut");
        } else {
            out.leave_out(source, "only the cluster knows its addresses");
        }
    }
    Ok(())
}

fn deny(source: &str, rule: &Value, out: &mut Translation) -> anyhow::Result<()> {
    let to_ports = items(rule, "toPorts")?;
    let mut ports = if to_ports.is_empty() { vec![None] } else { Vec::new() };
    for entry in to_ports {
        ports.extend(port_list(entry, &mut |why| out.lose_restriction(source, why))?);
    }
    for key in other_keys(rule, &["toCIDR", "toCIDRSet", "toEntities", "toPorts"]) {
        out.lose_restriction(source, format!("egress has nothing like {key}"));
    }
    if other_keys(rule, &["toPorts"]).next().is_none() && !to_ports.is_empty() {
        out.deny_everything(source, &ports);
    }
    for cidr in strings(rule, "toCIDR")? {
        out.deny(format!("{source}, `{cidr}`"), range(cidr), &ports);
    }
    for set in items(rule, "toCIDRSet")? {
        let cidr = set["cidr"].as_str().unwrap_or("a CIDR group");
        out.deny(format!("{source}, `{cidr}`"), range(cidr), &ports);
        for except in strings(set, "except")? {
            out.leave_out(format!("{source}, except `{except}`"), "a deny rule has no exceptions");
        }
    }
    for entity in strings(rule, "toEntities")? {
        match entity {
            "world" | "all" => out.deny_everything(source, &ports),
            _ => out.lose_restriction(
                format!("{source}, entity `{entity}`"),
                "only the cluster knows its addresses",
            ),
        }
    }
    Ok(())
}

fn pattern_host(pattern: &str) -> Result<Host, Problem> {
    let rest = pattern.trim_start_matches('*');
    match (pattern.len() - rest.len(), rest.strip_prefix('.')) {
        (1.., _) if matches!(rest, "" | ".") => Ok(Host::Public),
        (1, Some(suffix)) => host(Reach::OneLabel, suffix),
        (2.., Some(suffix)) => host(Reach::Below, suffix),
        _ => host(Reach::Exact, pattern),
    }
}

fn both_protocols(ports: Ports) -> Vec<Option<Ports>> {
    [Suffix::Tcp, Suffix::Udp]
        .map(|suffix| Some(Ports { suffix: Some(suffix), ..ports.clone() }))
        .into()
}

/// The ports of one `toPorts` entry. Those with no counterpart go to `report`.
fn port_list(entry: &Value, report: &mut dyn FnMut(String)) -> anyhow::Result<Vec<Option<Ports>>> {
    let listed = items(entry, "ports")?;
    let mut all = if listed.is_empty() { both_protocols(Ports::EVERY) } else { Vec::new() };
    for port in listed {
        let numbers = match (number(&port["port"]), number(&port["endPort"])) {
            (Some(0), Some(0)) => EVERY_NUMBER,
            (Some(only), Some(0)) => only..=only,
            (Some(first), Some(last)) if first <= last => first.max(1)..=last,
            _ => {
                report(format!("port {} is not a number or a range", port["port"]));
                continue;
            }
        };
        let protocol = port.get("protocol").map_or(Some("ANY"), Value::as_str);
        match protocol.context("protocol must be a string")?.to_ascii_uppercase().as_str() {
            "TCP" => all.push(Some(Ports { numbers, suffix: Some(Suffix::Tcp) })),
            "UDP" => all.push(Some(Ports { numbers, suffix: Some(Suffix::Udp) })),
            "ANY" | "" => all.extend(both_protocols(Ports { numbers, suffix: None })),
            other => report(format!("egress has no rules for {other}")),
        }
    }
    Ok(all)
}

/// A port, quoted or not. One that is absent is 0, as in Cilium.
fn number(value: &Value) -> Option<u16> {
    match value {
        Value::Null => Some(0),
        Value::String(digits) => digits.parse().ok(),
        _ => value.as_u64()?.try_into().ok(),
    }
}
