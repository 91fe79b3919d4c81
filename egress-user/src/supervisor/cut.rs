//! Cuts the open connections that the policy no longer allows.

use super::enforcer::Enforcer;
use super::events::{self, Connect};
use super::worker::Worker;
use crate::host::sock_diag::Connection;
use crate::policy::Name;
use anyhow::{Context, Result};
use egress_common::event::Process;
use egress_common::maps::{Endpoint, REFUSED_PORT, Stage};
use egress_common::{Access, Decision, Facts, Port, Reason};
use std::collections::HashSet;
use std::io::ErrorKind;
use std::os::fd::AsFd;

struct Open {
    connection: Connection,
    stage: Stage,
    shown: Option<Name>,
    process: Process,
}

/// Gives how many it cut. Relayed ones are told to judge themselves, and are not counted.
pub fn disallowed(worker: &Worker) -> Result<usize> {
    let (mut open, mut inside) = (Vec::new(), HashSet::new());
    let listed = worker.sockets.each_marked(worker.marks.as_fd(), |connection, socket| {
        if socket.stage == Stage::SERVICE {
            return;
        }
        inside.insert(connection.local.port);
        if ![0, REFUSED_PORT, socket.service_port].contains(&connection.remote.port.number()) {
            let shown = events::shown_name(&socket.name[..socket.event.name_len.into()]);
            open.push(Open {
                connection,
                stage: socket.stage,
                shown,
                process: socket.event.process,
            });
        }
    });
    worker.rejudge.send_replace(());
    worker.spares.close_all();
    listed
        .context("cannot list the sandbox's connections: the kernel needs tcp_diag and udp_diag")?;

    let (mut cut, mut failure) = (0, None);
    for Open { connection, stage, shown, process } in open {
        let decision =
            judge(&worker.enforcer.borrow(), &connection, stage, shown.as_ref(), &inside);
        if decision.passes() {
            continue;
        }
        if let Err(error) = worker.sockets.abort(&connection) {
            // One that resists must not save the others.
            failure = failure.or(Some(error).filter(|error| error.kind() != ErrorKind::NotFound));
            continue;
        }
        cut += 1;
        let mut remote = connection.remote;
        if decision.reason() == Reason::Inbound {
            remote.port = connection.local.port;
        }
        events::record(
            worker,
            Connect { shown: shown.as_ref(), ..Connect::new(remote, decision, &process) },
        );
    }
    failure
        .map_or(Ok(cut), Err)
        .context("cannot cut a connection: the kernel needs CONFIG_INET_DIAG_DESTROY")
}

fn judge(
    enforcer: &Enforcer,
    connection: &Connection,
    stage: Stage,
    shown: Option<&Name>,
    inside: &HashSet<Port>,
) -> Decision {
    let Connection { local, remote, .. } = *connection;
    let facts = enforcer.facts_without_grants(remote);
    let served_inside = facts.class.is_local() && inside.contains(&remote.port);
    let is_udp = remote.port.protocol() == Some(egress_common::Protocol::Udp);
    if stage == Stage::IDLE || is_udp {
        let listens = enforcer
            .policy
            .rule_for(None, Some(remote.address), Some(local.port), Access::LISTEN)
            .is_some();
        if listens || (served_inside && !is_udp) {
            return Decision::Allow(egress_common::Ground::Inside);
        } else if !is_udp {
            return Decision::Deny(Reason::Inbound);
        }
    }
    if remote.port.number() == Port::DNS_NUMBER {
        // It was opened before the attach, and goes past the resolver.
        return Decision::Deny(Reason::PortNotAllowed);
    }
    by_any_name(enforcer, Facts { served_inside, ..facts }, remote, shown)
}

/// A lapsed grant counts here, since expiry never cuts a connection.
fn by_any_name(
    enforcer: &Enforcer,
    facts: Facts,
    remote: Endpoint,
    shown: Option<&Name>,
) -> Decision {
    let mut resolved = enforcer.grants.names_of(remote.address.judged());
    let with =
        |name, resolved| facts.decide_with_name(enforcer.name_access(name, remote, resolved));
    match shown {
        Some(shown) => with(shown, resolved.any(|name| name == shown)),
        None => resolved
            .map(|name| with(name, true))
            .find(|decision| decision.passes())
            .unwrap_or(facts.decide()),
    }
}
