//! The loopback sockets that the kernel sends the sandbox's lookups and plain HTTP to.

use crate::host::random::random;
use crate::kernel::Programs;
use crate::sys::bpf::Plain;
use anyhow::{Context, Result};
use bytemuck::Zeroable;
use egress_common::maps::{REFUSED_PORT, Service, Settings, Socket, Stage};
use rustix::net::{self, AddressFamily, SocketFlags, SocketType, sockopt};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, OwnedFd};
use std::time::Duration;

/// No longer than the kernel's list of who is calling.
const BACKLOG: i32 = 1024;
/// How long a client may be silent before it is asked whether it is still there.
const PROBE_INTERVAL: Duration = Duration::from_secs(60);
const QUERY_BUFFER_BYTES: usize = 1 << 20;

/// Opens each service on both loopback addresses of the current network namespace, and tells the
/// kernel programs where they are.
pub fn open(programs: &Programs) -> Result<Vec<(Service, OwnedFd)>> {
    let mut map = programs.maps.settings()?;
    let Plain(earlier) = map.get(&0, 0)?;
    // With the top bit set, it is far above the priorities that anything else uses.
    let stamp = random::<u32>()? | 1 << 31;
    let mut settings = Settings { stamp, service_ports: Default::default(), ..earlier };
    let mut sockets = Vec::new();
    for service in Service::ALL {
        for address in [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()] {
            let kind = if service == Service::UdpResolver {
                SocketType::DGRAM
            } else {
                SocketType::STREAM
            };
            let (socket, port) = match listen(programs, address, kind) {
                // Without `::1` the sandbox cannot reach the services over IPv6, which is safe.
                Err(_) if address.is_ipv6() => continue,
                result => {
                    result.context("cannot listen on 127.0.0.1: is the loopback interface up?")?
                }
            };
            settings.service_ports[service as usize][usize::from(address.is_ipv4())] = port;
            sockets.push((service, socket));
        }
    }
    map.set(0, Plain(settings), 0)?;
    Ok(sockets)
}

/// A socket on a free port, marked so that no rule can open it to the sandbox.
pub fn listen(programs: &Programs, address: IpAddr, kind: SocketType) -> Result<(OwnedFd, u16)> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let socket =
        net::socket_with(family, kind, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    programs.maps.sockets()?.insert(
        &socket,
        Plain(Socket { stage: Stage::SERVICE, ..Socket::zeroed() }),
        0,
    )?;
    if kind == SocketType::DGRAM {
        programs.guard(socket.as_fd())?;
        sockopt::set_socket_recv_buffer_size_force(&socket, QUERY_BUFFER_BYTES)?;
    }
    net::bind(&socket, &SocketAddr::new(address, 0))?;
    if kind == SocketType::STREAM {
        sockopt::set_tcp_nodelay(&socket, true)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_INTERVAL)?;
        net::listen(&socket, BACKLOG)?;
    }
    let port = SocketAddr::try_from(net::getsockname(&socket)?)?.port();
    if port == REFUSED_PORT {
        // Nothing could be sent to it. While this socket holds the port, the next gets another.
        return listen(programs, address, kind);
    }
    Ok((socket, port))
}
