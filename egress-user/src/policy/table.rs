//! What the rules say about every port of one host.

use egress_common::{Access, Port};
use foldhash::{HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

/// Consecutive ports of one protocol, and what holds for them.
pub(super) type Run = (RangeInclusive<Port>, Access);

/// An [`Access`] for every [`Port`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PortTable {
    /// Each access holds from its port index up to the next. Neighbours differ, and the last
    /// access is empty, so equal tables have equal steps.
    steps: Vec<(u32, Access)>,
}

impl PortTable {
    pub fn get(&self, port: Port) -> Access {
        self.at(port.index())
    }

    pub fn is_empty(&self) -> bool {
        self.steps.is_empty()
    }

    pub fn union(&self, other: &Self) -> Self {
        let mut starts: Vec<u32> = self.steps.iter().chain(&other.steps).map(|s| s.0).collect();
        starts.sort_unstable();
        Self::from_steps(starts.into_iter().map(|start| (start, self.at(start) | other.at(start))))
    }

    /// [`Self::union`], with no copy where `other` adds nothing.
    pub(super) fn joined(self: Arc<Self>, other: &Self) -> Arc<Self> {
        if other.is_empty() { self } else { self.union(other).into() }
    }

    /// This table with only the kinds of rule in `kinds`.
    pub fn masked(&self, kinds: Access) -> Self {
        self.map(|access| access & kinds)
    }

    /// This table with each access changed. `change` must keep an empty access empty.
    pub fn map(&self, change: impl Fn(Access) -> Access) -> Self {
        Self::from_steps(self.steps.iter().map(|&(start, access)| (start, change(access))))
    }

    /// The runs of ports with the same, non-empty access, in order. None spans two protocols.
    pub fn runs(&self) -> impl Iterator<Item = Run> {
        self.steps.array_windows().filter(|[(_, access), _]| !access.is_empty()).map(
            |&[(start, access), (end, _)]| {
                (Port::from_index(start)..=Port::from_index(end - 1), access)
            },
        )
    }

    /// The union of `runs`, which may overlap. Halving keeps the cost at n log n.
    pub(super) fn from_runs(runs: &[Run]) -> Self {
        match runs {
            [] => Self::default(),
            [(ports, access)] => Self::from_steps([
                (ports.start().index(), *access),
                (ports.end().index() + 1, Access::empty()),
            ]),
            _ => {
                let (left, right) = runs.split_at(runs.len() / 2);
                Self::from_runs(left).union(&Self::from_runs(right))
            }
        }
    }

    fn from_steps(candidates: impl IntoIterator<Item = (u32, Access)>) -> Self {
        let mut current = Access::empty();
        let changes =
            |&(_, access): &(u32, Access)| std::mem::replace(&mut current, access) != access;
        Self { steps: candidates.into_iter().filter(changes).collect() }
    }

    fn at(&self, index: u32) -> Access {
        let begun = self.steps.partition_point(|&(start, _)| start <= index);
        self.steps[..begun].last().map_or(Access::empty(), |&(_, access)| access)
    }
}

/// Keeps one copy of each distinct table: a long list has many hosts and few sets of ports.
#[derive(Default)]
pub(super) struct TablePool {
    tables: HashSet<Arc<PortTable>>,
    by_runs: HashMap<Vec<Run>, Arc<PortTable>>,
    scratch: Vec<Run>,
}

impl TablePool {
    /// The union of `runs`, worked out only the first time.
    pub fn of_runs(&mut self, runs: impl Iterator<Item = Run>) -> Arc<PortTable> {
        self.scratch.clear();
        self.scratch.extend(runs);
        if let Some(known) = self.by_runs.get(&self.scratch) {
            return known.clone();
        }
        let table = self.share(PortTable::from_runs(&self.scratch));
        self.by_runs.insert(self.scratch.clone(), table.clone());
        table
    }

    pub fn share(&mut self, table: PortTable) -> Arc<PortTable> {
        if let Some(shared) = self.tables.get(&table) {
            return shared.clone();
        }
        let shared = Arc::new(table);
        self.tables.insert(shared.clone());
        shared
    }
}
