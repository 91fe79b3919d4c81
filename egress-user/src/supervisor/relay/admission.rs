//! Holds the names that one connection shows to the policy.

use super::head::Shown;
use crate::policy::Name;
use crate::record::Record;
use crate::supervisor::backlog;
use crate::supervisor::events::{self, Connect};
use crate::supervisor::worker::Worker;
use egress_common::maps::{Caller, Endpoint};
use egress_common::{Access, Decision};
use std::cell::RefCell;
use std::time::Duration;

const MAX_OTHER_ADDRESSES: usize = 4;

pub struct Admission<'a> {
    worker: &'a Worker,
    caller: &'a Caller,
    /// What the last request that passed was for. It stays good when its grant runs out.
    passed: RefCell<Option<Shown>>,
}

impl<'a> Admission<'a> {
    pub fn new(worker: &'a Worker, caller: &'a Caller) -> Self {
        Self { worker, caller, passed: RefCell::default() }
    }

    pub fn admit(&self, shown: Shown) -> Result<(), Box<Record>> {
        if self.passed.borrow().as_ref() == Some(&shown) {
            return Ok(());
        }
        let decision = self.decide(self.caller.asked, &shown, false);
        if !decision.passes() {
            return Err(Box::new(self.record_refusal(&shown, decision)));
        }
        let (caller, passed) = (*self.caller, shown.clone());
        backlog::add(self.worker, move |worker, age| {
            drop(record(worker, &caller, &passed, decision, age))
        });
        self.passed.replace(Some(shown));
        self.worker.gate.iter().for_each(|gate| gate.once.review(self.worker));
        Ok(())
    }

    /// Whether the policy has changed so that the connection must be cut.
    pub fn is_revoked(&self) -> bool {
        let Some(shown) = &*self.passed.borrow() else { return false };
        let decision = self.decide(self.caller.asked, shown, true);
        if !decision.passes() {
            self.record_refusal(shown, decision);
        }
        !decision.passes()
    }

    /// Those that the last request would be allowed to as well.
    pub fn other_addresses(&self) -> Vec<Endpoint> {
        let Some(shown @ Shown::Name(name)) = &*self.passed.borrow() else { return Vec::new() };
        let asked = self.caller.asked;
        let known = self.worker.resolver.last_addresses(name).into_iter();
        known
            .map(|address| Endpoint { address: address.into(), ..asked })
            .filter(|remote| *remote != asked && self.decide(*remote, shown, false).passes())
            .take(MAX_OTHER_ADDRESSES)
            .collect()
    }

    fn decide(&self, remote: Endpoint, shown: &Shown, passed_before: bool) -> Decision {
        let enforcer = self.worker.enforcer.borrow();
        let facts = enforcer.facts(remote);
        let resolved = |name: &Name| {
            let address = remote.address.judged();
            enforcer.grants.is_live(name, address)
                || (passed_before && enforcer.grants.has_lapsed(name, address))
        };
        match shown {
            Shown::Name(name) => {
                facts.decide_with_name(enforcer.name_access(name, remote, resolved(name)))
            }
            Shown::Nothing => facts.decide_with_name(Access::empty()),
            Shown::Unreadable => facts.decide_unreadable(),
        }
    }

    fn record_refusal(&self, shown: &Shown, decision: Decision) -> Record {
        backlog::clear(self.worker);
        record(self.worker, self.caller, shown, decision, Duration::ZERO)
    }
}

fn record(
    worker: &Worker,
    caller: &Caller,
    shown: &Shown,
    decision: Decision,
    age: Duration,
) -> Record {
    let shown = if let Shown::Name(name) = shown { Some(name) } else { None };
    let connect = Connect::new(caller.asked, decision, &caller.process);
    events::record(worker, Connect { shown, nameless: shown.is_none(), age, ..connect })
}
