//! sandbox-runtime's settings, alone or under `sandbox` in Claude Code's. There `*.example.com`
//! covers any depth, and an entry with no port covers every port.

use super::translation::host;
use super::{Translation, other_keys, strings};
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
    for key in other_keys(settings, &["network", "filesystem", "enabled", "$schema"]) {
        out.leave_out(key, NO_COUNTERPART);
    }
    let mut files = Files::of(&settings["filesystem"], out)?;
    if in_claude_code {
        files.allow_write.insert(0, ".".to_owned());
        permissions(&file["permissions"], &mut files, out)?;
    }
    if in_claude_code || settings["filesystem"].is_object() {
        files.translate(out);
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

/// Claude Code adds its permissions for domains and files to the sandbox's lists.
fn permissions(section: &Value, files: &mut Files, out: &mut Translation) -> anyhow::Result<()> {
    for list in ["allow", "deny"] {
        for entry in strings(section, list)? {
            let source = format!("permissions.{list} `{entry}`");
            let Some((tool, argument)) =
                entry.strip_suffix(')').and_then(|call| call.split_once('('))
            else {
                continue;
            };
            // There `//` starts at the root, and `/` at the project.
            let path = argument.strip_prefix('/').unwrap_or(argument).to_owned();
            match (list, tool, argument.strip_prefix("domain:")) {
                ("allow", "WebFetch", Some(domain)) => allow_domain(&source, domain, out),
                ("deny", "WebFetch", Some(domain)) => deny_domain(&source, domain, out),
                ("allow", "Edit", _) => files.allow_write.push(path),
                ("deny", "Edit", _) => files.deny_write.push(path),
                ("deny", "Read", _) => files.deny_read.push(path),
                _ => {}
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

struct Files {
    allow_write: Vec<String>,
    deny_read: Vec<String>,
    deny_write: Vec<String>,
}

impl Files {
    fn of(section: &Value, out: &mut Translation) -> anyhow::Result<Self> {
        let keys = ["allowWrite", "denyRead", "denyWrite"];
        for key in other_keys(section, &keys) {
            out.leave_out(format!("filesystem.{key}"), NO_COUNTERPART);
        }
        let [allow_write, deny_read, deny_write] = keys.map(|key| {
            strings(section, key).map(|list| list.into_iter().map(Into::into).collect())
        });
        Ok(Self { allow_write: allow_write?, deny_read: deny_read?, deny_write: deny_write? })
    }

    fn translate(&self, out: &mut Translation) {
        let mut writable = Vec::new();
        for entry in &self.allow_write {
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
        for entry in &self.deny_read {
            match literal_path(entry) {
                Ok(path) => _ = out.add(Key::Hide, path),
                Err(why) => out.lose_restriction(format!("denyRead `{entry}`"), why),
            }
        }
        for entry in &self.deny_write {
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
    }
}

fn literal_path(entry: &str) -> Result<&str, &'static str> {
    let path = entry.strip_suffix("/**").unwrap_or(entry);
    if path.contains(['*', '?', '[']) {
        Err("paths here are literal, not patterns")
    } else if path.starts_with(['$', '@'])
        || path.contains('\0')
        || paths::expand(PathList::Write, Path::new(path), Some(Path::new("/"))).is_err()
    {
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
