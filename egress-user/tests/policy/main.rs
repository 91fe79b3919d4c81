//! The policy as a library: its grammar, files and verdicts. No test here opens a socket.

mod files;
mod grammar;
mod model;
mod verdicts;

use egress::{Policy, PolicyBuilder, PolicyError};

/// Adds `rule` to the list with this key.
fn with(builder: PolicyBuilder, key: &str, rule: &str) -> Result<PolicyBuilder, PolicyError> {
    builder.toml(&format!("{key} = [{}]", serde_json::Value::from(rule)))
}

/// Builds `key=rule` pairs, separated by spaces. A rule alone is an allow rule.
fn policy(rules: &str) -> Policy {
    let add = |builder: PolicyBuilder, word: &str| match word.split_once('=') {
        None if word == "audit" => builder.audit(),
        None => builder.allow(word).unwrap(),
        Some((key, rule)) => with(builder, key, rule).unwrap(),
    };
    rules.split_whitespace().fold(Policy::builder(), add).build()
}
