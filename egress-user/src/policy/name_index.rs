//! Finds the rules for a name with one probe a label.

use super::citation::Citation;
use super::rule::{Depth, Host, Reach, Rule};
use super::table::TablePool;
use super::{Name, PortTable};
use egress_common::Access;
use foldhash::HashMap;
use smallvec::SmallVec;
use std::sync::Arc;

/// The deny rules for names, flattened: the entry for the exact name, or else the one with the
/// longest suffix, is the whole answer. The tables hold only [`Access::DENIED`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeniedName {
    Exact { name: Name, table: Arc<PortTable> },
    Below { suffix: Name, one_label: Arc<PortTable>, deeper: Arc<PortTable> },
}

/// The rules whose pattern is built on one name.
#[derive(Clone, Debug)]
struct Node {
    /// Indexed by [`Depth`].
    tables: [Arc<PortTable>; 3],
    /// The narrowest pattern first. Most names have one rule.
    rules: SmallVec<[(Reach, Citation); 1]>,
}

impl Node {
    fn table(&self, depth: Depth) -> &Arc<PortTable> {
        &self.tables[depth as usize]
    }

    fn denies(&self, depth: Depth) -> bool {
        self.table(depth).runs().any(|(_, access)| access.contains(Access::DENIED))
    }
}

#[derive(Clone, Debug)]
pub(super) struct NameIndex(HashMap<Name, Node>);

impl NameIndex {
    pub fn new(rules: &[Rule], pool: &mut TablePool) -> Self {
        let blank = Node { tables: Default::default(), rules: SmallVec::new() };
        let mut nodes: HashMap<Name, Node> = HashMap::default();
        nodes.reserve(rules.iter().filter(|rule| matches!(rule.host, Host::Names(..))).count());
        for rule in rules {
            if let Host::Names(reach, name) = &rule.host {
                let node = nodes.entry(name.clone()).or_insert_with(|| blank.clone());
                node.rules.push((*reach, Citation::of(rule, pool)));
            }
        }
        for node in nodes.values_mut() {
            node.rules.sort_by_key(|(reach, _)| *reach);
            node.tables = [Depth::Same, Depth::OneLabel, Depth::Deeper].map(|depth| {
                let covering = node.rules.iter().filter(|(reach, _)| reach.covers(depth));
                pool.of_runs(covering.flat_map(|(_, rule)| rule.table().runs()))
            });
        }
        Self(nodes)
    }

    /// The tables of all patterns that cover `name`.
    pub fn tables(&self, name: &Name) -> impl Iterator<Item = &Arc<PortTable>> {
        self.nodes(name).map(|(node, depth)| node.table(depth)).filter(|table| !table.is_empty())
    }

    pub fn table(&self, name: &Name) -> Arc<PortTable> {
        self.tables(name).cloned().reduce(|all, next| all.union(&next).into()).unwrap_or_default()
    }

    /// The rules that cover `name`, in groups with one pattern each, the narrowest first.
    pub fn rules<'a>(
        &'a self,
        name: &Name,
    ) -> impl Iterator<Item = impl Iterator<Item = &'a Citation>> {
        self.nodes(name).flat_map(|(node, depth)| {
            let groups = node.rules.chunk_by(|a, b| a.0 == b.0);
            groups
                .filter(move |group| group[0].0.covers(depth))
                .map(|group| group.iter().map(|(_, rule)| rule))
        })
    }

    /// The names that allow rules list exactly.
    pub fn exact(&self) -> impl Iterator<Item = &Name> {
        let allows = |(reach, rule): &(Reach, Citation)| {
            *reach == Reach::Exact
                && rule.table().runs().any(|(_, access)| access.contains(Access::LISTED))
        };
        self.0.iter().filter(move |(_, node)| node.rules.iter().any(allows)).map(|(name, _)| name)
    }

    pub fn denied(&self) -> impl Iterator<Item = DeniedName> {
        let mut pool = TablePool::default();
        self.0.iter().flat_map(move |(name, node)| {
            let exact = node.denies(Depth::Same).then(|| DeniedName::Exact {
                name: name.clone(),
                table: pool.share(self.table(name).masked(Access::DENIED)),
            });
            // Every wildcard covers one label, so this finds them all.
            let below = node.denies(Depth::OneLabel).then(|| {
                let [one_label, deeper] = [Depth::OneLabel, Depth::Deeper].map(|depth| {
                    let above = name.ancestors().filter_map(|ancestor| self.0.get(ancestor));
                    let all = above.fold(PortTable::clone(node.table(depth)), |all, ancestor| {
                        all.union(ancestor.table(Depth::Deeper))
                    });
                    pool.share(all.masked(Access::DENIED))
                });
                DeniedName::Below { suffix: name.clone(), one_label, deeper }
            });
            exact.into_iter().chain(below)
        })
    }

    fn nodes<'a>(&'a self, name: &Name) -> impl Iterator<Item = (&'a Node, Depth)> {
        let depths =
            [Depth::Same, Depth::OneLabel].into_iter().chain(std::iter::repeat(Depth::Deeper));
        let names = std::iter::once(name.as_str()).chain(name.ancestors());
        names.zip(depths).filter_map(|(name, depth)| Some((self.0.get(name)?, depth)))
    }
}
