//! Holds the names that one connection shows to the policy.

use super::request::Shown;
use crate::policy::Name;
use crate::record::Record;
use crate::supervisor::backlog;
use crate::supervisor::events::{self, Connect};
use crate::supervisor::worker::Worker;
use egress_common::maps::{Caller, Endpoint};
use egress_common::{Access, Decision};
use std::cell::{Cell, RefCell};
use std::time::Duration;

const MAX_OTHER_ADDRESSES: usize = 4;

pub struct Admission<'a> {
    pub worker: &'a Worker,
    pub caller: Caller,
    /// Where the requests go, if the address that was asked for did not answer.
    pub fallback: Cell<Option<Endpoint>>,
    /// What the last request that passed was for. It stays good when its grant runs out.
    passed: RefCell<Vec<Shown>>,
}

impl<'a> Admission<'a> {
    pub fn new(worker: &'a Worker, caller: Caller) -> Self {
        Self { worker, caller, fallback: Cell::new(None), passed: RefCell::default() }
    }

    /// Says whether these are other names than the last request's.
    pub fn admit(&self, mut names: Vec<Shown>) -> Result<bool, Box<Record>> {
        names.dedup();
        if *self.passed.borrow() == names {
            return Ok(false);
        }
        for shown in &names {
            let decision = self.decide(self.caller.asked, shown, false);
            if !decision.passes() {
                return Err(Box::new(self.record_refusal(shown, decision)));
            }
            let (caller, shown) = (self.caller, shown.clone());
            backlog::add(self.worker, &caller.process, move |worker, age| {
                record(worker, &caller, &shown, decision, age);
            });
        }
        self.passed.replace(names);
        self.worker.gate.iter().for_each(|gate| gate.once.review(self.worker));
        Ok(true)
    }

    /// Whether the policy has changed so that the connection must be cut.
    pub fn is_revoked(&self) -> bool {
        let mut remotes = [self.caller.asked].into_iter().chain(self.fallback.get());
        let refusal = remotes.find_map(|remote| self.refusal(remote, true));
        refusal.inspect(|(shown, decision)| drop(self.record_refusal(shown, *decision))).is_some()
    }

    /// Those that the last request would be allowed to as well.
    pub fn other_addresses(&self) -> Vec<Endpoint> {
        let Some(Shown::Name(name)) = self.passed.borrow().first().cloned() else {
            return Vec::new();
        };
        let asked = self.caller.asked;
        let known = self.worker.resolver.last_addresses(&name).into_iter();
        known
            .map(|address| Endpoint { address: address.into(), ..asked })
            .filter(|remote| *remote != asked && self.refusal(*remote, false).is_none())
            .take(MAX_OTHER_ADDRESSES)
            .collect()
    }

    /// Why the last request may not go to `remote`, if it may not.
    fn refusal(&self, remote: Endpoint, passed_before: bool) -> Option<(Shown, Decision)> {
        self.passed.borrow().iter().find_map(|shown| {
            let decision = self.decide(remote, shown, passed_before);
            (!decision.passes()).then(|| (shown.clone(), decision))
        })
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
        record(self.worker, &self.caller, shown, decision, Duration::ZERO)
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
