//! What it takes to name the rule behind a decision.

use super::PortTable;
use super::rule::{Host, Reach, Rule};
use super::table::TablePool;
use egress_common::{Access, Port};
use std::sync::Arc;

/// It lies in the index itself, and shares what it can: in a long list, each further piece of
/// memory that a check touches is a cache miss.
#[derive(Clone, Debug)]
pub(super) struct Citation {
    spelling: Arc<str>,
    table: Arc<PortTable>,
    kind: Access,
    port_count: u32,
}

impl Citation {
    pub fn of(rule: &Rule, pool: &mut TablePool) -> Self {
        let sizes = rule.port_spans().map(|span| span.end().index() - span.start().index() + 1);
        Self {
            spelling: match (&rule.host, &rule.ports) {
                (Host::Names(Reach::Exact, name), None) => name.shared_text(),
                _ => rule.to_string().into(),
            },
            table: pool.of_runs(rule.runs()),
            kind: rule.kind(),
            port_count: sizes.sum(),
        }
    }

    /// What the rule adds to the table of each host that it covers.
    pub fn table(&self) -> &Arc<PortTable> {
        &self.table
    }

    /// Of the `rules` that are of these `kinds` and cover `port`, the one with the fewest ports.
    pub fn narrowest<'a>(
        rules: impl Iterator<Item = &'a Self>,
        port: Option<Port>,
        kinds: Access,
    ) -> Option<&'a str> {
        let covering = rules.filter(|rule| {
            kinds.intersects(rule.kind & port.map_or(rule.kind, |port| rule.table.get(port)))
        });
        covering.min_by_key(|rule| rule.port_count).map(|rule| &*rule.spelling)
    }
}
