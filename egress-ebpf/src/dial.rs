//! Decides a destination when the program names it, before any NAT, and sends lookups and plain
//! HTTP to the supervisor.

use crate::maps::{SETTINGS, SOCKETS, UDP_PEERS};
use crate::rules::Rules;
use crate::sys::{self, AddressCall};
use crate::{Pass, report};
use egress_common::event::Event;
use egress_common::hello::HelloReader;
use egress_common::maps::{Endpoint, REFUSED_PORT, Service, Settings, Socket, Stage, UdpPeer};
use egress_common::{Access, Decision, Ground, Port, Protocol};

#[derive(Clone, Copy, PartialEq)]
pub enum Call {
    Connect,
    /// A UDP send that names its destination.
    Send,
}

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
    let mut event = Event::default();
    event.process = sys::current_process();
    event.remote = Endpoint { address: sys::opaque(asked.address.dialled()), ..asked };
    socket.event.process = event.process;

    if asked.port.number() == Port::DNS_NUMBER {
        let resolver = if is_tcp { Service::TcpResolver } else { Service::UdpResolver };
        return redirect(call, socket, &asked, settings, resolver);
    }
    // With a source address bound, `0.0.0.0` would mean that address and not loopback.
    call.set_address(event.remote.address);

    let rules = Rules { generation: settings.generation };
    if !is_tcp {
        let socket_cookie = call.cookie();
        let peer = UdpPeer { socket_cookie, generation: rules.generation, peer: event.remote };
        if UDP_PEERS.get(&peer).is_some() {
            return Some(());
        }
    }
    let mut facts = rules.facts(&event.remote);
    // A wildcard listener answers for any address, so the address must be local too.
    let listener = if facts.class.is_local() { listener_stage(call, &event.remote) } else { None };
    facts.served_inside = listener.is_some();
    if listener == Some(Stage::SERVICE) {
        // No rule opens the supervisor's own ports, the approval page among them.
        facts.access = Access::empty();
    }
    let decision = sys::opaque(facts).decide();
    event.set_decision(decision);
    let next = if !is_tcp {
        Stage::OPEN
    } else if decision == Decision::Allow(Ground::Inside) {
        Stage::INSIDE
    } else if facts.needs_name(asked.port) {
        Stage::HELLO
    } else {
        Stage::OPEN
    };
    sys::forget(&mut event);

    if !event.passed() {
        if kind == Call::Connect && !is_tcp {
            // Programs connect UDP sockets only to learn a route, so this is no denial yet. The
            // packet hook stops and reports a send to this port, whatever the socket does next.
            socket.event = event;
            call.set_port(REFUSED_PORT);
            return Some(());
        }
        report::send(&mut event);
        return None;
    }
    if next == Stage::HELLO && asked.port.index() == Port::HTTP.index() {
        return redirect(call, socket, &event.remote, settings, Service::Relay);
    }
    if is_tcp {
        socket.event = event;
        socket.service_port = 0;
        socket.unreported = 1;
        socket.hello = HelloReader::default();
    }
    socket.stage = next;
    if next == Stage::HELLO {
        return Some(());
    }
    if !is_tcp {
        // A stream of datagrams to one place is one decision, reported by the packet hook so that
        // a `connect` alone is not.
        if kind == Call::Connect {
            socket.event = event;
            socket.unreported = 1;
            return Some(());
        }
        if socket.last_sent_to == event.remote {
            return Some(());
        }
        socket.last_sent_to = event.remote;
    }
    report::send(&mut event);
    Some(())
}

#[inline(always)]
fn redirect<const V4: bool>(
    call: AddressCall<V4>,
    socket: &mut Socket,
    asked: &Endpoint,
    settings: &Settings,
    service: Service,
) -> Pass {
    let [v6_port, v4_port] = settings.service_ports[service as usize];
    let number = if asked.address.is_v4() { v4_port } else { v6_port };
    let port = Port::with_protocol_number(asked.port.protocol_number(), number);
    let target = Endpoint { address: asked.address.loopback(), port };
    // Should the supervisor die, whoever binds its port next must get nothing.
    if listener_stage(call, &target)? != Stage::SERVICE {
        return None;
    }
    socket.stage = Stage::REDIRECTED;
    socket.service_port = number;
    socket.redirected_from = *asked;
    call.set_address(target.address);
    call.set_port(number);
    Some(())
}

/// The stage of the socket that listens at `endpoint`, if it is the sandbox's or the supervisor's.
#[inline(always)]
fn listener_stage<const V4: bool>(call: AddressCall<V4>, endpoint: &Endpoint) -> Option<Stage> {
    call.with_listener(endpoint, |listener| SOCKETS.get(listener).map(|socket| socket.stage))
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
