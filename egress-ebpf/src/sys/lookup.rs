//! Finds the local socket that a packet would be delivered to.

use super::{SocketHandle, helper};
use core::ffi::c_void;
use egress_common::Protocol;
use egress_common::maps::Endpoint;

const CURRENT_NETNS: u64 = u64::MAX;

/// Runs `look` on that socket, if there is one. `only_v4` spares the verifier the other family.
#[inline(always)]
pub(super) fn with_receiver<T>(
    context: *mut c_void,
    only_v4: bool,
    from: &Endpoint,
    to: &Endpoint,
    look: impl FnOnce(SocketHandle) -> Option<T>,
) -> Option<T> {
    let ([a, b, c, d], [e, f, g, h]) = (from.address.words(), to.address.words());
    let ports = bytemuck::cast([from.port.number().to_be(), to.port.number().to_be()]);
    // `struct bpf_sock_tuple`. Its size says which family it is.
    let (mut tuple, size) = if only_v4 || to.address.is_v4() {
        ([d, h, ports, 0, 0, 0, 0, 0, 0], 12)
    } else {
        ([a, b, c, d, e, f, g, h, ports], 36)
    };
    let tuple = tuple.as_mut_ptr().cast();
    // Linux 6.1 forgets a 32-bit constant that has been on the stack, so it is shown the bounds.
    let size = if only_v4 { size } else { super::opaque(size as u64).clamp(12, 36) as u32 };
    // SAFETY: verified, as is the release of the reference that the lookup takes.
    unsafe {
        let receiver = if to.port.protocol_number() == Protocol::Tcp as u8 {
            helper::bpf_sk_lookup_tcp(context, tuple, size, CURRENT_NETNS, 0)
        } else {
            helper::bpf_sk_lookup_udp(context, tuple, size, CURRENT_NETNS, 0)
        };
        if receiver.is_null() {
            return None;
        }
        let seen = look(SocketHandle(receiver.cast()));
        helper::bpf_sk_release(receiver.cast());
        seen
    }
}
