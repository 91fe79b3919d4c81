//! Which addresses DNS has given for which names, and until when. This does no I/O of its own and
//! is handed the time.

use crate::kernel::GrantStore;
use crate::policy::{Name, Policy, PortTable};
use anyhow::Result;
use egress_common::maps::Scope;
use egress_common::{Access, Address, Port};
use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};
use lru::LruCache;
use std::time::{Duration, Instant};

/// Past this, the grant that was renewed longest ago goes.
pub const MAX_GRANTS: usize = 65_536;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    /// From the hosts file, so it never runs out.
    Pinned,
    Until {
        end: Instant,
        refresh_considered: bool,
    },
    /// Out of the store, and remembered to explain a refusal and to judge connections still open.
    Lapsed,
}

impl Term {
    pub fn until(end: Instant) -> Self {
        Self::Until { end, refresh_considered: false }
    }
}

struct LiveName {
    scope: Scope,
    /// Empty for a name that needs no grant, as under `@public`.
    table: PortTable,
    grants: usize,
}

/// The names that have resolved to one address.
struct Holders {
    names: HashSet<Name>,
    latest: Name,
    /// The tables of the live grants, and how many have each. The store holds their union.
    tables: Vec<(PortTable, usize)>,
}

impl Holders {
    fn union(&self) -> Option<PortTable> {
        self.tables.iter().map(|(table, _)| table.clone()).reduce(|all, table| all.union(&table))
    }
}

pub struct Grants<S> {
    pub store: S,
    capacity: usize,
    terms: LruCache<(Name, Address), Term>,
    pinned: HashSet<(Name, Address)>,
    names: HashMap<Name, LiveName>,
    addresses: HashMap<Address, Holders>,
    next_scope: u32,
    /// No grant needs attention before this.
    earliest_end: Option<Instant>,
}

impl<S: GrantStore> Grants<S> {
    pub fn new(store: S, capacity: usize) -> Self {
        Self {
            store,
            capacity,
            terms: LruCache::unbounded(),
            pinned: HashSet::new(),
            names: HashMap::new(),
            addresses: HashMap::new(),
            next_scope: Scope::FIRST_NAME.0,
            earliest_end: None,
        }
    }

    /// When this returns, a connection to `address` for `name` is judged by the name's rules.
    pub fn grant(
        &mut self,
        policy: &Policy,
        name: &Name,
        address: Address,
        term: Term,
    ) -> Result<()> {
        let key = (name.clone(), address);
        if self.pinned.contains(&key) {
            return Ok(());
        }
        let held = self.terms.peek(&key).copied();
        if held.is_none() && self.terms.len() >= self.capacity {
            self.evict()?;
        }
        let holders = self.addresses.entry(address).or_insert_with(|| Holders {
            names: HashSet::new(),
            latest: name.clone(),
            tables: Vec::new(),
        });
        holders.latest = name.clone();
        if held.is_none() {
            holders.names.insert(name.clone());
            self.terms.put(key.clone(), Term::Lapsed);
        }
        if held.is_none_or(|held| held == Term::Lapsed) && term != Term::Lapsed {
            self.open(policy, name, address)?;
        }
        match (term, held) {
            (Term::Pinned, _) => {
                self.terms.pop(&key);
                self.pinned.insert(key);
            }
            (Term::Until { end, .. }, Some(Term::Until { end: held, .. })) if end <= held => {
                self.terms.promote(&key);
            }
            (Term::Until { end, .. }, _) => {
                self.earliest_end =
                    Some(self.earliest_end.map_or(end, |earliest| earliest.min(end)));
                self.terms.put(key, term);
            }
            (Term::Lapsed, _) => {}
        }
        Ok(())
    }

    /// Ends the grants that have run out. Gives the names of those in use that will within `lead`.
    pub fn expire(&mut self, now: Instant, lead: Duration) -> Result<HashSet<(Name, bool)>> {
        let mut refresh = HashSet::new();
        if self.earliest_end.is_none_or(|earliest| earliest > now + lead) {
            return Ok(refresh);
        }
        let mut ended = Vec::new();
        self.earliest_end = None;
        for ((name, address), term) in &mut self.terms {
            let Term::Until { end, refresh_considered } = term else { continue };
            if *end <= now {
                ended.push((name.clone(), *address));
                *term = Term::Lapsed;
                continue;
            }
            self.earliest_end = Some(self.earliest_end.map_or(*end, |earliest| earliest.min(*end)));
            let live = &self.names[name];
            if *end <= now + lead && !*refresh_considered && !live.table.is_empty() {
                // Only TLS shows which of an address's names a connection is for.
                let is_latest = self.addresses[address].latest == *name;
                *refresh_considered = self.store.take_used(live.scope, *address)?
                    | (is_latest && self.store.take_used(Scope::ANY_NAME, *address)?);
                refresh.extend(refresh_considered.then(|| (name.clone(), address.is_v4())));
            }
        }
        ended.iter().try_for_each(|(name, address)| self.close(name, *address))?;
        Ok(refresh)
    }

    /// The grants from DNS, oldest first.
    pub fn all(&self) -> impl Iterator<Item = (&Name, Address, Term)> {
        self.terms.iter().rev().map(|((name, address), term)| (name, *address, *term))
    }

    pub fn live_count(&self) -> usize {
        self.names.values().map(|name| name.grants).sum()
    }

    pub fn is_live(&self, name: &Name, address: Address) -> bool {
        let key = (name.clone(), address);
        self.pinned.contains(&key)
            || self.terms.peek(&key).is_some_and(|term| *term != Term::Lapsed)
    }

    pub fn has_lapsed(&self, name: &Name, address: Address) -> bool {
        self.terms.peek(&(name.clone(), address)) == Some(&Term::Lapsed)
    }

    /// What the live grants for `address` together allow, as the kernel sees it.
    pub fn access(&self, address: Address, port: Port) -> Access {
        let tables = self.addresses.get(&address).into_iter().flat_map(|holders| &holders.tables);
        tables.fold(Access::empty(), |all, (table, _)| all | table.get(port))
    }

    /// The names that have resolved to `address`, lapsed ones too, the latest first.
    pub fn names_of(&self, address: Address) -> impl Iterator<Item = &Name> {
        self.addresses.get(&address).into_iter().flat_map(|holders| {
            std::iter::once(&holders.latest)
                .chain(holders.names.iter().filter(|name| **name != holders.latest))
        })
    }

    fn open(&mut self, policy: &Policy, name: &Name, address: Address) -> Result<()> {
        if !self.names.contains_key(name) {
            // A deny rule for the name takes away its ports, and must not ban a shared address.
            let table = policy.name_table(name).map(|access| {
                if access.contains(Access::DENIED) { access & Access::LISTED } else { access }
            });
            let scope = Scope(self.next_scope);
            self.next_scope = self
                .next_scope
                .checked_add(1)
                .ok_or_else(|| anyhow::anyhow!("name ids have run out"))?;
            if !table.is_empty() {
                self.store.set_name(name, Some(scope))?;
            }
            self.names.insert(name.clone(), LiveName { scope, table, grants: 0 });
        }
        let (Some(live), Some(holders)) =
            (self.names.get_mut(name), self.addresses.get_mut(&address))
        else {
            unreachable!("both were just made");
        };
        if !live.table.is_empty() {
            self.store.set_grant(live.scope, address, Some(&live.table))?;
            match holders.tables.iter_mut().find(|(table, _)| *table == live.table) {
                Some((_, count)) => *count += 1,
                None => {
                    let union = holders.union().unwrap_or_default().union(&live.table);
                    self.store.set_grant(Scope::ANY_NAME, address, Some(&union))?;
                    holders.tables.push((live.table.clone(), 1));
                }
            }
        }
        live.grants += 1;
        Ok(())
    }

    fn close(&mut self, name: &Name, address: Address) -> Result<()> {
        let (Some(live), Some(holders)) =
            (self.names.get_mut(name), self.addresses.get_mut(&address))
        else {
            unreachable!("a live grant has both");
        };
        live.grants -= 1;
        if let Some(at) = holders.tables.iter().position(|(table, _)| *table == live.table) {
            self.store.set_grant(live.scope, address, None)?;
            holders.tables[at].1 -= 1;
            if holders.tables[at].1 == 0 {
                holders.tables.swap_remove(at);
                self.store.set_grant(Scope::ANY_NAME, address, holders.union().as_ref())?;
            }
            if live.grants == 0 {
                self.store.set_name(name, None)?;
            }
        }
        if live.grants == 0 {
            self.names.remove(name);
        }
        Ok(())
    }

    fn evict(&mut self) -> Result<()> {
        let Some(((name, address), term)) = self.terms.pop_lru() else { return Ok(()) };
        if term != Term::Lapsed {
            self.close(&name, address)?;
        }
        if let Some(holders) = self.addresses.get_mut(&address) {
            holders.names.remove(&name);
            if holders.latest == name
                && let Some(other) = holders.names.iter().next()
            {
                holders.latest = other.clone();
            }
            if holders.names.is_empty() {
                self.addresses.remove(&address);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
