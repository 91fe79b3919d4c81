//! Lets a connection to port 443 go on only if its hello names a host that was granted the address.

use crate::packet::{SYN, Segment, URG};
use crate::rules::Rules;
use crate::sys::{self, Skb, opaque};
use crate::{Pass, report};
use egress_common::Access;
use egress_common::event::Marks;
use egress_common::hello::{self, Finding};
use egress_common::maps::{NameKey, Settings, Socket, Stage};

/// Reads one outgoing segment. The segment that would complete a wrong name is the one dropped.
#[inline(always)]
pub fn read(skb: Skb, segment: Segment, socket: &mut Socket, settings: &Settings) -> Pass {
    if socket.hello.is_done() {
        socket.stage = Stage::OPEN;
        return Some(());
    }
    if segment.has(SYN) {
        socket.hello.start_at(segment.sequence);
    }
    if segment.len == 0 {
        return Some(());
    }
    // TCP will send this segment again, after the ones that are missing.
    let unread = socket.hello.enter_segment(segment.sequence).ok()?;
    socket.cursor = segment.start.wrapping_add(unread);
    // The server would take an urgent byte out of the stream, and read another hello than we do.
    let readable = !segment.has(URG) && skb.is_fixed() && read_new_bytes(skb, socket);
    let finding = if readable { socket.hello.finding() } else { Finding::Unreadable };
    if finding == Finding::Nothing {
        return Some(());
    }

    let rules = Rules { generation: settings.generation };
    socket.event.name_len = if finding == Finding::Name { socket.hello.name_len() } else { 0 };
    let name = opaque(name_rules(rules, socket));
    let facts = rules.facts(&socket.event.remote);
    socket.event.set_decision(match finding {
        Finding::Unreadable => facts.decide_unreadable(),
        _ => facts.decide_with_name(name),
    });
    sys::forget(&mut socket.event);
    if socket.event.name_len == 0 {
        socket.event.marks |= Marks::NAMELESS;
    }
    if !socket.event.passed() {
        socket.stage = Stage::REFUSED;
        return None;
    }
    if matches!(finding, Finding::NotTls | Finding::Unreadable) {
        socket.stage = Stage::OPEN;
    }
    if core::mem::take(&mut socket.unreported) != 0 {
        report::send_named(socket);
    }
    Some(())
}

/// Feeds the reader from `socket.cursor` on. False if some bytes could not be loaded.
#[inline(always)]
fn read_new_bytes(skb: Skb, socket: &mut Socket) -> bool {
    sys::repeat(skb.len(), (skb, &mut *socket), |_, (skb, socket)| {
        let available = skb.len().checked_sub(socket.cursor)?;
        let byte = skb.read(socket.cursor)?;
        socket.cursor += socket.hello.step(byte, available, &mut socket.name)?;
        Some(())
    });
    socket.cursor >= skb.len()
        || matches!(socket.hello.finding(), Finding::NotTls | Finding::Unreadable)
}

/// The rules for the name that the socket has shown, if it has shown one.
#[inline(always)]
fn name_rules(rules: Rules, socket: &mut Socket) -> Access {
    let Some(last) = socket.event.name_len.checked_sub(1) else { return Access::empty() };
    let len = if socket.name[usize::from(last)] == b'.' { last } else { last + 1 };
    socket.name_key.generation = rules.generation as u16;
    socket.name_key_bits = NameKey::bits(len.into());
    // The cursor counts down through the name, and the dots are counted on the way.
    socket.cursor = len.into();
    socket.labels = 1;
    sys::repeat(u32::from(len) + 1, &mut *socket, |index, socket| {
        let byte = socket.cursor.checked_sub(1).map_or(0, |at| socket.name[usize::from(at as u8)]);
        let slot = socket.name_key.reversed.get_mut(opaque(index) as usize)?;
        // A second hello is news only if it has another name.
        socket.unreported |= u32::from(core::mem::replace(slot, byte) ^ byte);
        socket.cursor = socket.cursor.wrapping_sub(1);
        socket.labels += u32::from(byte == b'.');
        Some(())
    });
    if usize::from(len) >= socket.name_key.reversed.len() {
        return Access::DENIED;
    }
    rules.for_name(socket, socket.labels)
}

/// Watches for the server's first message, which says whether it wants a second hello.
#[inline(always)]
pub fn watch_server(skb: Skb, segment: Segment, socket: &mut Socket) {
    if segment.has(SYN) {
        socket.server_start = segment.sequence;
    }
    if segment.sequence == socket.server_start
        && skb.read(segment.start).is_some_and(hello::is_warning)
    {
        socket.server_start = socket.server_start.wrapping_add(hello::WARNING_LEN as u32);
    }
    let offset = socket.server_start.wrapping_sub(segment.sequence);
    if offset < segment.len
        && let Some(prefix) = skb.read(segment.start + offset)
    {
        socket.hello.server_sent(&prefix);
    }
}
