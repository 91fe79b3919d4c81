//! Rules: their grammar and files, and the tables that they compile to.

mod address_index;
mod builder;
mod citation;
#[cfg(feature = "enforce")]
pub(crate) mod document;
mod error;
pub(crate) mod file;
mod grammar;
mod judge;
mod limits;
mod name;
mod name_index;
pub(crate) mod network;
pub(crate) mod paths;
pub(crate) mod ports;
mod presets;
pub(crate) mod rule;
mod table;
mod text;
mod warning;

pub use builder::PolicyBuilder;
pub use error::{Place, PolicyError, Problem};
pub use limits::{MAX_FILE_BYTES, MAX_RULES};
pub use name::Name;
pub use presets::{PRESETS, Preset};
pub use text::PolicyText;
pub use warning::Warning;
#[doc(hidden)]
pub use {judge::Judgement, name_index::DeniedName, table::PortTable};

use address_index::AddressIndex;
use egress_common::{Access, Address};
use name_index::NameIndex;
use paths::PathList;
use rule::{Effect, Host, Rule};
use std::sync::Arc;
use table::TablePool;

const EFFECTS: [Effect; 4] = [Effect::Allow, Effect::Deny, Effect::AllowPrivate, Effect::Listen];

/// A set of rules, indexed so that a check costs the same however many there are.
#[derive(Clone, Debug)]
pub struct Policy {
    text: PolicyText,
    names: NameIndex,
    addresses: AddressIndex,
    /// The `listen` rules.
    peers: AddressIndex,
}

impl Policy {
    pub fn builder() -> PolicyBuilder {
        PolicyBuilder::default()
    }

    /// Checks and compiles a policy that came as data. It reads no file and no variable.
    pub fn from_text(text: PolicyText) -> Result<Self, PolicyError> {
        let mut builder = Self::builder();
        for effect in EFFECTS {
            for entry in text.list(effect) {
                let added = Rule::parse(effect, entry).and_then(|rule| builder.insert(rule));
                added.map_err(|problem| problem.in_rule(entry))?;
            }
        }
        for (list, paths) in [
            (PathList::AllowUnix, text.allow_unix),
            (PathList::Write, text.write),
            (PathList::Hide, text.hide),
        ] {
            for path in paths {
                let added = builder.insert_path(list, path.clone());
                added.map_err(|problem| problem.in_rule(&path.to_string_lossy()))?;
            }
        }
        builder.text.audit = text.audit;
        Ok(builder.build())
    }

    pub fn text(&self) -> &PolicyText {
        &self.text
    }

    fn compile(rules: &[Rule], text: PolicyText) -> Self {
        let denies_names =
            |rule: &&Rule| matches!((rule.effect, &rule.host), (Effect::Deny, Host::Names(..)));
        let spans = rules.iter().filter(denies_names).flat_map(Rule::port_spans);
        let mut shared: Vec<_> = spans.map(|ports| (ports, Access::NAMES_DENIED)).collect();
        if text.audit {
            shared.extend(rule::everywhere(Access::AUDIT));
        }
        let pool = &mut TablePool::default();
        let listens = |rule: &Rule| rule.effect == Effect::Listen;
        Self {
            names: NameIndex::new(rules, pool),
            addresses: AddressIndex::new(rules, |rule| !listens(rule), shared, pool),
            peers: AddressIndex::new(rules, listens, Vec::new(), pool),
            text,
        }
    }
}

/// The tables that the kernel's maps are filled from.
#[doc(hidden)]
impl Policy {
    /// The union of the name rules that cover `name`.
    pub fn name_table(&self, name: &Name) -> Arc<PortTable> {
        self.names.table(name)
    }

    /// All that holds for an address that is already [`Address::judged`].
    pub fn address_table(&self, address: Address) -> Arc<PortTable> {
        self.addresses.table(address).clone()
    }

    /// Prefixes with their lengths out of 128, such that the longest match gives
    /// [`Self::address_table`]. One has length 0.
    pub fn address_tables(&self) -> impl Iterator<Item = (Address, u8, Arc<PortTable>)> {
        self.addresses.tables()
    }

    /// As [`Self::address_tables`], for the `listen` rules and by peer.
    pub fn listen_tables(&self) -> impl Iterator<Item = (Address, u8, Arc<PortTable>)> {
        self.peers.tables()
    }

    pub fn denied_names(&self) -> impl Iterator<Item = DeniedName> {
        self.names.denied()
    }

    /// The names that allow rules list exactly, each once.
    pub fn exact_names(&self) -> impl Iterator<Item = &Name> {
        self.names.exact()
    }
}
