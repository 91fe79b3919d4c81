//! Sockets other than plain TCP and UDP.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::Path;

use egress_tests::plan::{GATEWAY_MAC, HOST_MAC, LINK};
use nix::net::if_::if_nametoindex;
use socket2::{Domain, Protocol, SockAddr, Socket, Type};

use crate::internet::{begin_connect, tcp_socket_for, udp_socket_for};
use crate::{Answer, sys};

/// Set aside for experiments, as an IP protocol and as an EtherType.
const EXPERIMENTAL_PROTOCOL: i32 = 253;
const EXPERIMENTAL_ETHERTYPE: [u8; 2] = [0x88, 0xb5];

#[derive(clap::Subcommand)]
pub enum Request {
    /// Send an echo request from a ping socket
    Ping { to: IpAddr, text: String },
    /// Send from a raw IP socket
    RawIp { to: IpAddr, text: String },
    /// Send a frame to the lab's gateway from a packet socket
    Frame { text: String },
    /// Send over multipath TCP
    Mptcp { to: SocketAddr, text: String },
    /// Begin an SCTP association
    Sctp { to: SocketAddr },
    /// Send over this kernel's vsock loopback
    Vsock { port: u32, text: String },
    /// Send a datagram through io_uring
    Uring { to: SocketAddr, text: String },
    /// Send a datagram with a source route, or an IPv6 routing header
    RoutedUdp { first_hop: IpAddr, to: SocketAddr },
    /// Begin a TCP connection with a source route, or an IPv6 routing header
    RoutedTcp { first_hop: IpAddr, to: SocketAddr },
}

impl Request {
    pub fn perform(self) -> Answer {
        match self {
            Self::Ping { to, text } => {
                let (protocol, echo_request) = match to {
                    IpAddr::V4(_) => (Protocol::ICMPV4, 8),
                    IpAddr::V6(_) => (Protocol::ICMPV6, 128),
                };
                let message = [&[echo_request, 0, 0, 0, 0, 0, 0, 1], text.as_bytes()].concat();
                send_ip(to, Type::DGRAM, protocol, &message)?;
            }
            Self::RawIp { to, text } => {
                send_ip(to, Type::RAW, EXPERIMENTAL_PROTOCOL.into(), text.as_bytes())?;
            }
            Self::Frame { text } => send_frame(&text)?,
            Self::Mptcp { to, text } => send_stream(&to.into(), Some(Protocol::MPTCP), &text)?,
            Self::Sctp { to } => {
                let sctp = Some(Protocol::SCTP);
                begin_connect(&Socket::new(Domain::for_address(to), Type::STREAM, sctp)?, to)?;
            }
            Self::Vsock { port, text } => {
                // With no loopback transport, the kernel would hand this to the hypervisor.
                if !Path::new("/sys/module/vsock_loopback").exists() {
                    return Err(io::Error::other("no vsock loopback"));
                }
                send_stream(&SockAddr::vsock(libc::VMADDR_CID_LOCAL, port), None, &text)?;
            }
            Self::Uring { to, text } => {
                let mut ring = io_uring::IoUring::new(1)?;
                let socket = udp_socket_for(to)?;
                socket.connect(to)?;
                sys::send_through_ring(&mut ring, &socket, text.leak().as_bytes())?;
            }
            Self::RoutedUdp { first_hop, to } => {
                let socket = udp_socket_for(to)?.into();
                set_route(&socket, first_hop, to.ip())?;
                socket.send_to(b"routed", &to.into())?;
            }
            Self::RoutedTcp { first_hop, to } => {
                let socket = tcp_socket_for(to)?;
                set_route(&socket, first_hop, to.ip())?;
                begin_connect(&socket, to)?;
            }
        }
        Ok(None)
    }
}

fn send_ip(to: IpAddr, kind: Type, protocol: Protocol, message: &[u8]) -> io::Result<()> {
    let to = SocketAddr::new(to, 0);
    let socket = Socket::new(Domain::for_address(to), kind, Some(protocol))?;
    socket.send_to(message, &to.into()).map(drop)
}

fn send_stream(to: &SockAddr, protocol: Option<Protocol>, text: &str) -> io::Result<()> {
    let mut socket = Socket::new(to.domain(), Type::STREAM, protocol)?;
    socket.connect(to)?;
    socket.write_all(text.as_bytes())
}

fn send_frame(text: &str) -> io::Result<()> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    let addresses = hex::decode([GATEWAY_MAC, HOST_MAC].concat().replace(':', ""));
    let addresses = addresses.map_err(io::Error::other)?;
    let frame = [&addresses[..], &EXPERIMENTAL_ETHERTYPE, text.as_bytes()].concat();
    sys::send_on_link(&socket, if_nametoindex(LINK)?, &frame)
}

fn set_route(socket: &Socket, first_hop: IpAddr, last_hop: IpAddr) -> io::Result<()> {
    match (first_hop, last_hop) {
        (IpAddr::V6(first), IpAddr::V6(last)) => {
            // A segment routing header, which lists its two hops backwards.
            let header = [&[0, 4, 4, 1, 1, 0, 0, 0][..], &last.octets(), &first.octets()].concat();
            sys::set_option(socket, libc::IPPROTO_IPV6, libc::IPV6_RTHDR, &header)
        }
        (IpAddr::V4(first), IpAddr::V4(_)) => {
            sys::set_option(socket, libc::IPPROTO_IP, libc::IP_OPTIONS, &loose_route(first))
        }
        _ => Err(io::Error::other("hops of two families")),
    }
}

/// The kernel appends the destination to the route by itself.
fn loose_route(first_hop: Ipv4Addr) -> Vec<u8> {
    const LOOSE_SOURCE_ROUTE: u8 = 131;
    [[libc::IPOPT_NOOP, LOOSE_SOURCE_ROUTE, 7, 4], first_hop.octets()].concat()
}
