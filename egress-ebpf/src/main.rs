//! The kernel programs. Each is attached to the sandbox's cgroup.
//!
//! A connection meets them in this order: `create` vets the kind of socket, `dial` decides the
//! destination, `outbound` holds every packet to that decision, and `tls` reads the name.
//! `inbound`, `unix`, `device` and `pinned` shut the other ways. A step that fails gives `None`,
//! and that denies.

#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod create;
mod device;
mod dial;
mod inbound;
mod maps;
mod outbound;
mod packet;
mod pinned;
mod report;
mod rules;
#[allow(unsafe_code)]
mod sys;
mod tls;
mod unix;

use aya_ebpf::macros::{
    cgroup_device, cgroup_skb, cgroup_sock, cgroup_sock_addr, lsm_cgroup, socket_filter,
};
use aya_ebpf::programs::{DeviceContext, LsmContext, SkBuffContext, SockAddrContext, SockContext};
use dial::Call;
use sys::security::Entry;
use sys::{AddressCall, NewSocket, Skb, UnixCall};

const V4: bool = true;
const V6: bool = false;

/// How a hook ends: `Some` lets the call or the packet go on.
type Pass = Option<()>;

#[inline(always)]
fn verdict(pass: Pass) -> i32 {
    i32::from(pass.is_some())
}

#[cgroup_sock(sock_create)]
fn sock_create(context: SockContext) -> i32 {
    verdict(create::ip_socket(NewSocket::from(context)))
}

#[cgroup_sock_addr(connect4)]
fn connect4(context: SockAddrContext) -> i32 {
    verdict(dial::judge(AddressCall::<V4>::from(context), Call::Connect))
}

#[cgroup_sock_addr(connect6)]
fn connect6(context: SockAddrContext) -> i32 {
    verdict(dial::judge(AddressCall::<V6>::from(context), Call::Connect))
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg4(context: SockAddrContext) -> i32 {
    verdict(dial::judge(AddressCall::<V4>::from(context), Call::Send))
}

#[cgroup_sock_addr(sendmsg6)]
fn sendmsg6(context: SockAddrContext) -> i32 {
    verdict(dial::judge(AddressCall::<V6>::from(context), Call::Send))
}

#[cgroup_sock_addr(recvmsg4)]
fn recvmsg4(context: SockAddrContext) -> i32 {
    dial::hide_redirect(AddressCall::<V4>::from(context));
    1
}

#[cgroup_sock_addr(recvmsg6)]
fn recvmsg6(context: SockAddrContext) -> i32 {
    dial::hide_redirect(AddressCall::<V6>::from(context));
    1
}

#[cgroup_sock_addr(getpeername4)]
fn getpeername4(context: SockAddrContext) -> i32 {
    dial::hide_redirect(AddressCall::<V4>::from(context));
    1
}

#[cgroup_sock_addr(getpeername6)]
fn getpeername6(context: SockAddrContext) -> i32 {
    dial::hide_redirect(AddressCall::<V6>::from(context));
    1
}

#[cgroup_skb(egress)]
fn packet_out(context: SkBuffContext) -> i32 {
    verdict(outbound::judge(Skb::from(context)))
}

#[cgroup_skb(ingress)]
fn packet_in(context: SkBuffContext) -> i32 {
    verdict(inbound::judge(Skb::from(context)))
}

/// Never attached: the loader reads what the kernel makes of it.
#[cgroup_skb(egress)]
fn show_layout(context: SkBuffContext) -> i32 {
    Skb::from(context).show_layout().into()
}

/// Sits on the resolver's UDP sockets, so that nobody outside the sandbox can use them.
#[socket_filter]
fn resolver_gate(context: SkBuffContext) -> i64 {
    let keep_all = i64::from(u32::MAX);
    if inbound::is_from_inside(Skb::from(context)) { keep_all } else { 0 }
}

#[lsm_cgroup(hook = "socket_post_create")]
fn socket_post_create(context: LsmContext) -> i32 {
    verdict(create::any_socket(sys::security::CreatedSocket::from(context)))
}

#[lsm_cgroup(hook = "unix_stream_connect")]
fn unix_stream_connect(context: LsmContext) -> i32 {
    verdict(sys::security::stream_peer(&context).and_then(unix::reach))
}

#[lsm_cgroup(hook = "unix_may_send")]
fn unix_may_send(context: LsmContext) -> i32 {
    verdict(sys::security::datagram_peer(&context).and_then(unix::reach))
}

#[lsm_cgroup(hook = "inode_unlink")]
fn inode_unlink(context: LsmContext) -> i32 {
    verdict(pinned::take_away(Entry::argument(&context, 1)))
}

#[lsm_cgroup(hook = "inode_rmdir")]
fn inode_rmdir(context: LsmContext) -> i32 {
    verdict(pinned::take_away(Entry::argument(&context, 1)))
}

#[lsm_cgroup(hook = "inode_rename")]
fn inode_rename(context: LsmContext) -> i32 {
    let (from, to) = (Entry::argument(&context, 1), Entry::argument(&context, 3));
    verdict(pinned::take_away(from).and_then(|()| pinned::take_away(to)))
}

// aya has no section for these two. The loader knows them by name.
#[cgroup_sock_addr(connect4)]
fn connect_unix(context: SockAddrContext) -> i32 {
    verdict(unix::connect(UnixCall::from(context)))
}

#[cgroup_sock_addr(sendmsg4)]
fn sendmsg_unix(_: SockAddrContext) -> i32 {
    verdict(unix::only_by_the_broker())
}

#[cgroup_device]
fn open_device(context: DeviceContext) -> i32 {
    verdict(sys::character_device(&context).and_then(device::open))
}

// Nothing here can panic, and the verifier would refuse this loop if anything could.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    loop {}
}
