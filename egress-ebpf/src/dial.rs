//! Decides a destination when the program names it, before any NAT, and sends lookups and plain
//! HTTP to the supervisor.

use crate::maps::{SETTINGS, SOCKETS, UDP_PEERS};
use crate::rules::{self, Rules};
use crate::sys::{self, AddressCall};
use crate::{Pass, report};
use egress_common::event::Marks;
use egress_common::hello::HelloReader;
use egress_common::maps::{Endpoint, REFUSED_PORT, Service, Settings, Socket, Stage, UdpPeer};
use egress_common::{Access, Address, Port, Protocol};

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Connect,
    /// A UDP send that names its destination.
    Send,
}

/// The kernel holds the socket's lock throughout, so its event can serve as working memory.
#[inline(always)]
pub fn judge<const V4: bool>(call: AddressCall<V4>, kind: Call) -> Pass {
    let settings = SETTINGS.get()?;
    let socket = SOCKETS.get(call.socket())?;
    let is_tcp = kind == Call::Connect && call.is_tcp();
    let asked = call.destination(if is_tcp { Protocol::Tcp } else { Protocol::Udp });
    if kind == Call::Send && asked.port.number() == 0 {
        // A connected socket sent control messages. Its `connect` was judged.
        return Some(());
    }
    let is_repeat = kind == Call::Send && socket.event.passed() && socket.event.remote == asked;
    socket.event.remote = Endpoint { address: asked.address.dialled(), ..asked };
    socket.event.name_len = 0;
    sys::note_current_process(&mut socket.event.process);

    let service = if asked.port.number() == Port::DNS_NUMBER {
        if is_tcp { Service::TcpResolver } else { Service::UdpResolver }
    } else {
        // With a source address bound, `0.0.0.0` would mean that address and not loopback.
        call.set_address(socket.event.remote.address);
        let stage = decide(call, socket, Rules { generation: settings.generation }, is_tcp);
        if stage != Stage::REDIRECTED {
            return conclude(call, socket, kind, stage, is_repeat);
        }
        Service::Relay
    };
    redirect(call, socket, settings, sys::opaque(service))
}

/// Puts the decision in the socket's event, and gives the stage that follows from it.
#[inline(always)]
fn decide<const V4: bool>(
    call: AddressCall<V4>,
    socket: &mut Socket,
    rules: Rules,
    is_tcp: bool,
) -> Stage {
    let remote = &socket.event.remote;
    if !is_tcp {
        let peer =
            UdpPeer { socket_cookie: call.cookie(), generation: rules.generation, peer: *remote };
        if UDP_PEERS.get(&peer).is_some() {
            // It is a reply to a peer that a `listen` rule let in, which has been reported.
            return Stage::IDLE;
        }
    }
    let mut facts = rules.facts(remote);
    // A wildcard listener answers for any address, so the address must be local too.
    if facts.class.is_local() {
        let listener = listener_stage(call, remote);
        facts.served_inside = listener.is_some();
        if listener == Some(Stage::SERVICE) {
            // No rule opens the supervisor's own ports, the approval page among them.
            facts.access = Access::empty();
        }
    }
    let port = remote.port;
    rules::decide(&facts, &mut socket.event);
    if !is_tcp {
        socket.sends_inside |= u32::from(socket.event.marks.contains(Marks::INSIDE));
    }
    sys::opaque(match () {
        () if !socket.event.passed() => Stage::REFUSED,
        () if !is_tcp => Stage::OPEN,
        () if socket.event.marks.contains(Marks::INSIDE) => Stage::INSIDE,
        () if !facts.needs_name(port) => Stage::OPEN,
        () if port.index() == Port::HTTP.index() => Stage::REDIRECTED,
        () => Stage::HELLO,
    })
}

/// Lets the call go to the address that it names, or refuses it.
#[inline(always)]
fn conclude<const V4: bool>(
    call: AddressCall<V4>,
    socket: &mut Socket,
    kind: Call,
    stage: Stage,
    is_repeat: bool,
) -> Pass {
    if stage == Stage::IDLE {
        return Some(());
    }
    let passes = stage != Stage::REFUSED;
    if passes {
        socket.stage = stage;
    }
    if kind == Call::Connect {
        socket.unreported = 1;
        if !call.is_tcp() {
            // Programs connect UDP sockets only to learn a route, so there is nothing to report
            // yet. The packet hook stops a send to this port, whatever the socket does next.
            if !passes {
                call.set_port(REFUSED_PORT);
            }
            return Some(());
        }
        socket.service_port = 0;
        if stage == Stage::HELLO {
            socket.hello = HelloReader::default();
            return Some(());
        }
    }
    // A stream of datagrams to one place is one decision.
    if !(passes && is_repeat) {
        report::send(&mut socket.event);
    }
    passes.then_some(())
}

#[inline(always)]
fn redirect<const V4: bool>(
    call: AddressCall<V4>,
    socket: &mut Socket,
    settings: &Settings,
    service: Service,
) -> Pass {
    let asked = &socket.event.remote;
    let [v6_port, v4_port] = *settings.service_ports.get(service as usize)?;
    let is_v4 = V4 || asked.address.is_v4();
    let (address, number) =
        if is_v4 { (Address::LOOPBACK_V4, v4_port) } else { (Address::LOOPBACK_V6, v6_port) };
    let target = Endpoint {
        address,
        port: Port::with_protocol_number(asked.port.protocol_number(), number),
    };
    // Should the supervisor die, whoever binds its port next must get nothing.
    if listener_stage(call, &target)? != Stage::SERVICE {
        return None;
    }
    socket.stage = Stage::REDIRECTED;
    socket.service_port = number;
    socket.redirected_from =
        Endpoint { address: call.destination(Protocol::Udp).address, ..*asked };
    call.set_address(target.address);
    call.set_port(number);
    Some(())
}

/// The stage of the socket that listens at `endpoint`, if it is the sandbox's or the supervisor's.
#[inline(always)]
fn listener_stage<const V4: bool>(call: AddressCall<V4>, endpoint: &Endpoint) -> Option<Stage> {
    #[inline(never)]
    fn find<const V4: bool>(call: AddressCall<V4>, endpoint: &Endpoint) -> Stage {
        let found = call
            .with_listener(endpoint, |listener| SOCKETS.get(listener).map(|socket| socket.stage));
        found.unwrap_or(Stage::ABSENT)
    }
    Some(find(call, endpoint)).filter(|stage| *stage != Stage::ABSENT)
}

/// Shows the program the peer that it asked for. Resolvers drop replies from any other.
#[inline(always)]
pub fn hide_redirect<const V4: bool>(call: AddressCall<V4>) {
    let Some(socket) = SOCKETS.get(call.socket()) else { return };
    let peer = call.destination(Protocol::Udp);
    if peer.port.number() == socket.service_port
        && socket.service_port != 0
        && peer.address == peer.address.loopback()
    {
        call.set_address(socket.redirected_from.address);
        call.set_port(socket.redirected_from.port.number());
    }
}
