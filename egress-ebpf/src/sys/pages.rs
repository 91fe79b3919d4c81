//! Whether a packet's bytes can still change. The context does not say, so this is read from the
//! kernel's own structures.

use super::Skb;
use super::call::field;
use aya_ebpf::Global;
use aya_ebpf::bindings::__sk_buff;
use aya_ebpf::helpers::bpf_probe_read_kernel;
use egress_common::maps::PacketLayout;

/// Where the loader leaves it unknown, the verifier drops the code that would use it.
#[unsafe(link_section = ".rodata.layout")]
#[unsafe(no_mangle)]
static LAYOUT: Global<PacketLayout> = Global::new(PacketLayout::UNKNOWN);

impl Skb {
    /// False if the sender has only lent the pages, with `sendfile`, `splice` or a zero-copy send.
    #[inline(always)]
    pub fn is_fixed(self) -> bool {
        let layout = LAYOUT.load();
        layout.head == 0 || self.sharing_flags(layout) == Some(0)
    }

    /// For a program that is loaded only to be looked at. It uses the helper that [`Self::is_fixed`]
    /// needs, and the field whose translation gives the layout away.
    #[inline(always)]
    pub fn show_layout(self) -> bool {
        field!(self.0, __sk_buff, gso_size) != 0 && read::<u8>(self.0.cast(), 0).is_some()
    }

    /// The first byte of `skb_shared_info`. Each of its bits is about pages that are not the
    /// packet's own.
    #[inline(always)]
    fn sharing_flags(self, layout: PacketLayout) -> Option<u8> {
        let packet = self.0.cast();
        read(read(packet, layout.head)?, read(packet, layout.end)?)
    }
}

#[inline(always)]
fn read<T>(base: *const u8, offset: u32) -> Option<T> {
    // SAFETY: the helper fails on a bad address, and any bytes are a valid integer or pointer.
    unsafe { bpf_probe_read_kernel(base.wrapping_add(offset as usize).cast()).ok() }
}
