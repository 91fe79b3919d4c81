//! What an import has produced, and what it could not.

use crate::policy::document::{Document, Entry, Key};
use crate::policy::network::Network;
use crate::policy::ports::Ports;
use crate::policy::rule::{Effect, Host, Reach, Rule};
use crate::policy::{Problem, Warning};
use std::collections::HashSet;
use std::fmt::Display;

#[derive(Debug, Default)]
pub struct Translation {
    entries: Vec<(Key, String)>,
    seen: HashSet<(Key, String)>,
    notes: Vec<String>,
    incomplete: bool,
    /// A restriction was lost, so the allow rules would open more than the original did.
    held_back: bool,
}

/// Reads one literal name or address from another tool's file and gives it `reach`. What is
/// special only in our grammar, such as `@public` or a leading dot, must not gain that meaning.
pub fn host(reach: Reach, literal: &str) -> Result<Host, Problem> {
    match literal.parse()? {
        Host::Names(Reach::Exact, name) => Ok(Host::Names(reach, name)),
        address @ (Host::Network(_) | Host::Localhost) if reach == Reach::Exact => Ok(address),
        _ => Err(Problem::BadName),
    }
}

/// Reads a range as routers do, ignoring the bits past its prefix.
pub fn range(literal: &str) -> Result<Host, Problem> {
    let tidy = literal.parse::<ipnet::IpNet>().map(|range| range.trunc().to_string());
    match tidy.as_deref().unwrap_or(literal).parse()? {
        network @ Host::Network(_) => Ok(network),
        _ => Err(Problem::BadAddress),
    }
}

impl Translation {
    /// What a person should know, in the order in which it came up.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether everything in the original has its counterpart.
    pub fn is_complete(&self) -> bool {
        !self.incomplete
    }

    pub fn render(&self, source: &str) -> anyhow::Result<String> {
        let mut heading = vec![format!("Imported from {source}.")];
        heading.extend(self.notes.iter().cloned());
        let mut document = Document::new(&heading)?;
        let entries = self.entries.iter().map(|(key, value)| match key {
            Key::Allow | Key::AllowUnix if self.held_back => Entry::new(*key, value).disabled(),
            _ => Entry::new(*key, value),
        });
        document.extend(entries.collect())?;
        Ok(document.to_string())
    }

    /// `source` names the original of this rule, for the note if there has to be one.
    pub(super) fn allow(
        &mut self,
        source: impl Display,
        host: Result<Host, Problem>,
        ports: &[Option<Ports>],
    ) {
        if let Err(problem) = self.add_rules(Effect::Allow, Key::Allow, host, ports) {
            self.leave_out(source, problem);
        }
    }

    pub(super) fn deny(
        &mut self,
        source: impl Display,
        host: Result<Host, Problem>,
        ports: &[Option<Ports>],
    ) {
        if let Err(problem) = self.add_rules(Effect::Deny, Key::Deny, host, ports) {
            self.lose_restriction(source, problem);
        }
    }

    pub(super) fn deny_everything(&mut self, source: impl Display, ports: &[Option<Ports>]) {
        for family in [Network::ALL_V4, Network::ALL_V6] {
            self.deny(&source, Ok(Host::Network(family)), ports);
        }
    }

    /// Says whether the entry is new.
    pub(super) fn add(&mut self, key: Key, value: &str) -> bool {
        let new = self.seen.insert((key, value.to_owned()));
        if new {
            self.entries.push((key, value.to_owned()));
        }
        new
    }

    /// Something that needs no rule here, or whose rule differs a little.
    pub(super) fn remark(&mut self, source: impl Display, what: impl Display) {
        self.notes.push(format!("note: {source}: {what}"));
    }

    /// Something that the original allows and this policy does not.
    pub(super) fn leave_out(&mut self, source: impl Display, why: impl Display) {
        self.incomplete = true;
        self.notes.push(format!("not translated: {source}: {why}"));
    }

    /// Something that the original forbids and this policy cannot.
    pub(super) fn lose_restriction(&mut self, source: impl Display, why: impl Display) {
        self.held_back = true;
        self.leave_out(
            source,
            format!("{why}. It restricts, so the allow rules are commented out"),
        );
    }

    fn add_rules(
        &mut self,
        effect: Effect,
        key: Key,
        host: Result<Host, Problem>,
        ports: &[Option<Ports>],
    ) -> Result<(), Problem> {
        let host = host?;
        for ports in ports {
            let rule = Rule::new(effect, host.clone(), ports.clone())?;
            if self.add(key, &rule.to_string()) {
                self.notes
                    .extend(Warning::about(&rule).map(|warning| format!("warning: {warning}")));
            }
        }
        Ok(())
    }
}
