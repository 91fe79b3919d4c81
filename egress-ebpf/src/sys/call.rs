//! The contexts of the hooks that run within a system call.

use super::{SocketHandle, helper};
use aya_ebpf::bindings::{BPF_DEVCG_DEV_CHAR, bpf_cgroup_dev_ctx, bpf_sock, bpf_sock_addr};
use aya_ebpf::helpers::{bpf_probe_read_kernel, bpf_probe_read_kernel_buf};
use aya_ebpf::programs::{DeviceContext, SockAddrContext, SockContext};
use egress_common::maps::{Device, Endpoint, IP_ADDRESS_LENS};
use egress_common::{Address, Port, Protocol};

/// Reads a word of a context. The verifier wants each read whole and at a constant offset, which
/// the optimiser does not keep to, so the instruction is spelt out.
macro_rules! field {
    ($context:expr, $type:ty, $field:ident $([$index:literal])?) => {{
        let (context, word): (*mut $type, u64);
        context = $context;
        // SAFETY: verified.
        unsafe {
            core::arch::asm!(
                "{word} = *(u32 *)({context} + {offset})",
                word = lateout(reg) word,
                context = in(reg) context,
                offset = const core::mem::offset_of!($type, $field) $(+ 4 * $index)?,
                options(nostack, readonly),
            );
        }
        word as u32
    }};
}
pub(super) use field;

macro_rules! set_field {
    ($context:expr, $value:expr, $type:ty, $field:ident $([$index:literal])?) => {{
        let (context, word): (*mut $type, u32) = ($context, $value);
        // SAFETY: verified.
        unsafe {
            core::arch::asm!(
                "*(u32 *)({context} + {offset}) = {word}",
                word = in(reg) u64::from(word),
                context = in(reg) context,
                offset = const core::mem::offset_of!($type, $field) $(+ 4 * $index)?,
                options(nostack),
            );
        }
    }};
}
pub(super) use set_field;

#[derive(Clone, Copy)]
pub struct NewSocket(*mut bpf_sock);

impl From<SockContext> for NewSocket {
    fn from(context: SockContext) -> Self {
        Self(context.sock)
    }
}

impl NewSocket {
    #[inline(always)]
    pub fn handle(self) -> SocketHandle {
        SocketHandle(self.0.cast())
    }

    #[inline(always)]
    pub fn kind(self) -> u32 {
        field!(self.0, bpf_sock, type_)
    }

    #[inline(always)]
    pub fn protocol(self) -> u32 {
        field!(self.0, bpf_sock, protocol)
    }
}

/// A call that carries a socket address, of IPv4 or else of IPv6.
#[derive(Clone, Copy)]
pub struct AddressCall<const V4: bool>(*mut bpf_sock_addr);

impl<const V4: bool> From<SockAddrContext> for AddressCall<V4> {
    fn from(context: SockAddrContext) -> Self {
        Self(context.sock_addr)
    }
}

impl<const V4: bool> AddressCall<V4> {
    #[inline(always)]
    pub fn socket(self) -> SocketHandle {
        // SAFETY: verified.
        SocketHandle(unsafe { (*self.0).__bindgen_anon_1.sk }.cast())
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the helper takes this context.
        unsafe { helper::bpf_get_socket_cookie(self.0.cast()) }
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        field!(self.0, bpf_sock_addr, protocol) == Protocol::Tcp as u32
    }

    #[inline(always)]
    pub fn destination(self, protocol: Protocol) -> Endpoint {
        let address = if V4 {
            Address::v4(field!(self.0, bpf_sock_addr, user_ip4))
        } else {
            Address::v6([
                field!(self.0, bpf_sock_addr, user_ip6[0]),
                field!(self.0, bpf_sock_addr, user_ip6[1]),
                field!(self.0, bpf_sock_addr, user_ip6[2]),
                field!(self.0, bpf_sock_addr, user_ip6[3]),
            ])
        };
        Endpoint {
            address,
            port: Port::new(
                protocol,
                u16::from_be(field!(self.0, bpf_sock_addr, user_port) as u16),
            ),
        }
    }

    #[inline(always)]
    pub fn set_address(self, address: Address) {
        let [a, b, c, d] = address.words();
        if V4 {
            set_field!(self.0, d, bpf_sock_addr, user_ip4);
        } else {
            set_field!(self.0, a, bpf_sock_addr, user_ip6[0]);
            set_field!(self.0, b, bpf_sock_addr, user_ip6[1]);
            set_field!(self.0, c, bpf_sock_addr, user_ip6[2]);
            set_field!(self.0, d, bpf_sock_addr, user_ip6[3]);
        }
    }

    #[inline(always)]
    pub fn set_port(self, number: u16) {
        set_field!(self.0, number.to_be().into(), bpf_sock_addr, user_port);
    }

    /// Runs `look` on the socket that would get a first packet sent to `endpoint`.
    #[inline(always)]
    pub fn with_listener<T>(
        self,
        endpoint: &Endpoint,
        look: impl FnOnce(SocketHandle) -> Option<T>,
    ) -> Option<T> {
        // A connected UDP socket is found only from its peer's port. For TCP that would find old
        // connections in place of the listener.
        let is_tcp = endpoint.port.protocol_number() == Protocol::Tcp as u8;
        let own_port =
            if is_tcp { 0 } else { field!(self.socket().0.cast(), bpf_sock, src_port) as u16 };
        let source = Endpoint { port: Port::udp(own_port), ..*endpoint };
        super::lookup::with_receiver(self.0.cast(), V4, &source, endpoint, look)
    }
}

/// A call that carries a unix address.
#[derive(Clone, Copy)]
pub struct UnixCall(*mut bpf_sock_addr);

/// As much of a unix address as fits in the place of an IPv6 one, after the family.
pub type UnixPath = [u8; 26];

impl From<SockAddrContext> for UnixCall {
    fn from(context: SockAddrContext) -> Self {
        Self(context.sock_addr)
    }
}

impl UnixCall {
    #[inline(always)]
    pub fn is_seqpacket(self) -> bool {
        const SOCK_SEQPACKET: u32 = 5;
        field!(self.0, bpf_sock_addr, type_) == SOCK_SEQPACKET
    }

    /// Copies the path and gives its length, if the address is as long as an IP address.
    #[inline(always)]
    pub fn short_path(self, path: &mut UnixPath) -> Option<u8> {
        const FAMILY_LEN: usize = 2;
        /// The kernel's `bpf_sock_addr_kern`: the context has no field for a unix address.
        #[repr(C)]
        struct Context {
            _socket: usize,
            address: *const u8,
            _scratch: [usize; 2],
            len: u32,
        }
        // SAFETY: the helper fails where there is no memory.
        let context = unsafe { bpf_probe_read_kernel(self.0.cast::<Context>()) }.ok()?;
        let len = IP_ADDRESS_LENS.into_iter().find(|len| *len == context.len)? as usize;
        // The verifier must be shown the bound.
        let path = path.get_mut(..super::opaque(len - FAMILY_LEN))?;
        // SAFETY: as above.
        unsafe { bpf_probe_read_kernel_buf(context.address.wrapping_add(FAMILY_LEN), path) }
            .ok()?;
        Some(path.len() as u8)
    }
}

/// The device that is being opened or made, unless it is a block device.
#[inline(always)]
pub fn character_device(context: &DeviceContext) -> Option<Device> {
    let is_character =
        field!(context.device, bpf_cgroup_dev_ctx, access_type) & 0xffff == BPF_DEVCG_DEV_CHAR;
    is_character.then(|| Device {
        major: field!(context.device, bpf_cgroup_dev_ctx, major),
        minor: field!(context.device, bpf_cgroup_dev_ctx, minor),
    })
}
