//! The socket loops that all the mock servers share.

use std::io::{self, IoSlice, IoSliceMut};
use std::net::{Ipv6Addr, Shutdown, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::thread;

use nix::sys::socket::{
    ControlMessage, ControlMessageOwned, MsgFlags, SockaddrIn6, recvmsg, sendmsg, setsockopt,
    sockopt,
};
use socket2::{Domain, Socket, Type};

use super::{Connection, Journal};
use crate::PATIENCE;

/// A listening socket and its thread, which stop when this is dropped.
pub struct Service(Arc<Socket>);

impl Drop for Service {
    fn drop(&mut self) {
        // This wakes the thread even where it reports that the socket is not connected.
        _ = self.0.shutdown(Shutdown::Both);
    }
}

impl Service {
    /// Gives each connection to `address` a thread that runs `handle`.
    pub fn tcp(
        address: SocketAddr,
        handle: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let listener = bind(address, Type::STREAM);
        listener.listen(4096).expect("listen");
        let service = Self(Arc::clone(&listener));
        let handle = Arc::new(handle);
        thread::spawn(move || {
            while let Ok((socket, _)) = listener.accept() {
                let handle = Arc::clone(&handle);
                thread::spawn(move || {
                    socket.set_read_timeout(Some(PATIENCE * 2))?;
                    socket.set_tcp_nodelay(true)?;
                    handle(socket.into())
                });
            }
        });
        service
    }

    /// Like [`Service::tcp`] on every address, with each connection and its end in the journal.
    pub(super) fn recorded_tcp(
        port: u16,
        journal: &Journal,
        handle: impl Fn(TcpStream, SocketAddr, &Journal) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let journal = journal.clone();
        Self::tcp(every_address(port), move |stream| {
            let to = canonical(stream.local_addr()?);
            // A connection that is already reset has no peer, and still counts.
            let from = stream.peer_addr().map_or(every_address(0), canonical);
            journal.record(|received| received.connections.push(Connection { to, from }));
            let result = handle(stream, to, &journal);
            journal.record(|received| received.closed += 1);
            result
        })
    }

    /// Answers each datagram to the IPv6 or IPv4-mapped `address`, from the address it was sent to.
    pub fn udp(
        address: SocketAddr,
        answer: impl Fn(SocketAddr, &[u8]) -> Option<Vec<u8>> + Send + 'static,
    ) -> Self {
        let socket = bind(address, Type::DGRAM);
        setsockopt(&*socket, sockopt::Ipv6RecvPacketInfo, &true).expect("ask for destinations");
        setsockopt(&*socket, sockopt::RcvBufForce, &(4 << 20)).expect("enlarge the buffer");
        let service = Self(Arc::clone(&socket));
        thread::spawn(move || {
            let mut buffer = vec![0; 1 << 16];
            while let Some((length, peer, arrival)) = receive(&socket, &mut buffer) {
                let to = (Ipv6Addr::from(arrival.ipi6_addr.s6_addr), address.port());
                if let Some(reply) = answer(canonical(to.into()), &buffer[..length]) {
                    let source = [ControlMessage::Ipv6PacketInfo(&arrival)];
                    let (fd, reply) = (socket.as_raw_fd(), [IoSlice::new(&reply)]);
                    _ = sendmsg(fd, &reply, &source, MsgFlags::empty(), Some(&peer));
                }
            }
        });
        service
    }
}

pub(super) fn every_address(port: u16) -> SocketAddr {
    (Ipv6Addr::UNSPECIFIED, port).into()
}

fn bind(address: SocketAddr, kind: Type) -> Arc<Socket> {
    let socket = Socket::new(Domain::for_address(address), kind, None).expect("open a socket");
    socket.bind(&address.into()).unwrap_or_else(|error| panic!("bind {address}: {error}"));
    Arc::new(socket)
}

/// Returns nothing once the socket is shut down.
fn receive(socket: &Socket, buffer: &mut [u8]) -> Option<(usize, SockaddrIn6, libc::in6_pktinfo)> {
    let mut control = nix::cmsg_space!(libc::in6_pktinfo);
    let (fd, mut parts) = (socket.as_raw_fd(), [IoSliceMut::new(buffer)]);
    let message = recvmsg(fd, &mut parts, Some(&mut control), MsgFlags::empty()).ok()?;
    match message.cmsgs().ok()?.next()? {
        ControlMessageOwned::Ipv6PacketInfo(info) => Some((message.bytes, message.address?, info)),
        _ => None,
    }
}

fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}
