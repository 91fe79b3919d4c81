//! harden-runner's `allowed-endpoints`. There `*.example.com` covers any depth, and an entry with
//! no port means 443.

use super::translation::host;
use super::{Part, Translation, for_one_workload, yaml_documents};
use crate::policy::Problem;
use crate::policy::file::content_lines;
use crate::policy::ports::Ports;
use crate::policy::rule::Reach;
use anyhow::{Context, ensure};
use serde_json::Value;
use std::collections::BTreeSet;

const KEY: &str = "allowed-endpoints";
const DEFAULT_PORT: &str = "443";

pub fn is_workflow(text: &str) -> bool {
    content_lines(text).any(|(_, line)| line.contains(KEY) || line == "jobs:")
}

pub fn translate(text: &str, only: Option<&str>, out: &mut Translation) -> anyhow::Result<()> {
    if !is_workflow(text) {
        ensure!(only.is_none(), "--only picks a job of a workflow, and this is a plain list");
        endpoints(text, out);
        return Ok(());
    }
    let documents = yaml_documents(text)?;
    let mut steps = Vec::new();
    for document in &documents {
        match document["jobs"].as_object() {
            Some(jobs) => {
                jobs.iter().try_for_each(|(name, job)| find_steps(name, job, &mut steps))?
            }
            None => find_steps("", document, &mut steps)?,
        }
    }
    ensure!(!steps.is_empty(), "no step has {KEY}");
    let inputs = for_one_workload(&steps, only)?[0];
    if inputs["egress-policy"] == "audit" {
        out.remark("egress-policy: audit", "this policy blocks; add --audit to only watch");
    }
    if !inputs["denied-endpoints"].is_null() {
        out.lose_restriction("denied-endpoints", "write these as deny rules");
    }
    endpoints(inputs[KEY].as_str().unwrap_or_default(), out);
    Ok(())
}

/// Looks at any depth, so that a composite action or a pasted step will do as well as a job.
fn find_steps<'a>(
    job: &str,
    value: &'a Value,
    steps: &mut Vec<Part<'a, BTreeSet<&'a str>>>,
) -> anyhow::Result<()> {
    match value {
        Value::Object(inputs) if inputs.contains_key(KEY) => {
            let list = if value[KEY].is_null() { Some("") } else { value[KEY].as_str() };
            let list = list.with_context(|| format!("{KEY} must be a string"))?;
            let workload = list.split_whitespace().collect();
            steps.push(Part { name: job.to_owned(), workload, content: value });
            Ok(())
        }
        Value::Object(fields) => {
            fields.values().try_for_each(|inner| find_steps(job, inner, steps))
        }
        Value::Array(list) => list.iter().try_for_each(|inner| find_steps(job, inner, steps)),
        _ => Ok(()),
    }
}

fn endpoints(list: &str, out: &mut Translation) {
    for (_, line) in content_lines(list) {
        let mut rest = line;
        while let Some((before, expression)) = rest.split_once("${{") {
            let (expression, after) = expression.split_once("}}").unwrap_or((expression, ""));
            // What touches an expression is a piece of an endpoint, not a whole one.
            let is_piece = |character: char| !character.is_whitespace();
            before
                .trim_end_matches(is_piece)
                .split_whitespace()
                .for_each(|word| endpoint(word, out));
            out.leave_out(
                format!("`${{{{{expression}}}}}`"),
                "only the workflow's run knows its value",
            );
            rest = after.trim_start_matches(is_piece);
        }
        rest.split_whitespace().for_each(|word| endpoint(word, out));
    }
}

fn endpoint(word: &str, out: &mut Translation) {
    let source = format!("`{word}`");
    let (pattern, port) = word.split_once(':').unwrap_or((word, DEFAULT_PORT));
    let Ok(port @ 1..) = port.parse() else {
        return out.leave_out(source, "an endpoint is host:port");
    };
    let host = match pattern.strip_prefix("*.") {
        _ if pattern.contains('/') => Err(Problem::UrlPath),
        Some(suffix) => host(Reach::Below, suffix),
        None => host(Reach::Exact, pattern),
    };
    out.allow(source, host, &[Some(Ports::one(port, None))]);
}
