//! Tells the supervisor what was decided. Enforcement never depends on the telling.

use crate::Pass;
use crate::maps::{COUNTERS, EVENTS};
use crate::sys::{self, FullSocket, Skb};
use egress_common::event::{Event, Marks};
use egress_common::maps::{EVENT_BYTES, Socket, Stage, WAKEUP_INTERVAL_NANOS};
use egress_common::{Decision, Reason};

/// Room that only aborts may use, so that a flood of other events cannot leave a program hanging.
const RESERVED_BYTES: u64 = EVENT_BYTES as u64 / 8;

#[inline(always)]
pub fn refusal_of_this_call(reason: Reason) -> Event {
    let mut event = Event::default();
    event.set_decision(Decision::Deny(reason));
    sys::note_current_process(&mut event.process);
    event
}

#[inline(always)]
pub fn send(event: &mut Event) {
    deliver(event, 0);
}

/// Sends the socket's event with the name that it showed.
#[inline(always)]
pub fn send_named(socket: &mut Socket) {
    let name_len = socket.event.name_len;
    deliver(&mut socket.event, name_len);
}

/// Drops a packet for the reason in `socket.event`, and has the supervisor abort its socket.
#[inline(always)]
pub fn abort(skb: Skb, owner: FullSocket, socket: &mut Socket) -> Pass {
    if !owner.is_tcp() {
        send(&mut socket.event);
        return None;
    }
    if socket.stage != Stage::ABORTING {
        socket.stage = Stage::REFUSED;
    }
    abort_refused(skb, owner, socket)
}

/// Drops a packet. If its socket is `REFUSED`, tries to tell the supervisor, as it will again for
/// each retransmission until there is room.
#[inline(never)]
pub fn abort_refused(skb: Skb, owner: FullSocket, socket: &mut Socket) -> Pass {
    if socket.stage == Stage::REFUSED {
        socket.event.marks |= Marks::ABORT;
        socket.event.time = sys::now();
        socket.event.cookie = skb.cookie();
        socket.event.interface = owner.bound_interface();
        socket.event.local = owner.local();
        if EVENTS.output(&socket.event, socket.event.name_len, true) {
            socket.stage = Stage::ABORTING;
        }
    }
    None
}

/// Sends `event`, and the `name_len` bytes that follow it in memory.
#[inline(never)]
pub fn deliver(event: &mut Event, name_len: u8) {
    let Some(counters) = COUNTERS.get() else { return };
    event.time = sys::now();
    let waiting = EVENTS.waiting_bytes();
    let due = event.time.wrapping_sub(counters.last_wakeup) > WAKEUP_INTERVAL_NANOS;
    if due {
        counters.last_wakeup = event.time;
    }
    let has_room = waiting < EVENT_BYTES as u64 - RESERVED_BYTES;
    if !(has_room && EVENTS.output(event, name_len, due || waiting > RESERVED_BYTES)) {
        sys::add(&mut counters.lost.events, 1);
        sys::add(&mut counters.lost.refusals, u64::from(!event.passed()));
    }
}
