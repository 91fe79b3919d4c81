//! Approvals for one connection.
//!
//! The kernel has no rule that counts, so the name is allowed until its first connection has been
//! seen. If a second TLS connection gets through in that moment, both are cut.

use crate::policy::Name;
use crate::supervisor::worker::Worker;
use crate::supervisor::{cut, events};
use anyhow::Result;
use egress_common::maps::Stage;
use std::cell::RefCell;
use std::collections::HashMap;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::{Duration, Instant};

/// How long an approval waits for its connection.
const WINDOW: Duration = Duration::from_secs(30);
const CHECK_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Approvals(RefCell<HashMap<Name, Approval>>);

#[derive(Clone, Copy)]
struct Approval {
    uid: u32,
    until: Instant,
    connections: u32,
    /// How many events had been lost when it began.
    lost: u64,
}

impl Approval {
    /// Under a flood of events, connections go uncounted.
    fn may_be_overdrawn(&self, worker: &Worker) -> bool {
        self.connections > 1 || worker.journal.borrow().lost > self.lost
    }
}

impl Approvals {
    /// Follows the rule for `name`, which is about to be added.
    pub fn begin(self: &Rc<Self>, worker: &Rc<Worker>, name: Name, uid: u32) {
        worker.enforcer.borrow_mut().unsaved_rules.insert(name.to_string());
        worker.catch_up();
        let lost = worker.journal.borrow().lost;
        let approval = Approval { uid, until: Instant::now() + WINDOW, connections: 0, lost };
        self.0.borrow_mut().insert(name.clone(), approval);
        let (approvals, worker) = (self.clone(), worker.clone());
        tokio::task::spawn_local(async move {
            while approvals.0.borrow().contains_key(&name) {
                tokio::time::sleep(CHECK_INTERVAL).await;
                approvals.review(&worker);
            }
        });
    }

    pub fn count_connection(&self, name: &Name) {
        if let Some(approval) = self.0.borrow_mut().get_mut(name) {
            approval.connections += 1;
        }
    }

    /// Ends those that are used up or have run out.
    pub fn review(&self, worker: &Worker) {
        if self.0.borrow().is_empty() {
            return;
        }
        worker.catch_up();
        let open = self.0.borrow().clone();
        for (name, approval) in open {
            let is_over = approval.may_be_overdrawn(worker)
                || Instant::now() >= approval.until
                || (approval.connections == 1 && !may_send_another_hello(worker, &name));
            // After a failure the next review tries again, or once would turn into always.
            if is_over && self.end(worker, &name, approval.uid).is_ok() {
                self.0.borrow_mut().remove(&name);
            }
        }
    }

    fn end(&self, worker: &Worker, name: &Name, uid: u32) -> Result<()> {
        let mut text = worker.policy().text().clone();
        text.allow.retain(|rule| rule != name.as_str());
        worker.change_policy(text, uid, format!("end of the approval of {name}"))?;
        worker.enforcer.borrow_mut().unsaved_rules.remove(name.as_str());
        worker.catch_up();
        let approval = self.0.borrow().get(name).copied();
        if approval.is_some_and(|approval| approval.may_be_overdrawn(worker)) {
            cut::disallowed(worker)?;
        }
        Ok(())
    }
}

/// A TLS server may ask for a second hello, and that one needs the rule too.
fn may_send_another_hello(worker: &Worker, name: &Name) -> bool {
    let mut found = false;
    let listed = worker.sockets.each_marked(worker.marks.as_fd(), |_, socket| {
        let shown = || events::shown_name(&socket.name[..socket.event.name_len.into()]);
        found |= socket.stage == Stage::HELLO && shown().as_ref() == Some(name);
    });
    listed.is_ok() && found
}
