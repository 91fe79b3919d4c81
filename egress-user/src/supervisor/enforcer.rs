//! Keeps the kernel's maps equal to the policy, the grants and the machine's addresses.

use super::dns::Hosts;
use super::grants::{Grants, MAX_GRANTS, Term};
use super::worker_process::Post;
use crate::kernel::{Maps, Rulebook};
use crate::policy::{Name, Policy, PolicyText};
use crate::sys::bpf::Plain;
use anyhow::{Context, Result};
use aya::maps::lpm_trie::Key;
use egress_common::maps::{Endpoint, Settings};
use egress_common::{Access, Address, Class, Facts, RANGES};
use foldhash::{HashSet, HashSetExt};
use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How long before its end a grant in use is looked up again.
const REFRESH_LEAD: Duration = Duration::from_secs(60);
/// Far longer than any program that read the old generation can still be running.
const OLD_GENERATION_KEPT: Duration = Duration::from_secs(1);

/// The policies of the last even and the last odd generation, for the next worker. The one in
/// force is never the one being written.
pub struct PolicySlots(pub [File; 2]);

impl PolicySlots {
    pub fn save(&self, generation: u32, policy: &PolicyText) -> Result<()> {
        let slot = &self.0[generation as usize % 2];
        slot.set_len(0)?;
        slot.write_all_at(&serde_json::to_vec(policy)?, 0).context("cannot save the policy")
    }

    /// Generation zero, in maps that are new, takes the policy that was saved last.
    fn load(&self, generation: u32) -> Result<PolicyText> {
        let read = |slot: &File| -> Result<PolicyText> {
            let mut json = vec![0; slot.metadata()?.len().try_into()?];
            slot.read_exact_at(&mut json, 0)?;
            Ok(serde_json::from_slice(&json)?)
        };
        let newest = self.0.iter().max_by_key(|slot| {
            slot.metadata().ok().map(|file| (file.len() > 0, file.modified().ok()))
        });
        let slot = newest.filter(|_| generation == 0).unwrap_or(&self.0[generation as usize % 2]);
        read(slot).context("cannot read the saved policy")
    }
}

pub struct Enforcer {
    pub policy: Rc<Policy>,
    pub grants: Grants<Rulebook>,
    /// Allow rules that the next worker must not inherit, since it would not know to end them.
    pub unsaved_rules: HashSet<String>,
    hosts: Rc<Hosts>,
    own: HashSet<Address>,
    maps: Maps,
    slots: PolicySlots,
    grace: Duration,
    /// The highest generation that has been written, in force or not.
    last_generation: u32,
    last_change: Option<Instant>,
}

impl Enforcer {
    /// Puts the saved policy into force. Also says whether no worker has done so before.
    pub fn start(post: &Post, hosts: Rc<Hosts>) -> Result<(Self, bool)> {
        let maps = post.programs.maps.try_clone()?;
        let Plain(Settings { generation, .. }) = maps.settings()?.get(&0, 0)?;
        let mut classes = maps.classes()?;
        for range in RANGES {
            let key = Key::new(range.prefix_len.into(), Plain(Address::from_bits(range.first)));
            classes.insert(&key, Plain(range.class as u32), 0)?;
        }
        let is_own = |(_, Plain(class)): &(_, Plain<u32>)| Class::from_code(*class) == Class::Own;
        let own = classes
            .iter()
            .take_while(|_| generation != 0)
            .flatten()
            .filter(is_own)
            .map(|(key, _)| key.data().0);

        let mut rulebook = Rulebook::open(&maps, generation)?;
        rulebook.remove_others()?;
        let inherited = rulebook.read_grants()?;
        let mut enforcer = Self {
            policy: Rc::new(Policy::builder().build()),
            grants: Grants::new(rulebook, MAX_GRANTS),
            unsaved_rules: HashSet::new(),
            hosts,
            own: own.collect(),
            maps,
            slots: PolicySlots([post.policies.0[0].try_clone()?, post.policies.0[1].try_clone()?]),
            grace: Duration::from_secs(post.spec.grace.into()),
            last_generation: generation,
            last_change: None,
        };
        let term = Term::until(Instant::now() + enforcer.grace);
        let inherited = inherited.into_iter().map(|(name, address)| (name, address, term));
        enforcer
            .replace(Policy::from_text(enforcer.slots.load(generation)?)?, inherited.collect())?;
        Ok((enforcer, generation == 0))
    }

    /// After an error, the old policy is still in force.
    pub fn install(&mut self, policy: Policy) -> Result<()> {
        let held = self.grants.all().map(|(name, address, term)| (name.clone(), address, term));
        self.replace(policy, held.collect())
    }

    fn replace(&mut self, policy: Policy, held: Vec<(Name, Address, Term)>) -> Result<()> {
        let current = self.grants.store.generation();
        self.last_generation += 1 + (self.last_generation - current) % 2;
        self.last_change = Some(Instant::now());
        let mut rulebook = Rulebook::open(&self.maps, self.last_generation)?;
        rulebook.write_policy(&policy)?;
        let mut grants = Grants::new(rulebook, MAX_GRANTS);
        for (name, address) in
            self.hosts.entries().filter(|(name, _)| !policy.name_table(name).is_empty())
        {
            grants.grant(&policy, name, Address::from(address).judged(), Term::Pinned)?;
        }
        for (name, address, term) in held {
            grants.grant(&policy, &name, address, term)?;
        }
        let mut saved = Cow::Borrowed(policy.text());
        for unsaved in &self.unsaved_rules {
            saved.to_mut().allow.retain(|rule| rule != unsaved);
        }
        self.slots.save(self.last_generation, &saved)?;

        let mut settings = self.maps.settings()?;
        let Plain(old) = settings.get(&0, 0)?;
        settings.set(0, Plain(Settings { generation: self.last_generation, ..old }), 0)?;
        (self.policy, self.grants) = (Rc::new(policy), grants);
        Ok(())
    }

    pub fn grant(&mut self, name: &Name, address: Address, ttl: Duration) -> Result<()> {
        let term = Term::until(Instant::now() + ttl + self.grace);
        self.grants.grant(&self.policy, name, address.judged(), term)
    }

    /// Gives the names to look up again, each with whether that is for IPv4.
    pub fn upkeep(&mut self, now: Instant) -> Result<HashSet<(Name, bool)>> {
        if self.last_change.take_if(|changed| now >= *changed + OLD_GENERATION_KEPT).is_some() {
            self.grants.store.remove_others()?;
        }
        self.grants.expire(now, REFRESH_LEAD.min(self.grace))
    }

    pub fn set_own_addresses(&mut self, found: impl Iterator<Item = Address>) -> Result<()> {
        let own: HashSet<_> =
            found.filter(|address| Class::of(*address).when_own() == Class::Own).collect();
        let mut classes = self.maps.classes()?;
        let key = |address: &Address| Key::new(u128::BITS, Plain(*address));
        for added in own.difference(&self.own) {
            classes.insert(&key(added), Plain(Class::Own as u32), 0)?;
        }
        for removed in self.own.difference(&own) {
            classes.remove(&key(removed))?;
        }
        self.own = own;
        Ok(())
    }

    pub fn class(&self, address: Address) -> Class {
        if self.own.contains(&address.judged()) { Class::Own } else { Class::of(address) }
    }

    /// What the kernel would find for a connection to `remote`.
    pub fn facts(&self, remote: Endpoint) -> Facts {
        let facts = self.facts_without_grants(remote);
        Facts {
            access: facts.access | self.grants.access(remote.address.judged(), remote.port),
            ..facts
        }
    }

    pub fn facts_without_grants(&self, Endpoint { address, port }: Endpoint) -> Facts {
        let access = self.policy.address_table(address.judged()).get(port);
        Facts {
            class: self.class(address),
            translated: address.translated().is_some(),
            access,
            served_inside: false,
        }
    }

    /// The rules for `name` at `remote`. Its allow rules count only if `resolved` there.
    pub fn name_access(&self, name: &Name, remote: Endpoint, resolved: bool) -> Access {
        let access = self.policy.name_table(name).get(remote.port);
        if resolved { access } else { access & Access::DENIED }
    }
}
