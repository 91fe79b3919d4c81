//! Shuts the way in, since a reply to a stranger carries data out as well as any request.

use crate::maps::{SETTINGS, SOCKETS, UDP_PEERS};
use crate::packet::{Packet, SYN};
use crate::rules::Rules;
use crate::sys::Skb;
use crate::{Pass, report, tls};
use egress_common::event::{Event, Marks};
use egress_common::maps::{Socket, Stage, UdpPeer};
use egress_common::{Decision, Ground, Reason};

#[inline(always)]
pub fn is_from_inside(skb: Skb) -> bool {
    SETTINGS.get().is_some_and(|settings| skb.priority() == settings.stamp)
}

#[inline(always)]
pub fn judge(skb: Skb) -> Pass {
    let owner = skb.socket()?;
    let socket = SOCKETS.get(owner.handle())?;
    // The last packet of a handshake comes to the listener too, so SYN cookies are covered.
    let is_connected_tcp = owner.is_tcp() && !owner.is_listening();
    if is_connected_tcp && !matches!(socket.stage, Stage::HELLO | Stage::INSIDE) {
        return Some(());
    }
    let packet = Packet::read(skb)?;
    if !is_connected_tcp {
        if !is_from_inside(skb) {
            return admit(skb, &packet, socket);
        }
        if !packet.is_udp() {
            // The answer cannot say that it comes from inside: some skip the outbound hook.
            skb.with_receiver(&packet.destination, &packet.source, |client| {
                SOCKETS.get(client).map(|client| client.sends_inside = 1)
            });
        }
        return Some(());
    }
    let segment = packet.segment(skb)?;
    if socket.stage == Stage::HELLO {
        tls::watch_server(skb, segment, socket);
    } else if segment.has(SYN) && socket.sends_inside == 0 {
        // The listener that `dial` found has gone, or NAT led elsewhere.
        socket.event.set_decision(Decision::Deny(Reason::Loopback));
        return report::abort(skb, owner, socket);
    }
    Some(())
}

#[inline(always)]
fn admit(skb: Skb, packet: &Packet, socket: &Socket) -> Pass {
    let settings = SETTINGS.get()?;
    let rules = Rules { generation: settings.generation };
    let admitted = rules.admits(&packet.source.address, packet.destination.port);
    let is_news = if !packet.is_udp() {
        packet.segment(skb)?.opens_connection()
    } else if admitted {
        let peer = UdpPeer {
            socket_cookie: skb.cookie(),
            generation: rules.generation,
            peer: packet.source,
        };
        UDP_PEERS.get(&peer).is_none() && UDP_PEERS.insert(&peer, &0).is_some()
    } else if socket.stage != Stage::IDLE {
        // It may be a reply. Whoever sent it, answering them is judged like any other send.
        return Some(());
    } else {
        true
    };
    if is_news {
        let mut event = Event::default();
        event.set_decision(if admitted {
            Decision::Allow(Ground::Address)
        } else {
            Decision::Deny(Reason::Inbound)
        });
        event.marks |= Marks::INBOUND;
        event.remote = packet.source;
        event.local = packet.destination;
        event.process = socket.event.process;
        report::send(&mut event);
    }
    admitted.then_some(())
}
