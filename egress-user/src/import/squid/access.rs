//! The `http_access` lines of a squid.conf, of which the first that matches decides.

use super::acl::{Acl, Acls};
use crate::import::Translation;
use crate::policy::Problem;
use crate::policy::file::content_lines;
use crate::policy::ports::Ports;
use crate::policy::rule::Host;
use std::ops::RangeInclusive;
use std::path::Path;

type Destinations<'a> = &'a [(String, Result<Host, Problem>)];

/// The conditions of one line, all of which must hold.
#[derive(Default)]
struct Conditions<'a> {
    destinations: Vec<Destinations<'a>>,
    not_destinations: Vec<Destinations<'a>>,
    /// Each with whether the port must be among them.
    ports: Vec<(&'a [RangeInclusive<u16>], bool)>,
    clients: Vec<&'a str>,
    connect: bool,
    local: bool,
    opaque: Option<String>,
}

/// What the lines so far mean for those that follow.
#[derive(Default)]
struct Earlier<'a> {
    port_denials: Vec<Conditions<'a>>,
    /// From `deny !list`.
    only: Option<Destinations<'a>>,
    /// The clients that the policy is being written for.
    clients: Option<Vec<&'a str>>,
    allowed: bool,
}

pub fn translate(text: &str, path: &Path, out: &mut Translation) {
    let lines = directives(text);
    let mut acls = Acls::built_in();
    for (_, words) in &lines {
        if let ["acl", name, kind, values @ ..] = &words[..] {
            acls.define(name, kind, values, path);
        }
    }
    let Some((_, last)) = lines.iter().rfind(|(_, words)| words[0] == "http_access") else {
        return out
            .leave_out("the acl lines", "no http_access line says whether they allow or deny");
    };
    let mut earlier = Earlier::default();
    for (number, words) in &lines {
        let source = format!("line {number}, `{}`", words.join(" "));
        match &words[..] {
            ["http_access", "deny", "all"] => return,
            ["http_access", "allow", names @ ..] => {
                earlier.allow(&source, Conditions::of(names, &acls), out)
            }
            ["http_access", "deny", names @ ..] => {
                earlier.deny(&source, Conditions::of(names, &acls), out)
            }
            ["http_access", ..] => out.lose_restriction(source, "it is neither allow nor deny"),
            ["include", ..] => out.lose_restriction(source, "paste what it includes in its place"),
            _ => {}
        }
    }
    if last.get(1) == Some(&"deny") {
        out.leave_out(
            "the end of the list",
            "after a deny line Squid allows the rest; for that use @public",
        );
    }
}

/// The words of each directive, which a backslash continues on the next line.
fn directives(text: &str) -> Vec<(usize, Vec<&str>)> {
    let mut all: Vec<(usize, Vec<&str>)> = Vec::new();
    let mut continued = false;
    for (number, line) in content_lines(text) {
        let words = line.trim_end_matches('\\').split_whitespace();
        match all.last_mut() {
            Some((_, last)) if continued => last.extend(words),
            _ => all.push((number, words.collect())),
        }
        continued = line.ends_with('\\');
    }
    all.retain(|(_, words)| !words.is_empty());
    all
}

impl<'a> Conditions<'a> {
    fn of(words: &[&'a str], acls: &'a Acls) -> Self {
        let mut all = Self::default();
        for word in words {
            let name = word.trim_start_matches('!');
            match (acls.get(name), name == *word) {
                (Some(Acl::Everything), true) => {}
                (Some(Acl::Destinations(list)), true) => all.destinations.push(list),
                (Some(Acl::Destinations(list)), false) => all.not_destinations.push(list),
                (Some(Acl::Ports(ranges)), wanted) => all.ports.push((ranges, wanted)),
                (Some(Acl::Clients), _) => all.clients.push(word),
                (Some(Acl::Connect), true) => all.connect = true,
                (Some(Acl::Local), true) => all.local = true,
                (Some(Acl::Opaque(why)), _) => all.opaque = Some(why.clone()),
                (Some(_), false) => all.opaque = Some(format!("egress has nothing like {word}")),
                (None, _) => all.opaque = Some(format!("the ACL {name} is not defined")),
            }
        }
        all
    }

    /// Only port 80 is reached without CONNECT: on any other, egress passes any bytes.
    fn cover(&self, port: u16) -> bool {
        let among =
            |ranges: &[RangeInclusive<u16>]| ranges.iter().any(|range| range.contains(&port));
        !(self.connect && port == 80)
            && self.ports.iter().all(|(ranges, wanted)| among(ranges) == *wanted)
    }
}

impl<'a> Earlier<'a> {
    fn allow(&mut self, source: &str, line: Conditions<'a>, out: &mut Translation) {
        if line.local {
            return;
        }
        if let Some(why) = &line.opaque {
            return out.leave_out(source, why);
        }
        let list = match (&line.destinations[..], self.only) {
            ([], None) => {
                return out.leave_out(
                    source,
                    "it names no destination; for every public host use @public",
                );
            }
            ([], Some(list)) | (&[list], None) => list,
            (&[list], Some(only)) if std::ptr::eq(list, only) => list,
            _ => return out.leave_out(source, "egress cannot take the overlap of two lists"),
        };
        if !line.clients.is_empty()
            && *self.clients.get_or_insert_with(|| line.clients.clone()) != line.clients
        {
            return out.leave_out(source, "it is for other clients than an earlier line");
        }
        let names_ports = line.ports.iter().any(|(_, wanted)| *wanted);
        let ports = port_runs(|port| {
            (names_ports || matches!(port, 80 | 443))
                && line.cover(port)
                && !self.port_denials.iter().any(|denial| denial.cover(port))
        });
        if ports.is_empty() {
            return out.leave_out(source, "earlier lines deny it on its ports");
        }
        self.allowed = true;
        for (entry, host) in list {
            out.allow(format!("{source}, `{entry}`"), host.clone(), &ports);
        }
        for (entry, host) in line.not_destinations.iter().copied().flatten() {
            out.deny(format!("{source}, `{entry}`"), host.clone(), &[None]);
        }
    }

    /// A condition that is ignored here only makes the denial broader.
    fn deny(&mut self, source: &str, line: Conditions<'a>, out: &mut Translation) {
        if line.local {
            return;
        }
        match (line.destinations.first(), &line.not_destinations[..], &line.opaque) {
            (Some(list), ..) => {
                for (entry, host) in *list {
                    out.deny(format!("{source}, `{entry}`"), host.clone(), &[None]);
                }
                let conditional = line.destinations.len()
                    + line.not_destinations.len()
                    + line.ports.len()
                    + line.clients.len()
                    > 1;
                if self.allowed || conditional || line.connect || line.opaque.is_some() {
                    out.remark(source, "here these hosts are always denied, whatever allows them");
                }
            }
            (None, [list], _) if self.only.is_none() => self.only = Some(list),
            (None, [_, ..], _) => out.lose_restriction(source, "egress cannot combine these lists"),
            (None, [], Some(why)) => out.lose_restriction(source, why),
            (None, [], None)
                if line.ports.is_empty() && !line.connect && !line.clients.is_empty() =>
            {
                out.remark(source, "the sandbox is taken to be a client that Squid serves");
            }
            (None, [], None) => self.port_denials.push(line),
        }
    }
}

fn port_runs(open: impl Fn(u16) -> bool) -> Vec<Option<Ports>> {
    let ports: Vec<u16> = (1..=u16::MAX).filter(|port| open(*port)).collect();
    if ports == [80, 443] {
        return vec![None];
    }
    let runs = ports.chunk_by(|a, b| a + 1 == *b);
    runs.map(|run| Some(Ports { numbers: run[0]..=run[run.len() - 1], suffix: None })).collect()
}
