//! Thin wrappers over the kernel's contexts and helpers: all the `unsafe` of these programs.
//!
//! The verifier proves each access here before a program may run, which is the safety argument
//! wherever a comment says "verified".

mod call;
mod lookup;
pub mod map;
mod pages;
pub mod security;
mod skb;

pub use call::{AddressCall, NewSocket, UnixCall, UnixPath, character_device};
pub use skb::{FullSocket, Skb};

use aya_ebpf::helpers::generated as helper;
use core::ffi::c_void;
use egress_common::event::Process;

// The security hooks load only with a GPL-compatible licence.
#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// A socket, as the helpers take it.
#[derive(Clone, Copy)]
pub struct SocketHandle(*mut c_void);

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn current_pid() -> u32 {
    (aya_ebpf::helpers::bpf_get_current_pid_tgid() >> 32) as u32
}

#[inline(always)]
pub fn note_current_process(process: &mut Process) {
    let ids = aya_ebpf::helpers::bpf_get_current_pid_tgid();
    (process.pid, process.thread) = ((ids >> 32) as u32, ids as u32);
    // SAFETY: the helper writes at most the size that it is given.
    unsafe { helper::bpf_get_current_comm(process.comm.as_mut_ptr().cast(), 16) };
}

#[inline(always)]
pub fn add(counter: &mut u64, amount: u64) {
    // SAFETY: an atomic add to an aligned word that the caller can write.
    unsafe { core::arch::asm!("lock *(u64 *)({} + 0) += {}", in(reg) counter, in(reg) amount) };
}

/// Makes the compiler read `value` from memory again.
#[inline(always)]
pub fn forget<T>(value: &mut T) {
    // SAFETY: the statement is empty.
    unsafe { core::arch::asm!("/* {} */", in(reg) value) };
}

/// Hides where `value` came from, so that the compiler does not copy the code that follows into
/// each branch before it. The verifier's time, which every start-up waits for, grows with those.
#[inline(always)]
pub fn opaque<T>(mut value: T) -> T {
    forget(&mut value);
    value
}

/// Calls `body` up to `times` times, until it gives `None`. The verifier checks `body` as a
/// function, where it would walk each turn of a plain loop.
#[inline(always)]
pub fn repeat<S, F: Fn(u32, &mut S) -> Option<()>>(times: u32, state: S, body: F) {
    extern "C" fn turn<S, F: Fn(u32, &mut S) -> Option<()>>(index: u32, both: &mut (S, F)) -> u64 {
        u64::from((both.1)(index, &mut both.0).is_none())
    }
    let mut both = (state, body);
    // SAFETY: the helper passes `both` to `turn` and keeps neither.
    unsafe { helper::bpf_loop(times, turn::<S, F> as *mut c_void, (&raw mut both).cast(), 0) };
}
