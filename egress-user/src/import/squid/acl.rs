//! The `acl` lines of a squid.conf.

use crate::import::translation::range;
use crate::policy::Problem;
use crate::policy::file::{content_lines, read_text};
use crate::policy::ports::Ports;
use crate::policy::rule::Host;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::path::Path;

/// What an ACL tests.
#[derive(Clone, Debug)]
pub enum Acl {
    Everything,
    /// Each entry as it was written, and as we read it.
    Destinations(Vec<(String, Result<Host, Problem>)>),
    Ports(Vec<RangeInclusive<u16>>),
    Clients,
    Connect,
    /// The proxy's own pages and this machine, which no imported rule opens.
    Local,
    /// With the reason why it has no counterpart.
    Opaque(String),
}

pub struct Acls(HashMap<String, Acl>);

impl Acls {
    pub fn built_in() -> Self {
        let acls = [
            ("all", Acl::Everything),
            ("localhost", Acl::Clients),
            ("CONNECT", Acl::Connect),
            ("manager", Acl::Local),
            ("to_localhost", Acl::Local),
            ("to_linklocal", Acl::Local),
        ];
        Self(acls.map(|(name, acl)| (name.to_ascii_lowercase(), acl)).into())
    }

    pub fn get(&self, name: &str) -> Option<&Acl> {
        self.0.get(&name.to_ascii_lowercase())
    }

    /// A second line for the same name adds to the first.
    pub fn define(&mut self, name: &str, kind: &str, words: &[&str], configuration: &Path) {
        let acl =
            values(words, configuration).map_or_else(Acl::Opaque, |values| read(kind, values));
        let name = name.to_ascii_lowercase();
        match (self.0.get_mut(&name), acl) {
            (Some(Acl::Destinations(all)), Acl::Destinations(more)) => all.extend(more),
            (Some(Acl::Ports(all)), Acl::Ports(more)) => all.extend(more),
            (Some(Acl::Everything | Acl::Local | Acl::Opaque(_)), _) => {}
            (_, acl) => _ = self.0.insert(name, acl),
        }
    }
}

fn read(kind: &str, values: Vec<String>) -> Acl {
    let destinations = |parse: fn(&str) -> _| {
        Acl::Destinations(values.iter().map(|value| (value.clone(), parse(value))).collect())
    };
    match kind {
        "dstdomain" | "ssl::server_name" => destinations(super::domain),
        "dst" => destinations(range),
        "src" => Acl::Clients,
        "method" if values == ["CONNECT"] => Acl::Connect,
        "port" => {
            let ranges = values.iter().map(|value| value.parse().map(|ports: Ports| ports.numbers));
            let ranges = ranges.collect::<Result<_, _>>();
            ranges.map_or_else(|problem| Acl::Opaque(problem.to_string()), Acl::Ports)
        }
        _ => Acl::Opaque(format!("egress has nothing like an ACL of type {kind}")),
    }
}

/// A quoted word names a file of values. One that was copied here along with the configuration is
/// looked for beside it.
fn values(words: &[&str], configuration: &Path) -> Result<Vec<String>, String> {
    let mut values = Vec::new();
    for word in words.iter().skip_while(|word| word.starts_with(['-', '+'])) {
        let Some(path) = word.strip_prefix(['"', '\'']) else {
            values.push((*word).to_owned());
            continue;
        };
        let path = configuration.with_file_name("").join(path.trim_end_matches(['"', '\'']));
        let beside = configuration.with_file_name(path.file_name().unwrap_or_default());
        let text = read_text(if !path.exists() && beside.is_file() { &beside } else { &path });
        let text = text.map_err(|error| error.to_string())?;
        values.extend(content_lines(&text).map(|(_, line)| line.to_owned()));
    }
    Ok(values)
}
