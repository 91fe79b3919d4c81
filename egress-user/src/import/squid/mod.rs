//! Squid's `dstdomain` lists, and the `http_access` lines that use them. There `.example.com`
//! means what it does here, and `*` is no wildcard.

mod access;
mod acl;

use super::Translation;
use super::translation::host;
use crate::policy::Problem;
use crate::policy::file::content_lines;
use crate::policy::rule::{Host, Reach};
use std::path::Path;

pub fn is_configuration(text: &str) -> bool {
    let mut first_words =
        content_lines(text).filter_map(|(_, line)| line.split_whitespace().next());
    first_words.any(|word| matches!(word, "acl" | "http_access"))
}

pub fn translate(text: &str, path: &Path, out: &mut Translation) {
    if is_configuration(text) {
        return access::translate(text, path, out);
    }
    for (number, line) in content_lines(text) {
        let source = format!("line {number}, `{line}`");
        if line.contains('*') {
            out.leave_out(
                source,
                "Squid has no `*`; if this is harden-runner's list, add --from harden-runner",
            );
        } else if line.contains(char::is_whitespace) {
            out.leave_out(source, "a list has one domain a line");
        } else {
            out.allow(source, domain(line), &[None]);
        }
    }
}

fn domain(entry: &str) -> Result<Host, Problem> {
    match entry.strip_prefix('.') {
        _ if entry.contains('/') => Err(Problem::UrlPath),
        Some(suffix) => host(Reach::AndBelow, suffix),
        None => host(Reach::Exact, entry),
    }
}
