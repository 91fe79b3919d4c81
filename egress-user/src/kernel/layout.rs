//! Finds where this kernel keeps a packet's `skb_shared_info`.
//!
//! The verifier rewrites a read of `gso_size` into the loads that lead there, so a program that
//! reads it shows the offsets. That takes microseconds, and needs no BTF.

use super::verifier::Verifier;
use crate::sys::bpf;
use aya_obj::generated::{
    BPF_ADD, BPF_ALU64, BPF_DW, BPF_H, BPF_LDX, BPF_MEM, BPF_W, BPF_X, bpf_insn,
};
use egress_common::maps::PacketLayout;
use std::os::fd::AsFd;

pub const PROGRAM: &str = "show_layout";
pub const MAP: &str = ".rodata.layout";

const LOAD: u32 = BPF_LDX | BPF_MEM;
const ADD_REGISTER: u32 = BPF_ALU64 | BPF_ADD | BPF_X;
/// `gso_size` follows four single bytes, of which the flags are the first.
const GSO_SIZE_OFFSET: i16 = 4;

/// `None` if the kernel keeps its memory or its translations from us, or has changed its ways.
pub fn find(verifier: &Verifier) -> Option<PacketLayout> {
    let (_, program) = verifier.hook(PROGRAM).ok()?;
    bpf::translation(program.as_fd()).ok()?.array_windows().find_map(layout_in)
}

fn layout_in(steps: &[bpf_insn; 4]) -> Option<PacketLayout> {
    let [end, head, _, gso_size] = steps;
    let expected = [LOAD | BPF_W, LOAD | BPF_DW, ADD_REGISTER, LOAD | BPF_H];
    let is_the_read =
        steps.map(|step| u32::from(step.code)) == expected && gso_size.off == GSO_SIZE_OFFSET;
    let layout = PacketLayout { head: head.off.try_into().ok()?, end: end.off.try_into().ok()? };
    (is_the_read && layout.head != 0).then_some(layout)
}
