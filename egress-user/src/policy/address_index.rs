//! Finds the rules for an address with one probe for each prefix length in use.

use super::PortTable;
use super::citation::Citation;
use super::network::Network;
use super::rule::{Host, Rule};
use super::table::{Run, TablePool};
use egress_common::Address;
use foldhash::HashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Clone, Debug)]
struct Node {
    /// Joined with the tables of all prefixes that cover this one.
    table: Arc<PortTable>,
    rules: Vec<Citation>,
}

#[derive(Clone, Debug)]
pub(super) struct AddressIndex {
    nodes: HashMap<Network, Node>,
    /// The prefix lengths of IPv6 nodes, then those of IPv4 nodes.
    prefix_lens: [BTreeSet<u8>; 2],
    /// What holds for every address.
    anywhere: Node,
}

impl AddressIndex {
    /// Indexes those of `rules` that `wanted` picks. `shared` holds for every address.
    pub fn new(
        rules: &[Rule],
        wanted: impl Fn(&Rule) -> bool,
        mut shared: Vec<Run>,
        pool: &mut TablePool,
    ) -> Self {
        // Both families have a root, so that an IPv6 range around the mapped addresses is never
        // the longest match for an IPv4 address.
        let mut grouped = BTreeMap::from([(Network::ALL_V6, vec![]), (Network::ALL_V4, vec![])]);
        let mut for_anyone = Vec::new();
        for rule in rules.iter().filter(|rule| wanted(rule)) {
            if matches!(rule.host, Host::Public | Host::Inside | Host::AnyPeer) {
                shared.extend(rule.runs());
                for_anyone.push(Citation::of(rule, pool));
            }
            for network in rule.networks() {
                grouped.entry(network).or_default().push(Citation::of(rule, pool));
            }
        }
        let anywhere = Node { table: pool.share(PortTable::from_runs(&shared)), rules: for_anyone };
        let mut index =
            Self { nodes: HashMap::default(), prefix_lens: Default::default(), anywhere };
        // In this order a prefix comes after all that cover it, and before all others that hold
        // its first address.
        for (network, own) in grouped {
            let runs: Vec<_> = own.iter().flat_map(|rule: &Citation| rule.table().runs()).collect();
            let table = pool.share(PortTable::from_runs(&runs).union(index.table(network.first())));
            index.prefix_lens[usize::from(network.first().is_v4())].insert(network.prefix_len());
            index.nodes.insert(network, Node { table, rules: own });
        }
        index
    }

    pub fn table(&self, address: Address) -> &Arc<PortTable> {
        &self.covering(address).next().unwrap_or(&self.anywhere).table
    }

    /// What holds whatever the address is.
    pub fn shared_table(&self) -> &PortTable {
        &self.anywhere.table
    }

    pub fn tables(&self) -> impl Iterator<Item = (Address, u8, Arc<PortTable>)> {
        let nodes = self.nodes.iter();
        nodes.map(|(network, node)| (network.first(), network.prefix_len(), node.table.clone()))
    }

    /// The rules that cover `address`, in groups with one prefix each, the longest first.
    pub fn rules(
        &self,
        address: Option<Address>,
    ) -> impl Iterator<Item = impl Iterator<Item = &Citation>> {
        let covering = address.into_iter().flat_map(|address| self.covering(address));
        covering.chain([&self.anywhere]).map(|node| node.rules.iter())
    }

    fn covering(&self, address: Address) -> impl Iterator<Item = &Node> {
        let longest_first = self.prefix_lens[usize::from(address.is_v4())].iter().rev();
        longest_first.filter_map(move |len| self.nodes.get(&Network::around(address, *len)))
    }
}
