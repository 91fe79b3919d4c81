//! Turns the records of an audited run into the tightest policy that would have let it through.

mod need;

use crate::policy::document::{Document, Entry, Key};
use crate::policy::ports::{Ports, Suffix};
use crate::policy::rule::{Effect, Host, Rule};
use crate::policy::{Name, Policy};
use crate::record::{Record, Traffic, Verdict};
use crate::text::Printable;
use egress_common::{Access, Class, Decision, Reason};
use need::Need;
use std::collections::{BTreeMap, BTreeSet};

/// The most distinct lookups, connections and denials that are kept, of each.
const MAX_NEEDS: usize = 10_000;
const MAX_PROGRAMS: usize = 3;
const MAX_PROGRAM_CHARS: usize = 40;

/// The programs that showed a need.
type Programs = BTreeSet<String>;

#[derive(Debug, Default)]
pub struct Lesson {
    /// Lookups, what was let through and what was denied: a flood of one cannot crowd out another.
    lookups: BTreeMap<Need, Programs>,
    passed: BTreeMap<Need, Programs>,
    denied: BTreeMap<Need, Programs>,
    /// Names whose answers were refused.
    internal_names: BTreeSet<Name>,
    overflowed: bool,
}

impl Lesson {
    pub fn observe(&mut self, record: &Record) {
        if (record.verdict, record.protocol) == (Verdict::Deny, Traffic::Dns)
            && self.internal_names.len() < MAX_NEEDS
        {
            self.internal_names.extend(need::name(record));
        }
        let looked_up = |name: &Name| self.lookups.contains_key(&Need::Lookup(name.clone()));
        let Some(need) = Need::of(record, looked_up) else { return };
        let needs = match need {
            Need::Lookup(_) => &mut self.lookups,
            Need::Suggestion { .. } => &mut self.denied,
            _ => &mut self.passed,
        };
        if needs.len() == MAX_NEEDS && !needs.contains_key(&need) {
            self.overflowed = true;
            return;
        }
        let programs = needs.entry(need).or_default();
        if programs.len() < MAX_PROGRAMS {
            let program = record.command.as_deref().and_then(|path| path.rsplit('/').next());
            programs.extend(program.map(|name| name.chars().take(MAX_PROGRAM_CHARS).collect()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.lookups.is_empty() && self.passed.is_empty() && self.denied.is_empty()
    }

    /// A new policy file, or `existing` with what it lacks added. `command` is for a comment.
    pub fn render(&self, existing: Option<&str>, command: &str) -> anyhow::Result<String> {
        let builder = Policy::builder().home(std::env::home_dir().as_deref());
        let policy = builder.toml(existing.unwrap_or_default())?.build();
        let mut document = match existing {
            Some(text) => Document::parse(text)?,
            None => Document::new(&[
                format!("Learned from: {command}"),
                "Read it before you use it: it allows whatever that run did.".to_owned(),
            ])?,
        };
        let needs = self.passed.iter().chain(self.bare_lookups()).chain(&self.denied);
        let mut entries: Vec<Entry> = needs
            .filter_map(|(need, programs)| Some(credited(self.entry(need, &policy)?, programs)))
            .collect();
        entries.dedup_by(|a, b| (a.key, &a.value) == (b.key, &b.value));
        // An earlier run may have made the same suggestion, and a person left it as it was.
        let earlier = existing.unwrap_or_default();
        entries.retain(|entry| entry.in_force || !earlier.contains(&entry.commented_out()));
        document.extend(entries)?;
        let mut text = document.to_string();
        if self.overflowed {
            let command = Printable(command);
            text += &format!("\n# Incomplete: `{command}` went to more than {MAX_NEEDS} places.\n");
        }
        Ok(text)
    }

    /// The lookups that no connection's rule will allow.
    fn bare_lookups(&self) -> impl Iterator<Item = (&Need, &Programs)> {
        let connected = self.passed.keys().filter_map(|need| match need {
            Need::Connection { host: Host::Names(_, name), .. } => Some(name),
            _ => None,
        });
        let settled: BTreeSet<&Name> = connected.chain(&self.internal_names).collect();
        self.lookups
            .iter()
            .filter(move |(need, _)| !matches!(need, Need::Lookup(name) if settled.contains(name)))
    }

    /// The line for `need`, unless `policy` has already decided it.
    fn entry(&self, need: &Need, policy: &Policy) -> Option<Entry> {
        let held = policy.text();
        match need {
            Need::Inside => {
                let rule = Host::Inside.to_string();
                let entry = Entry::new(Key::Allow, &rule).because("servers of its own");
                (!held.allow.contains(&rule)).then_some(entry)
            }
            Need::Connection { effect, host, port, suffix } => {
                let ports = Some(Ports::one(*port, *suffix));
                let rule = Rule { effect: *effect, host: host.clone(), ports };
                let key = if *effect == Effect::Allow { Key::Allow } else { Key::AllowPrivate };
                let entry = Entry::new(key, &rule);
                (!decides(policy, &rule)).then(|| match (suffix, port) {
                    (Some(Suffix::Raw), _) => entry.because("showed no name, so none is checked"),
                    (Some(Suffix::Udp), 443) => entry.because("QUIC, whose name is not checked"),
                    _ => entry,
                })
            }
            Need::Lookup(name)
                if policy.judge_lookup(name).decision.reason() != Reason::NotListed =>
            {
                None
            }
            Need::Lookup(name) => {
                let entry = Entry::new(Key::Allow, format_args!("{name}:443"));
                Some(match self.has_search_domain(name) {
                    true => entry.because("looks like a try with a search domain").disabled(),
                    false => entry.because("only looked up"),
                })
            }
            Need::Socket(path) => {
                let new = path.starts_with('/') && !held.allow_unix.contains(&path.into());
                new.then(|| Entry::new(Key::AllowUnix, path))
            }
            Need::Suggestion { key, value, reason } => Some(
                Entry::new(*key, value).because(format_args!("was denied as {reason}")).disabled(),
            ),
        }
    }

    /// Whether `name` is another name that was looked up, with more labels after it.
    fn has_search_domain(&self, name: &Name) -> bool {
        let text = name.as_str();
        let mut starts = text.match_indices('.').filter_map(|(dot, _)| text[..dot].parse().ok());
        starts.any(|start| self.lookups.contains_key(&Need::Lookup(start)))
    }
}

/// Starts the comment of `entry` with the programs that need it.
fn credited(entry: Entry, programs: &Programs) -> Entry {
    let programs = programs.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
    match entry.comment.clone() {
        _ if programs.is_empty() => entry,
        Some(remark) => entry.because(format_args!("{programs}: {remark}")),
        None => entry.because(programs),
    }
}

/// Whether `policy` already allows what `rule`, for one host and port, would; or denies it by rule.
fn decides(policy: &Policy, rule: &Rule) -> bool {
    let Some(port) = rule.port_spans().next().map(|span| *span.start()) else {
        return false;
    };
    match &rule.host {
        Host::Names(_, name) => {
            let enough = match rule.kind() {
                Access::NAME => Access::NEEDS_NAME | Access::RAW | Access::PUBLIC,
                Access::RAW_NAME => Access::RAW | Access::PUBLIC,
                kind => kind | Access::RAW_PRIVATE_NAME,
            };
            policy.rule_for(Some(name), None, Some(port), enough | Access::DENIED).is_some()
        }
        Host::Network(network) => {
            let decision =
                policy.judge(None, network.first(), Class::of(network.first()), port).decision;
            matches!(decision, Decision::Allow(_) | Decision::Deny(Reason::DeniedByRule))
        }
        _ => false,
    }
}
