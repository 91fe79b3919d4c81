//! Rules that are valid but open more, or less, than they seem to.

use super::rule::{Effect, Host, Reach, Rule};
use super::{Name, Place};
use std::fmt;

/// Labels under which the large clouds keep their customers, as in `s3.amazonaws.com`. The public
/// suffix list can be asked about a name, but not for the suffixes below one.
const TENANT_PREFIXES: &[&str] = &["s3", "blob.core", "core", "cloudapp", "compute", "r2"];

/// A rule that deserves a second look.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub place: Place,
    pub rule: String,
    pub concern: String,
}

impl Warning {
    pub(crate) fn about(rule: &Rule) -> Option<Self> {
        let Host::Names(reach, name) = &rule.host else { return None };
        let concern = match rule.effect {
            // Only on a private network do such names resolve.
            Effect::Allow | Effect::Deny
                if *reach == Reach::Exact && name.ancestors().next().is_none() =>
            {
                "no public name has just one label; is a dot or an @ missing?".to_owned()
            }
            Effect::Allow | Effect::AllowPrivate => format!(
                "anyone can get a name under {}, and receive data there; list the exact names",
                shared_suffix(*reach, name)?
            ),
            Effect::Deny | Effect::Listen => return None,
        };
        Some(Self { place: Place::default(), rule: rule.to_string(), concern })
    }
}

fn shared_suffix(reach: Reach, name: &Name) -> Option<String> {
    let lower = match reach {
        Reach::Exact => return None,
        Reach::OneLabel => &[],
        Reach::Below | Reach::AndBelow => TENANT_PREFIXES,
    };
    let lower = lower.iter().map(|prefix| format!("{prefix}.{name}"));
    std::iter::once(name.to_string()).chain(lower).find(|suffix| {
        let tenant = format!("tenant.{suffix}");
        psl::suffix(tenant.as_bytes()).is_some_and(|found| found.as_bytes().len() >= suffix.len())
    })
}

impl fmt::Display for Warning {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}`{}`: {}", self.place, self.rule, self.concern)
    }
}
