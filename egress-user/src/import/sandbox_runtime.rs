//! sandbox-runtime's settings, alone or under `sandbox` in Claude Code's. There `*.example.com`
//! covers any depth, and an entry with no port covers every port.

use super::translation::host;
use super::{Translation, items, other_keys, strings};
use crate::policy::Problem;
use crate::policy::document::Key;
use crate::policy::paths::{self, PathList};
use crate::policy::ports::Ports;
use crate::policy::rule::{Host, Reach};
use anyhow::bail;
use serde_json::Value;
use std::path::{Path, PathBuf};

const NO_COUNTERPART: &str = "egress has no such setting";
const NETWORK_KEYS: &[&str] = &[
    "allowedDomains",
    "deniedDomains",
    "deniedDomainReasons",
    "deniedResolvedAddresses",
    "allowLocalBinding",
    "allowUnixSockets",
];

pub fn translate(text: &str, out: &mut Translation) -> anyhow::Result<()> {
    let file: Value = serde_json::from_str(text)?;
    let in_claude_code = file["sandbox"].is_object();
    let settings = if in_claude_code { &file["sandbox"] } else { &file };
    if !in_claude_code && !settings["network"].is_object() && !settings["filesystem"].is_object() {
        bail!("there is no `network`, `filesystem` or `sandbox` section");
    }
    network(&settings["network"], out)?;
    if settings["filesystem"].is_object() {
        filesystem(&settings["filesystem"], in_claude_code, out)?;
    }
    for key in other_keys(settings, &["network", "filesystem", "enabled", "$schema"]) {
        out.leave_out(key, NO_COUNTERPART);
    }
    if in_claude_code {
        permissions(&file["permissions"], out)?;
    }
    Ok(())
}

fn network(section: &Value, out: &mut Translation) -> anyhow::Result<()> {
    for entry in strings(section, "allowedDomains")? {
        allow_domain(&format!("allowedDomains `{entry}`"), entry, out);
    }
    for entry in strings(section, "deniedDomains")? {
        deny_domain(&format!("deniedDomains `{entry}`"), entry, out);
    }
    for entry in strings(section, "deniedResolvedAddresses")? {
        let source = format!("deniedResolvedAddresses `{entry}`");
        out.deny(source, super::translation::range(entry), &[None]);
    }
    if section["allowLocalBinding"] == true {
        out.allow("allowLocalBinding", Ok(Host::Inside), &[None]);
    }
    for entry in strings(section, "allowUnixSockets")? {
        match literal_path(entry) {
            Ok(path) => _ = out.add(Key::AllowUnix, path),
            Err(why) => out.leave_out(format!("allowUnixSockets `{entry}`"), why),
        }
    }
    for key in other_keys(section, NETWORK_KEYS) {
        out.leave_out(format!("network.{key}"), NO_COUNTERPART);
    }
    Ok(())
}

/// Claude Code adds the domains of its `WebFetch` permissions to the sandbox's lists.
fn permissions(section: &Value, out: &mut Translation) -> anyhow::Result<()> {
    for (list, add) in [("allow", allow_domain as fn(&str, &str, &mut _)), ("deny", deny_domain)] {
        for entry in items(section, list)?.iter().filter_map(Value::as_str) {
            let source = format!("permissions.{list} `{entry}`");
            match entry.strip_prefix("WebFetch(domain:").and_then(|rest| rest.strip_suffix(')')) {
                Some(domain) => add(&source, domain, out),
                None if entry.starts_with("Read(") || entry.starts_with("Edit(") => {
                    out.leave_out(source, "give its path to hide or write");
                }
                None => {}
            }
        }
    }
    Ok(())
}

fn allow_domain(source: &str, entry: &str, out: &mut Translation) {
    let (pattern, ports) = split_port(entry);
    out.allow(source, pattern_host(pattern), &[Some(ports)]);
}

fn deny_domain(source: &str, entry: &str, out: &mut Translation) {
    match split_port(entry) {
        ("*", ports) => out.deny_everything(source, &[Some(ports)]),
        (pattern, ports) => out.deny(source, pattern_host(pattern), &[Some(ports)]),
    }
}

fn split_port(entry: &str) -> (&str, Ports) {
    let entry = entry.trim();
    let split =
        entry.rsplit_once(':').filter(|(host, _)| host.ends_with(']') || !host.contains(':'));
    let split = split.and_then(|(host, port)| Some((host, Ports::one(port.parse().ok()?, None))));
    split.unwrap_or((entry, Ports::EVERY))
}

fn pattern_host(pattern: &str) -> Result<Host, Problem> {
    match pattern.strip_prefix("*.") {
        _ if pattern.contains('/') => Err(Problem::UrlPath),
        Some(suffix) => host(Reach::Below, suffix),
        None => host(Reach::Exact, pattern),
    }
}

fn filesystem(section: &Value, in_claude_code: bool, out: &mut Translation) -> anyhow::Result<()> {
    let mut writable = if in_claude_code { vec!["."] } else { Vec::new() };
    for entry in strings(section, "allowWrite")? {
        match literal_path(entry) {
            Ok(path) => writable.push(path),
            Err(why) => out.leave_out(format!("allowWrite `{entry}`"), why),
        }
    }
    if writable.is_empty() {
        out.remark("allowWrite", "nothing is writable, which `write = [\"/dev/null\"]` says");
        writable.push("/dev/null");
    }
    for path in &writable {
        out.add(Key::Write, path);
    }
    for entry in strings(section, "denyRead")? {
        match literal_path(entry) {
            Ok(path) => _ = out.add(Key::Hide, path),
            Err(why) => out.lose_restriction(format!("denyRead `{entry}`"), why),
        }
    }
    for entry in strings(section, "denyWrite")? {
        let source = format!("denyWrite `{entry}`");
        match literal_path(entry) {
            Ok(path) if writable.iter().any(|root| may_overlap(path, root)) => {
                out.add(Key::Hide, path);
                out.remark(source, "hidden, so it cannot be read either");
            }
            Ok(_) => out.remark(source, "outside the writable paths already"),
            Err(why) => out.lose_restriction(source, why),
        }
    }
    for key in other_keys(section, &["allowWrite", "denyRead", "denyWrite"]) {
        out.leave_out(format!("filesystem.{key}"), NO_COUNTERPART);
    }
    Ok(())
}

fn literal_path(entry: &str) -> Result<&str, &'static str> {
    let path = entry.strip_suffix("/**").unwrap_or(entry);
    if path.contains(['*', '?', '[']) {
        Err("paths here are literal, not patterns")
    } else if path.is_empty() || path.starts_with(['$', '@']) {
        Err("not a plain path")
    } else {
        Ok(path)
    }
}

/// Judged from the present working directory, which is where relative paths will be read.
fn may_overlap(a: &str, b: &str) -> bool {
    let absolute = |path| -> Option<PathBuf> {
        let home = std::env::home_dir();
        paths::expand(PathList::Write, Path::new(path), home.as_deref()).ok()?.pop()
    };
    let climbs = a.contains("..") || b.contains("..");
    climbs
        || absolute(a).zip(absolute(b)).is_none_or(|(a, b)| a.starts_with(&b) || b.starts_with(&a))
}
