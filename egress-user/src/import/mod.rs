//! Translates other tools' lists into a policy that allows no more than they did.

mod cilium;
mod harden_runner;
mod sandbox_runtime;
mod squid;
mod translation;

pub use translation::Translation;

use crate::policy::file::content_lines;
use anyhow::{Context, bail, ensure};
use serde_json::Value;
use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A sandbox-runtime settings file, or Claude Code's settings
    SandboxRuntime,
    /// A list of domains for a dstdomain ACL, or a squid.conf
    Squid,
    /// A list of endpoints, or a GitHub workflow that has one
    HardenRunner,
    /// A CiliumNetworkPolicy
    Cilium,
}

impl Format {
    pub fn detect(text: &str) -> Self {
        let lines = || content_lines(text).map(|(_, line)| line);
        let mentions = |word| lines().any(|line| line.contains(word));
        let has_port =
            |word: &str| word.split_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        if mentions("cilium.io/") || mentions("toFQDNs") {
            Self::Cilium
        } else if lines().any(|line| line.starts_with('{')) && !harden_runner::is_workflow(text) {
            Self::SandboxRuntime
        } else if squid::is_configuration(text) {
            Self::Squid
        } else if harden_runner::is_workflow(text)
            || lines().flat_map(str::split_whitespace).any(has_port)
        {
            Self::HardenRunner
        } else {
            Self::Squid
        }
    }

    /// `path` is where `text` came from. `only` picks a job or a policy from a file with several.
    pub fn translate(
        self,
        text: &str,
        path: &Path,
        only: Option<&str>,
    ) -> anyhow::Result<Translation> {
        ensure!(content_lines(text).next().is_some(), "the file is empty");
        let mut out = Translation::default();
        match (self, only) {
            (Self::HardenRunner, _) => harden_runner::translate(text, only, &mut out)?,
            (Self::Cilium, _) => cilium::translate(text, only, &mut out)?,
            (_, Some(_)) => {
                bail!("--only picks a job of a workflow, or one of several Cilium policies")
            }
            (Self::SandboxRuntime, None) => sandbox_runtime::translate(text, &mut out)?,
            (Self::Squid, None) => squid::translate(text, path, &mut out),
        }
        Ok(out)
    }
}

/// The documents of a YAML file. JSON is YAML too.
fn yaml_documents(text: &str) -> anyhow::Result<Vec<Value>> {
    serde_saphyr::from_multiple(text)
        .map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))
}

/// The items of a list that may be absent.
fn items<'a>(parent: &'a Value, key: &str) -> anyhow::Result<&'a [Value]> {
    match &parent[key] {
        Value::Null => Ok(&[]),
        list => Ok(list.as_array().with_context(|| format!("{key} must be a list"))?),
    }
}

fn strings<'a>(parent: &'a Value, key: &str) -> anyhow::Result<Vec<&'a str>> {
    let texts = items(parent, key)?.iter().map(Value::as_str).collect::<Option<_>>();
    texts.with_context(|| format!("{key} must be a list of strings"))
}

/// The keys of `object` that are not `known` and that say something.
fn other_keys<'a>(object: &'a Value, known: &'a [&str]) -> impl Iterator<Item = &'a str> {
    let says_nothing = |value: &Value| match value {
        Value::Null | Value::Bool(false) => true,
        Value::Array(list) => list.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => false,
    };
    let fields = object.as_object().into_iter().flatten();
    let others =
        fields.filter(move |(key, value)| !known.contains(&key.as_str()) && !says_nothing(value));
    others.map(|(key, _)| key.as_str())
}

/// A part of a file, and the workload that it is for.
struct Part<'a, T> {
    name: String,
    workload: T,
    content: &'a Value,
}

/// Joining the lists of different workloads would give each more than it had, so the caller must
/// pick one.
fn for_one_workload<'a, T: PartialEq>(
    parts: &'a [Part<'a, T>],
    only: Option<&str>,
) -> anyhow::Result<Vec<&'a Value>> {
    let names = || parts.iter().map(|part| part.name.as_str()).collect::<Vec<_>>().join(", ");
    let picked = || parts.iter().filter(|part| only.is_none_or(|only| part.name == only));
    let Some(first) = picked().next() else {
        bail!("--only must be one of: {}", names());
    };
    if picked().any(|part| part.workload != first.workload) {
        bail!("it holds lists for different workloads; pick one with --only: {}", names());
    }
    let same_workload = parts.iter().filter(|part| part.workload == first.workload);
    Ok(same_workload.map(|part| part.content).collect())
}
