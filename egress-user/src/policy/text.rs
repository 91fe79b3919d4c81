//! A policy as plain data, to send to another process or write to a log.

use super::grammar::entries;
use super::presets::{Preset, expand};
use super::rule::{Effect, Rule};
use super::{PolicyError, Problem};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

/// A policy with presets expanded, rules in canonical spelling and paths absolute. Its fields
/// are the keys of a policy file.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PolicyText {
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub allow_private: Vec<String>,
    pub listen: Vec<String>,
    pub allow_unix: Vec<PathBuf>,
    pub write: Vec<PathBuf>,
    pub hide: Vec<PathBuf>,
    pub audit: bool,
}

impl PolicyText {
    /// Adds allow rules or presets, separated by commas. After an error nothing has changed.
    pub fn add_allow(&mut self, rules: &str) -> Result<(), PolicyError> {
        for rule in live_rules(rules)? {
            let (list, text) = (self.list_mut(rule.effect), rule.to_string());
            if !list.contains(&text) {
                list.push(text);
            }
        }
        Ok(())
    }

    /// Removes rules or presets from `allow` and `allow_private`, and says whether any was there.
    /// A rule with no ports removes that host's rules on all ports.
    pub fn remove_allow(&mut self, rules: &str) -> Result<bool, PolicyError> {
        let unwanted = live_rules(rules)?;
        let mut removed = false;
        for effect in [Effect::Allow, Effect::AllowPrivate, Effect::Listen] {
            let is_unwanted = |held: Rule| {
                unwanted.iter().any(|rule| {
                    (rule.effect == Effect::Listen) == (effect == Effect::Listen)
                        && rule.host == held.host
                        && (rule.ports.is_none() || rule.ports == held.ports)
                })
            };
            let list = self.list_mut(effect);
            let before = list.len();
            list.retain(|text| !Rule::parse(effect, text).is_ok_and(is_unwanted));
            removed |= list.len() < before;
        }
        Ok(removed)
    }

    pub(super) fn list(&self, effect: Effect) -> &[String] {
        match effect {
            Effect::Allow => &self.allow,
            Effect::Deny => &self.deny,
            Effect::AllowPrivate => &self.allow_private,
            Effect::Listen => &self.listen,
        }
    }

    pub(super) fn list_mut(&mut self, effect: Effect) -> &mut Vec<String> {
        match effect {
            Effect::Allow => &mut self.allow,
            Effect::Deny => &mut self.deny,
            Effect::AllowPrivate => &mut self.allow_private,
            Effect::Listen => &mut self.listen,
        }
    }
}

fn live_rules(list: &str) -> Result<Vec<Rule>, PolicyError> {
    let mut rules = Vec::new();
    for entry in entries(list) {
        if Preset::named(entry).is_some_and(|preset| !preset.allow_unix.is_empty()) {
            return Err(Problem::NotLive.in_rule(entry));
        }
        rules.extend(expand(Effect::Allow, entry).map_err(|problem| problem.in_rule(entry))?);
    }
    Ok(rules)
}
