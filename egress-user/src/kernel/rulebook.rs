//! Writes one generation of the policy and its grants into the kernel's tries.

use super::Maps;
use super::maps::Trie;
use crate::policy::{DeniedName, Name, Policy, PortTable};
use crate::sys::bpf::Plain;
use anyhow::{Context, Result};
use aya::maps::lpm_trie::Key;
use bytemuck::{Pod, Zeroable};
use egress_common::maps::{
    AddressEntry, AddressKey, DeniedNames, NameKey, PortKey, Scope, TableId,
};
use egress_common::{Access, Address, Port};
use std::collections::HashMap;
use std::mem::offset_of;
use std::ops::RangeInclusive;

const WHOLE_ADDRESS: u8 = 128;
const CANNOT_WRITE: &str = "cannot write to a kernel map";

/// Where grants take effect. `None` takes one away.
pub trait GrantStore {
    /// Sets the scope that holds a name's addresses.
    fn set_name(&mut self, name: &Name, scope: Option<Scope>) -> Result<()>;
    fn set_grant(
        &mut self,
        scope: Scope,
        address: Address,
        table: Option<&PortTable>,
    ) -> Result<()>;
    /// Whether a connection has looked at this grant since the last call.
    fn take_used(&mut self, scope: Scope, address: Address) -> Result<bool>;
}

pub struct Rulebook {
    generation: u32,
    addresses: Trie<AddressKey, AddressEntry>,
    ports: Trie<PortKey, Access>,
    granted_names: Trie<NameKey, Scope>,
    denied_names: Trie<NameKey, DeniedNames>,
    tables: HashMap<PortTable, TableId>,
    last_table: u32,
}

impl Rulebook {
    pub fn open(maps: &Maps, generation: u32) -> Result<Self> {
        Ok(Self {
            generation,
            addresses: maps.open("ADDRESSES")?,
            ports: maps.open("PORTS")?,
            granted_names: maps.open("GRANTED_NAMES")?,
            denied_names: maps.open("DENIED_NAMES")?,
            tables: HashMap::new(),
            last_table: 0,
        })
    }

    pub fn generation(&self) -> u32 {
        self.generation
    }

    pub fn write_policy(&mut self, policy: &Policy) -> Result<()> {
        let mut opens_addresses = false;
        for (address, prefix_len, table) in policy.address_tables() {
            opens_addresses |=
                !table.masked(!(Access::DENIED | Access::NAMES_DENIED | Access::SELF)).is_empty();
            self.write_address(Scope::RULES, address, prefix_len, &table)?;
        }
        for (address, prefix_len, table) in policy.listen_tables() {
            self.write_address(Scope::LISTEN, address, prefix_len, &table)?;
        }
        // Where only names open addresses, a denied name is stopped by having no grant.
        for denied in policy.denied_names().take_while(|_| opens_addresses) {
            let (key, labels, shallow, deep) = match &denied {
                DeniedName::Exact { name, table } => (self.name_key(name, 0), 0, table, table),
                DeniedName::Below { suffix, one_label, deeper } => (
                    self.name_key(suffix, b'.'),
                    suffix.as_str().split('.').count() as u32 + 1,
                    one_label,
                    deeper,
                ),
            };
            let entry = DeniedNames {
                labels,
                shallow: self.table_id(shallow)?,
                deep: self.table_id(deep)?,
            };
            self.denied_names.insert(&key, Plain(entry), 0).context(CANNOT_WRITE)?;
        }
        Ok(())
    }

    /// The grants that an earlier supervisor left in this generation.
    pub fn read_grants(&self) -> Result<Vec<(Name, Address)>> {
        let mut names = HashMap::new();
        for entry in &self.granted_names {
            let (key, Plain(scope)) = entry?;
            let NameKey { generation, reversed } = key.data().0;
            let mut name: Vec<u8> = reversed.into_iter().take_while(|byte| *byte != 0).collect();
            name.reverse();
            if generation == self.generation as u16 {
                names.extend(
                    Name::from_labels(name.split(|byte| *byte == b'.')).map(|name| (scope, name)),
                );
            }
        }
        let keys = self
            .addresses
            .keys()
            .map(|key| key.map(|key| key.data().0))
            .collect::<Result<Vec<_>, _>>()?;
        let current = keys.into_iter().filter(|key| key.generation == self.generation);
        Ok(current.filter_map(|key| Some((names.get(&key.scope)?.clone(), key.address))).collect())
    }

    /// Removes every other generation. No program may still be reading one.
    pub fn remove_others(&mut self) -> Result<()> {
        let current = self.generation;
        remove_where(&mut self.addresses, |key| key.generation != current)?;
        remove_where(&mut self.ports, |key| key.generation != current)?;
        remove_where(&mut self.granted_names, |key| key.generation != current as u16)?;
        remove_where(&mut self.denied_names, |key| key.generation != current as u16)
    }

    fn write_address(
        &mut self,
        scope: Scope,
        address: Address,
        prefix_len: u8,
        table: &PortTable,
    ) -> Result<()> {
        let entry = AddressEntry { table: self.table_id(table)?, used: 0 };
        self.addresses
            .insert(&self.address_key(scope, address, prefix_len), Plain(entry), 0)
            .context(CANNOT_WRITE)
    }

    fn table_id(&mut self, table: &PortTable) -> Result<TableId> {
        if let Some(id) = self.tables.get(table) {
            return Ok(*id);
        }
        // An id whose writing fails half-way is not used again.
        self.last_table += 1;
        let id = TableId(self.last_table);
        for (ports, access) in table.runs() {
            for (port, prefix_len) in prefixes(ports) {
                let key = PortKey { generation: self.generation, table: id, port };
                let bits = 8 * offset_of!(PortKey, port) as u32 + prefix_len;
                self.ports
                    .insert(&Key::new(bits, Plain(key)), Plain(access), 0)
                    .context(CANNOT_WRITE)?;
            }
        }
        self.tables.insert(table.clone(), id);
        Ok(id)
    }

    fn address_key(
        &self,
        scope: Scope,
        address: Address,
        prefix_len: u8,
    ) -> Key<Plain<AddressKey>> {
        let bits = 8 * offset_of!(AddressKey, address) as u32 + u32::from(prefix_len);
        Key::new(bits, Plain(AddressKey { generation: self.generation, scope, address }))
    }

    fn name_key(&self, name: &Name, end: u8) -> Key<Plain<NameKey>> {
        let mut key = NameKey { generation: self.generation as u16, ..NameKey::zeroed() };
        for (slot, byte) in key.reversed.iter_mut().zip(name.as_str().bytes().rev().chain([end])) {
            *slot = byte;
        }
        Key::new(NameKey::bits(name.as_str().len() as u32), Plain(key))
    }
}

impl GrantStore for Rulebook {
    fn set_name(&mut self, name: &Name, scope: Option<Scope>) -> Result<()> {
        let key = self.name_key(name, 0);
        match scope {
            Some(scope) => self.granted_names.insert(&key, Plain(scope), 0),
            None => self.granted_names.remove(&key),
        }
        .context(CANNOT_WRITE)
    }

    fn set_grant(
        &mut self,
        scope: Scope,
        address: Address,
        table: Option<&PortTable>,
    ) -> Result<()> {
        match table {
            Some(table) => self.write_address(scope, address, WHOLE_ADDRESS, table),
            None => self
                .addresses
                .remove(&self.address_key(scope, address, WHOLE_ADDRESS))
                .context(CANNOT_WRITE),
        }
    }

    fn take_used(&mut self, scope: Scope, address: Address) -> Result<bool> {
        let key = self.address_key(scope, address, WHOLE_ADDRESS);
        let Plain(entry) = self.addresses.get(&key, 0)?;
        if entry.used != 0 {
            self.addresses
                .insert(&key, Plain(AddressEntry { used: 0, ..entry }), 0)
                .context(CANNOT_WRITE)?;
        }
        Ok(entry.used != 0)
    }
}

fn remove_where<K: Pod, V: Pod>(
    trie: &mut Trie<K, V>,
    is_stale: impl Fn(&K) -> bool,
) -> Result<()> {
    let stale = trie
        .keys()
        .filter(|key| key.as_ref().is_ok_and(|key| is_stale(&key.data().0)) || key.is_err());
    let stale = stale.collect::<Result<Vec<_>, _>>()?;
    stale.iter().try_for_each(|key| trie.remove(key)).context(CANNOT_WRITE)
}

/// The fewest prefixes that cover exactly these ports.
fn prefixes(ports: RangeInclusive<Port>) -> impl Iterator<Item = (Port, u32)> {
    let (mut next, end) = (ports.start().index(), ports.end().index() + 1);
    std::iter::from_fn(move || {
        let (first, free_bits) = (next, next.trailing_zeros().min((end - next).checked_ilog2()?));
        next += 1 << free_bits;
        Some((Port::from_index(first), u32::BITS - free_bits))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn prefixes_tile_their_range(one: u16, other: u16) {
            let (first, last) = (Port::udp(one.min(other)), Port::udp(one.max(other)));
            let mut next = first.index();
            for (port, prefix_len) in prefixes(first..=last) {
                let size = 1 << (u32::BITS - prefix_len);
                prop_assert_eq!((port.index(), port.index() % size), (next, 0));
                next += size;
            }
            prop_assert_eq!(next, last.index() + 1);
        }
    }
}
