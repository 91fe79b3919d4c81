//! Gathers the facts about a connection or a lookup for [`Facts::decide`], and names the rule.

use super::citation::Citation;
use super::rule::everywhere;
use super::{Name, Policy, PortTable};
use egress_common::{Access, Address, Class, Decision, Facts, Port, Reason};

/// A decision and the rule behind it, if there is one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Judgement<'a> {
    pub decision: Decision,
    pub rule: Option<&'a str>,
}

fn decide(address: Option<Address>, class: Class, access: Access) -> Decision {
    let translated = address.and_then(Address::translated).is_some();
    Facts { class, translated, access, served_inside: false }.decide()
}

/// Why a name's answer of this internal class is refused.
fn internal_answer(class: Class) -> Reason {
    if class == Class::Metadata { Reason::Metadata } else { Reason::Rebinding }
}

#[doc(hidden)]
impl Policy {
    /// Judges a connection to `address`, for a `name` that resolved to it.
    pub fn judge(
        &self,
        name: Option<&Name>,
        address: Address,
        class: Class,
        port: Port,
    ) -> Judgement<'_> {
        let access = self.addresses.table(address.judged()).get(port)
            | name.map_or(Access::empty(), |name| self.name_access(name, port));
        let mut decision = decide(Some(address), class, access);
        if let Some(name) = name
            && class != Class::Public
            && decision == Decision::Deny(class.reason())
            && self.judge_lookup(name).decision.passes()
            && let Err(reason) = self.admits(name, address, class)
        {
            decision = Decision::Deny(reason);
        }
        self.explain(decision, name, Some(address), class, port)
    }

    /// Judges a connection to `name`, supposing that it resolves to a public address that no
    /// rule names.
    pub fn judge_name(&self, name: &Name, port: Port) -> Judgement<'_> {
        let access = self.addresses.shared_table().get(port) | self.name_access(name, port);
        self.explain(decide(None, Class::Public, access), Some(name), None, Class::Public, port)
    }

    /// Whether `name` may be looked up at all.
    pub fn judge_lookup(&self, name: &Name) -> Judgement<'_> {
        let table = self.names.table(name).joined(self.addresses.shared_table());
        let first_allowed = |ignored: Access| {
            table.runs().find(|(_, access)| {
                matches!(decide(None, Class::Public, *access - ignored), Decision::Allow(_))
            })
        };
        let wholly_denied = || {
            let all = everywhere(Access::DENIED);
            let [first, _] = all.clone();
            (table.masked(Access::DENIED) == PortTable::from_runs(&all)).then_some(first)
        };
        let telling = first_allowed(Access::empty())
            .or_else(|| first_allowed(Access::DENIED))
            .or_else(wholly_denied);
        match telling {
            Some((ports, _)) => self.judge_name(name, *ports.start()),
            None => {
                let access = table.get(Port::HTTPS) & Access::AUDIT;
                Judgement { decision: decide(None, Class::Public, access), rule: None }
            }
        }
    }

    /// Whether `address` may be handed out as an answer for `name`: some port of it must be open.
    pub fn admits(&self, name: &Name, address: Address, class: Class) -> Result<(), Reason> {
        let table = self.names.table(name).joined(self.addresses.table(address.judged()));
        if table.runs().any(|(_, access)| decide(Some(address), class, access).passes()) {
            Ok(())
        } else if class != Class::Public {
            Err(internal_answer(class))
        } else {
            let all = table.runs().fold(Access::empty(), |all, (_, access)| all | access);
            Err(decide(Some(address), class, all).reason())
        }
    }

    /// The most specific rule of one of these `kinds` that covers what is given: rules for the
    /// name come first, then those for the address, then those for any host.
    pub fn rule_for(
        &self,
        name: Option<&Name>,
        address: Option<Address>,
        port: Option<Port>,
        kinds: Access,
    ) -> Option<&str> {
        let address = address.map(Address::judged);
        let mut by_name = name.into_iter().flat_map(|name| self.names.rules(name));
        by_name.find_map(|group| Citation::narrowest(group, port, kinds)).or_else(|| {
            let mut groups = self.addresses.rules(address).chain(self.peers.rules(address));
            groups.find_map(|group| Citation::narrowest(group, port, kinds))
        })
    }

    fn name_access(&self, name: &Name, port: Port) -> Access {
        self.names.tables(name).map(|table| table.get(port)).collect()
    }

    fn explain(
        &self,
        decision: Decision,
        name: Option<&Name>,
        address: Option<Address>,
        class: Class,
        port: Port,
    ) -> Judgement<'_> {
        let kinds = match decision {
            Decision::Allow(ground) => Some(ground.rules(class)),
            Decision::Deny(Reason::DeniedByRule) => Some(Access::DENIED),
            Decision::Deny(_) | Decision::WouldDeny(_) => None,
        };
        let rule = kinds.and_then(|kinds| self.rule_for(name, address, Some(port), kinds));
        Judgement { decision, rule }
    }
}
