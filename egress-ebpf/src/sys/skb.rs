//! The context of the packet hooks.

use super::call::{field, set_field};
use super::{SocketHandle, helper};
use aya_ebpf::bindings::{__sk_buff, BPF_TCP_LISTEN, bpf_sock};
use aya_ebpf::programs::SkBuffContext;
use bytemuck::Pod;
use core::mem::MaybeUninit;
use egress_common::maps::Endpoint;
use egress_common::{Address, Port, Protocol};

const ETHERTYPE_IPV4: u16 = 0x0800;
const AF_INET: u32 = 2;
const LOOPBACK_INTERFACE: u32 = 1;

#[derive(Clone, Copy)]
pub struct Skb(pub(super) *mut __sk_buff);

impl From<SkBuffContext> for Skb {
    fn from(context: SkBuffContext) -> Self {
        Self(context.skb.skb)
    }
}

impl Skb {
    #[inline(always)]
    pub fn len(self) -> u32 {
        field!(self.0, __sk_buff, len)
    }

    #[inline(always)]
    pub fn is_ipv4(self) -> bool {
        field!(self.0, __sk_buff, protocol) == ETHERTYPE_IPV4.to_be().into()
    }

    #[inline(always)]
    pub fn is_on_loopback(self) -> bool {
        field!(self.0, __sk_buff, ifindex) == LOOPBACK_INTERFACE
    }

    #[inline(always)]
    pub fn priority(self) -> u32 {
        field!(self.0, __sk_buff, priority)
    }

    #[inline(always)]
    pub fn set_priority(self, priority: u32) {
        set_field!(self.0, priority, __sk_buff, priority);
    }

    #[inline(always)]
    pub fn cookie(self) -> u64 {
        // SAFETY: the helper takes this context.
        unsafe { helper::bpf_get_socket_cookie(self.0.cast()) }
    }

    /// The bytes at `offset` from the start of the IP header.
    #[inline(always)]
    pub fn read<T: Pod>(self, offset: u32) -> Option<T> {
        let mut value = MaybeUninit::<T>::uninit();
        let (to, len) = (value.as_mut_ptr().cast(), size_of::<T>() as u32);
        // SAFETY: on success the helper has filled the value, and any bytes are a valid `T`.
        unsafe {
            (helper::bpf_skb_load_bytes(self.0.cast(), offset, to, len) == 0)
                .then(|| value.assume_init())
        }
    }

    /// Runs `look` on the local socket that a packet between these two would reach.
    #[inline(always)]
    pub fn with_receiver<T>(
        self,
        from: &Endpoint,
        to: &Endpoint,
        look: impl FnOnce(SocketHandle) -> Option<T>,
    ) -> Option<T> {
        super::lookup::with_receiver(self.0.cast(), false, from, to, look)
    }

    #[inline(always)]
    pub fn socket(self) -> Option<FullSocket> {
        // SAFETY: verified.
        let socket = unsafe { (*self.0).__bindgen_anon_2.sk };
        if socket.is_null() {
            return None;
        }
        // SAFETY: the helper takes the packet's socket.
        let socket = unsafe { helper::bpf_sk_fullsock(socket) };
        (!socket.is_null()).then_some(FullSocket(socket))
    }
}

/// The socket that a packet comes from or goes to.
#[derive(Clone, Copy)]
pub struct FullSocket(*mut bpf_sock);

impl FullSocket {
    #[inline(always)]
    pub fn handle(self) -> SocketHandle {
        SocketHandle(self.0.cast())
    }

    #[inline(always)]
    pub fn is_tcp(self) -> bool {
        field!(self.0, bpf_sock, protocol) == Protocol::Tcp as u32
    }

    #[inline(always)]
    pub fn is_listening(self) -> bool {
        field!(self.0, bpf_sock, state) == BPF_TCP_LISTEN
    }

    #[inline(always)]
    pub fn bound_interface(self) -> u32 {
        field!(self.0, bpf_sock, bound_dev_if)
    }

    #[inline(always)]
    pub fn peer_port(self) -> u16 {
        u16::from_be(field!(self.0, bpf_sock, dst_port) as u16)
    }

    /// The near end of a TCP connection.
    #[inline(always)]
    pub fn local(self) -> Endpoint {
        let address = if field!(self.0, bpf_sock, family) == AF_INET {
            Address::v4(field!(self.0, bpf_sock, src_ip4))
        } else {
            Address::v6([
                field!(self.0, bpf_sock, src_ip6[0]),
                field!(self.0, bpf_sock, src_ip6[1]),
                field!(self.0, bpf_sock, src_ip6[2]),
                field!(self.0, bpf_sock, src_ip6[3]),
            ])
        };
        Endpoint { address, port: Port::tcp(field!(self.0, bpf_sock, src_port) as u16) }
    }
}
