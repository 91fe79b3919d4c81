//! The backstop: holds each packet that leaves to what was decided for its socket. It runs after
//! NAT, so it goes by that decision and not by the packet's address.

use crate::maps::{CALLERS, SETTINGS, SOCKETS};
use crate::packet::{Packet, RST};
use crate::sys::{FullSocket, Skb};
use crate::{Pass, report, rules, tls};
use egress_common::maps::{Caller, REFUSED_PORT, Socket, Stage};
use egress_common::{Decision, Reason};

#[inline(always)]
pub fn judge(skb: Skb) -> Pass {
    let settings = SETTINGS.get()?;
    let owner = skb.socket()?;
    let socket = SOCKETS.get(owner.handle())?;
    // Under IPsec, a TCP socket's packets can be UDP by now, with no hello to be read in them.
    let hides_tcp = |packet: &Packet| {
        packet.is_udp() && owner.is_tcp() && !matches!(socket.stage, Stage::OPEN | Stage::IDLE)
    };
    let Some(packet) = Packet::read(skb).filter(|packet| !hides_tcp(packet)) else {
        socket.event.set_decision(Decision::Deny(Reason::Protocol));
        return report::abort(skb, owner, socket);
    };
    if skb.is_on_loopback() {
        skb.set_priority(settings.stamp);
    } else if socket.stage == Stage::INSIDE || packet.destination.address.is_loopback() {
        // A socket bound to an interface sends even these to the gateway.
        return None;
    }

    if packet.is_udp() {
        return datagram(skb, &packet, owner, socket);
    }
    let segment = packet.segment(skb)?;
    if segment.has(RST) && segment.len == 0 {
        // Without the reset, the server of an aborted connection would wait.
        return Some(());
    }
    if segment.opens_connection() {
        has_true_source(&packet)?;
    }
    match socket.stage {
        Stage::OPEN => Some(()),
        Stage::IDLE => (!segment.opens_connection()).then_some(()),
        Stage::INSIDE if segment.opens_connection() => {
            socket.sends_inside = 0;
            // Fast Open must wait until the listener has proved to be inside.
            (segment.len == 0).then_some(())
        }
        Stage::INSIDE => Some(()),
        Stage::REDIRECTED if segment.opens_connection() => announce(skb, &packet, owner, socket),
        Stage::REDIRECTED => Some(()),
        Stage::HELLO => tls::read(skb, segment, socket, settings)
            .or_else(|| report::abort_refused(skb, owner, socket)),
        _ => report::abort_refused(skb, owner, socket),
    }
}

/// Every datagram has been through `dial`, which aims a refused one at [`REFUSED_PORT`].
#[inline(always)]
fn datagram(skb: Skb, packet: &Packet, owner: FullSocket, socket: &mut Socket) -> Pass {
    has_true_source(packet)?;
    let port = packet.destination.port.number();
    // NAT may have changed the packet's port, but not the socket's.
    let mut is_refused = port == REFUSED_PORT || owner.peer_port() == REFUSED_PORT;
    if port == socket.service_port && port != 0 && !is_refused {
        return announce(skb, packet, owner, socket);
    }
    if is_refused && socket.event.passed() {
        socket.event.set_decision(Decision::Deny(Reason::PortNotAllowed));
    }
    if !is_refused
        && socket.sends_inside != 0
        && skb.is_on_loopback()
        && reaches_outside(skb, packet)
    {
        // The socket that `dial` found has closed, and one that shared its port is left.
        socket.event.set_decision(Decision::Deny(Reason::Loopback));
        is_refused = true;
    }
    if is_refused || socket.unreported != 0 {
        socket.unreported = 0;
        report::send(&mut socket.event);
    }
    (!is_refused).then_some(())
}

#[inline(always)]
fn reaches_outside(skb: Skb, packet: &Packet) -> bool {
    let is_outside = |receiver| SOCKETS.get(receiver).is_none().then_some(());
    skb.with_receiver(&packet.source, &packet.destination, is_outside).is_some()
}

/// Anyone may bind a foreign IPv6 address, and so have replies and errors sent to a stranger.
#[inline(always)]
fn has_true_source(packet: &Packet) -> Pass {
    let source = packet.source.address;
    (source.is_v4() || rules::class_of(&source).is_local()).then_some(())
}

#[inline(never)]
fn announce(skb: Skb, packet: &Packet, owner: FullSocket, socket: &Socket) -> Pass {
    let caller = Caller {
        socket_cookie: skb.cookie(),
        interface: owner.bound_interface(),
        asked: socket.redirected_from,
        process: socket.event.process,
    };
    CALLERS.insert(&packet.source, &caller)
}
