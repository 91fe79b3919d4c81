//! Gathers rules from flags, files and code into a policy.

use super::grammar::entries;
use super::limits::MAX_RULES;
use super::paths::{self, PathList};
use super::presets::{Preset, expand};
use super::rule::{Effect, Rule};
use super::{Policy, PolicyError, PolicyText, Problem, Warning};
use foldhash::HashSet;
use std::path::{Path, PathBuf};

/// A policy in the making. Order and repeats do not matter.
///
/// ```
/// let policy = egress::Policy::builder()
///     .allow(".example.com, @github")?
///     .deny("admin.example.com")?
///     .build();
/// assert_eq!(policy.text().deny, ["admin.example.com"]);
/// # Ok::<(), egress::PolicyError>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct PolicyBuilder {
    rules: Vec<Rule>,
    seen: HashSet<Rule>,
    /// Only the paths and `audit`, until the policy is built.
    pub(super) text: PolicyText,
    pub(super) warnings: Vec<Warning>,
    home: Option<PathBuf>,
}

impl PolicyBuilder {
    /// Adds allow rules or presets, separated by commas.
    pub fn allow(self, rules: &str) -> Result<Self, PolicyError> {
        self.with(Effect::Allow, rules)
    }

    /// Adds deny rules, which win over every allow rule.
    pub fn deny(self, rules: &str) -> Result<Self, PolicyError> {
        self.with(Effect::Deny, rules)
    }

    /// Adds names that may resolve to private and loopback addresses.
    pub fn allow_private(self, rules: &str) -> Result<Self, PolicyError> {
        self.with(Effect::AllowPrivate, rules)
    }

    /// Lets unlisted public hosts through, marked as such.
    pub fn audit(mut self) -> Self {
        self.text.audit = true;
        self
    }

    /// Sets what `~` means in the paths that are added from now on.
    pub fn home(mut self, home: Option<&Path>) -> Self {
        self.home = home.map(Path::to_owned);
        self
    }

    /// The rules so far that open more than they seem to.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    pub fn build(self) -> Policy {
        Policy::compile(&self.rules, self.to_text())
    }

    /// For a process that only passes the policy on, and so needs no index.
    pub(crate) fn to_text(&self) -> PolicyText {
        let mut text = self.text.clone();
        self.rules.iter().for_each(|rule| text.list_mut(rule.effect).push(rule.to_string()));
        text
    }

    pub(crate) fn with(mut self, effect: Effect, rules: &str) -> Result<Self, PolicyError> {
        self.add_rules(effect, rules)?;
        Ok(self)
    }

    pub(crate) fn add_rules(&mut self, effect: Effect, rules: &str) -> Result<(), PolicyError> {
        for entry in entries(rules) {
            self.add_entry(effect, entry).map_err(|problem| problem.in_rule(entry))?;
        }
        Ok(())
    }

    pub(crate) fn add_path(&mut self, list: PathList, path: &Path) -> Result<(), PolicyError> {
        self.add_expanded(list, path).map_err(|problem| problem.in_rule(&path.to_string_lossy()))
    }

    fn add_entry(&mut self, effect: Effect, entry: &str) -> Result<(), Problem> {
        for rule in expand(effect, entry)? {
            let warning = Warning::about(&rule);
            if self.insert(rule)? {
                self.warnings.extend(warning);
            }
        }
        let sockets = Preset::named(entry).into_iter().flat_map(|preset| preset.allow_unix);
        for socket in sockets.filter(|_| effect == Effect::Allow) {
            self.add_expanded(PathList::AllowUnix, Path::new(socket))?;
        }
        Ok(())
    }

    /// Says whether the rule is new.
    pub(super) fn insert(&mut self, rule: Rule) -> Result<bool, Problem> {
        if !self.seen.insert(rule.clone()) {
            return Ok(false);
        }
        if self.rules.len() == MAX_RULES {
            return Err(Problem::TooManyRules);
        }
        self.rules.push(rule);
        Ok(true)
    }

    fn add_expanded(&mut self, list: PathList, path: &Path) -> Result<(), Problem> {
        for path in paths::expand(list, path, self.home.as_deref())? {
            self.insert_path(list, path)?;
        }
        Ok(())
    }

    pub(super) fn insert_path(&mut self, list: PathList, path: PathBuf) -> Result<(), Problem> {
        if !path.is_absolute() || path.to_str().is_none_or(|text| text.contains('\0')) {
            return Err(Problem::BadPath);
        }
        let paths = match list {
            PathList::AllowUnix => &mut self.text.allow_unix,
            PathList::Write => &mut self.text.write,
            PathList::Hide => &mut self.text.hide,
        };
        if !paths.contains(&path) {
            paths.push(path);
        }
        Ok(())
    }
}
