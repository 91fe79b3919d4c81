//! Turns the kernel's events into records, adding what only user space knows: the rule, the name
//! behind an address, and whether a grant had run out.

use super::backlog;
use super::unix_peers::UnixPeers;
use super::worker::Worker;
use super::worker_process::Post;
use crate::host::sock_diag::{Connection, SockDiag};
use crate::kernel::Single;
use crate::policy::Name;
use crate::record::{Record, Traffic};
use crate::sys::bpf::Plain;
use anyhow::Result;
use aya::maps::{MapData, RingBuf};
use egress_common::event::{Event, Marks, Process};
use egress_common::maps::{Counters, Endpoint, Lost, Settings, WAKEUP_INTERVAL_NANOS};
use egress_common::{Access, Address, Class, Decision, Ground, Port, Reason};
use jiff::Timestamp;
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;

/// Events handled before lookups get their turn.
const BATCH: usize = 256;

pub struct Events {
    ring: RingBuf<MapData>,
    counters: Single<Counters>,
    settings: Single<Settings>,
    reported: Lost,
    pub unix_peers: UnixPeers,
}

/// A decision about a TCP or UDP destination.
#[derive(Clone, Copy)]
pub struct Connect<'a> {
    pub remote: Endpoint,
    pub decision: Decision,
    pub process: &'a Process,
    /// The name in the TLS hello or the HTTP request.
    pub shown: Option<&'a Name>,
    pub nameless: bool,
    /// `remote` has the peer's address and the sandbox's port.
    pub inbound: bool,
    pub age: Duration,
}

impl<'a> Connect<'a> {
    pub fn new(remote: Endpoint, decision: Decision, process: &'a Process) -> Self {
        let inbound = decision.reason() == Reason::Inbound;
        Self {
            remote,
            decision,
            process,
            shown: None,
            nameless: false,
            inbound,
            age: Duration::ZERO,
        }
    }
}

pub async fn follow(worker: Rc<Worker>) -> Result<()> {
    let events = &worker.events;
    let ring = crate::sys::watch_readable(events.borrow().ring.as_fd().try_clone_to_owned()?)?;
    let quiet_spell = Duration::from_nanos(WAKEUP_INTERVAL_NANOS + WAKEUP_INTERVAL_NANOS / 10);
    let mut woken = true;
    loop {
        while events.borrow_mut().drain(&worker)? {
            tokio::task::yield_now().await;
        }
        // After a wakeup the kernel adds events for a while without giving another.
        woken = tokio::select! {
            ready = ring.readable() => ready.map(|mut ready| ready.clear_ready()).map(|()| true)?,
            () = tokio::time::sleep(quiet_spell), if woken => false,
        };
    }
}

impl Events {
    pub fn open(post: &Post, sockets: &SockDiag) -> Result<Self> {
        let maps = &post.programs.maps;
        let settings = maps.settings()?;
        let Plain(Settings { reported, .. }) = settings.get(&0, 0)?;
        Ok(Self {
            ring: maps.events()?,
            counters: maps.counters()?,
            settings,
            reported,
            unix_peers: UnixPeers::open(post, sockets)?,
        })
    }

    /// Handles a batch, and says whether there may be more.
    pub fn drain(&mut self, worker: &Worker) -> Result<bool> {
        // A connection's lookup comes before it.
        backlog::clear(worker);
        let mut handled = 0;
        while handled < BATCH
            && let Some(item) = self.ring.next()
        {
            if let Some((event, name)) = item.split_at_checked(size_of::<Event>()) {
                handle(worker, &mut self.unix_peers, &bytemuck::pod_read_unaligned(event), name);
            }
            handled += 1;
        }
        let Plain(Counters { lost, .. }) = self.counters.get(&0, 0)?;
        let before = std::mem::replace(&mut self.reported, lost);
        if lost.events > before.events || lost.refusals > before.refusals {
            worker
                .journal
                .borrow_mut()
                .lost(lost.events - before.events, lost.refusals - before.refusals);
            let Plain(settings) = self.settings.get(&0, 0)?;
            self.settings.set(0, Plain(Settings { reported: lost, ..settings }), 0)?;
        }
        Ok(handled == BATCH)
    }
}

pub fn shown_name(shown: &[u8]) -> Option<Name> {
    Name::from_labels(shown.strip_suffix(b".").unwrap_or(shown).split(|byte| *byte == b'.'))
}

fn handle(worker: &Worker, unix_peers: &mut UnixPeers, event: &Event, name: &[u8]) {
    if event.marks.contains(Marks::ABORT) {
        // If the socket has gone, so much the better. Its packets are dropped in any case.
        let _ = worker.sockets.abort(&Connection {
            local: event.local,
            remote: event.remote,
            interface: event.interface,
            cookie: event.cookie,
        });
    }
    let decision = match event.reason() {
        _ if event.marks.contains(Marks::INSIDE) => Decision::Allow(Ground::Inside),
        // The kernel does not say which of the other grounds it was, and `record` does not ask.
        Reason::Allowed => Decision::Allow(Ground::Address),
        reason if event.passed() => Decision::WouldDeny(reason),
        reason => Decision::Deny(reason),
    };
    let now = nix::time::clock_gettime(nix::time::ClockId::CLOCK_MONOTONIC)
        .map_or(Duration::ZERO, Duration::from);
    let age = now.saturating_sub(Duration::from_nanos(event.time));
    let is_landlocks = event.marks.contains(Marks::UNDECIDED);
    if is_landlocks || event.reason() == Reason::UnixSocket {
        let name = match is_landlocks {
            true => unix_peers.refused_by_landlock(name, &worker.sockets),
            false => unix_peers.refused(event.cookie, &worker.sockets),
        };
        if is_landlocks && name.is_none() {
            return;
        }
        let decision = Decision::Deny(Reason::UnixSocket);
        let record = Record { name, ..blank(worker, decision, Traffic::Unix, &event.process, age) };
        return worker.journal.borrow_mut().decision(record);
    }
    let inbound = event.marks.contains(Marks::INBOUND);
    let remote = Endpoint {
        port: if inbound { event.local.port } else { event.remote.port },
        ..event.remote
    };
    let (shown, nameless) = (shown_name(name), event.marks.contains(Marks::NAMELESS));
    record(
        worker,
        Connect {
            remote,
            decision,
            process: &event.process,
            shown: shown.as_ref(),
            nameless,
            inbound,
            age,
        },
    );
}

/// A record that says who, when and what was decided, but not about what.
pub fn blank(
    worker: &Worker,
    decision: Decision,
    protocol: Traffic,
    process: &Process,
    age: Duration,
) -> Record {
    let (pid, command) = worker.callers.identify(process);
    Record {
        time: Timestamp::now() - age,
        sandbox: worker.id.clone(),
        verdict: decision.into(),
        reason: decision.reason(),
        rule: None,
        name: None,
        address: None,
        port: None,
        protocol,
        pid,
        command,
        nameless: false,
        inbound: false,
        approval_page: false,
    }
}

/// Writes the record of a connection, and gives it.
pub fn record(worker: &Worker, connect: Connect) -> Record {
    let Connect { remote: Endpoint { address, port }, decision, .. } = connect;
    let protocol = match i32::from(port.protocol_number()) {
        libc::IPPROTO_TCP => Traffic::Tcp,
        libc::IPPROTO_UDP => Traffic::Udp,
        libc::IPPROTO_ICMP | libc::IPPROTO_ICMPV6 => Traffic::Icmp,
        libc::IPPROTO_SCTP => Traffic::Sctp,
        _ => Traffic::Other,
    };
    let mut record = blank(worker, decision, protocol, connect.process, connect.age);
    let mut used = None;
    if address != Address::default() {
        (record.address, record.port, record.nameless) =
            (Some(address.into()), Some(port.number()), connect.nameless);
        record.inbound = connect.inbound;
        record.approval_page = decision == Decision::Deny(Reason::Loopback)
            && worker.gate.as_ref().is_some_and(|gate| Port::tcp(gate.page_port) == port);
        let name = explain(worker, &connect, &mut record);
        record.name = name.as_ref().map(Name::to_string);
        used = name.filter(|_| decision.passes());
    }
    worker.journal.borrow_mut().decision(record.clone());
    if let (Some(gate), Some(name)) = (&worker.gate, used) {
        gate.once.count_connection(&name);
    }
    record
}

/// Fills in the rule, sharpens the reason, and gives the name that the connection was for.
fn explain(worker: &Worker, connect: &Connect, record: &mut Record) -> Option<Name> {
    let Connect { remote: Endpoint { address, port }, decision, shown, .. } = *connect;
    let enforcer = worker.enforcer.borrow();
    let policy = &enforcer.policy;
    if connect.inbound || decision == Decision::Allow(Ground::Inside) {
        let kind = if connect.inbound { Access::LISTEN } else { Access::SELF };
        record.rule = policy
            .rule_for(None, Some(address), Some(port), kind)
            .filter(|_| decision.passes())
            .map(Into::into);
        return None;
    }
    let class = enforcer.class(address);
    let judge = |name| policy.judge(name, address, class, port);
    // An address can have thousands of names, and one of the latest will do.
    let mut resolved = enforcer.grants.names_of(address.judged()).take(8);
    let latest = enforcer.grants.names_of(address.judged()).next();
    let name = shown
        .or_else(|| resolved.find(|name| matches!(judge(Some(name)).decision, Decision::Allow(_))))
        .or(latest);
    // Loopback has listed names among its many, and is rarely meant by them.
    let name = name.filter(|_| shown.is_some() || decision.passes() || class != Class::Loopback);
    let judgement = judge(name);
    match (decision, judgement.decision) {
        (Decision::Allow(_), Decision::Allow(_)) | (Decision::Deny(Reason::DeniedByRule), _) => {}
        (
            Decision::Deny(_),
            Decision::Deny(sharper @ (Reason::DeniedByRule | Reason::Rebinding)),
        ) => record.reason = sharper,
        (Decision::Deny(_), Decision::Allow(_))
            if name.is_some_and(|name| enforcer.grants.has_lapsed(name, address.judged())) =>
        {
            record.reason = Reason::Expired;
        }
        // The name is listed, but did not resolve to this address.
        (_, Decision::Allow(_)) if decision.reason() == Reason::NameMismatch && shown.is_some() => {
        }
        _ => return name.cloned(),
    }
    record.rule = judgement.rule.map(Into::into);
    name.cloned()
}
