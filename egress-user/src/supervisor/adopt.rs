//! Gives the sockets that a running target already holds the marks that new ones get from the
//! kernel programs. A socket without a mark can send nothing.

use crate::host::cgroup::Cgroup;
use crate::host::process;
use crate::kernel::Programs;
use crate::sys::bpf::Plain;
use anyhow::Result;
use bytemuck::Zeroable;
use egress_common::maps::{Socket, Stage};
use rustix::net::{AddressFamily, SocketType, getpeername, getsockname, sockopt};
use std::collections::HashSet;
use std::net::SocketAddr;
use std::os::fd::OwnedFd;

/// The cgroup must be frozen.
pub fn sockets_of(cgroup: &Cgroup, programs: &Programs) -> Result<()> {
    let (mut ip_marks, mut unix_marks) = (programs.maps.sockets()?, programs.maps.unix_inside()?);
    let (processes, mut listening) = (cgroup.processes()?, HashSet::new());
    process::each_socket(&processes, |_, _, socket| {
        if sockopt::socket_acceptconn(socket)? {
            listening.extend(local_port(socket));
        }
        Ok(())
    })?;
    process::each_socket(&processes, |_, _, socket| {
        match sockopt::socket_domain(socket)? {
            AddressFamily::UNIX => unix_marks.insert(socket, 0, 0)?,
            AddressFamily::INET | AddressFamily::INET6 if ip_marks.get(socket, 0).is_err() => {
                // The worker then cuts whichever the policy does not allow: `IDLE` ones as inbound
                // connections, and `OPEN` ones as outbound.
                let is_outbound = match sockopt::socket_type(socket)? {
                    SocketType::STREAM => {
                        local_port(socket).is_some_and(|port| !listening.contains(&port))
                    }
                    SocketType::DGRAM => getpeername(socket).is_ok(),
                    _ => return Ok(()),
                };
                let is_tcp_or_udp = [rustix::net::ipproto::TCP, rustix::net::ipproto::UDP]
                    .map(Some)
                    .contains(&sockopt::socket_protocol(socket)?);
                if is_tcp_or_udp || sockopt::socket_acceptconn(socket)? {
                    let stage = if is_outbound { Stage::OPEN } else { Stage::IDLE };
                    ip_marks.insert(socket, Plain(Socket { stage, ..Socket::zeroed() }), 0)?;
                }
            }
            _ => {}
        }
        Ok(())
    })
}

fn local_port(socket: &OwnedFd) -> Option<u16> {
    let address = SocketAddr::try_from(getsockname(socket).ok()?).ok()?;
    Some(address.port()).filter(|port| *port != 0)
}
