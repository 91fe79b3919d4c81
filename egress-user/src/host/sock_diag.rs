//! Lists and aborts the sockets of a network namespace, over netlink. No crate knows the two
//! requests that matter here: a socket's BPF storage, and `SOCK_DESTROY`.

use bytemuck::{Pod, Zeroable, bytes_of, pod_read_unaligned};
use egress_common::maps::{Endpoint, Socket};
use egress_common::{Address, Port, Protocol};
use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

const SOCK_DIAG_BY_FAMILY: u16 = 20;
const SOCK_DESTROY: u16 = 21;
const NESTED: u16 = 0x8000;
const REQUEST_STORAGES: u16 = 2;
const REQUEST_STORAGE_MAP: u16 = 1;
const REPLY_STORAGES: u16 = 20;
const REPLY_CGROUP_ID: u16 = 21;
const REPLY_STORAGE: u16 = 1;
const REPLY_STORAGE_VALUE: u16 = 3;
const UNIX_SHOW_NAME_FILE_AND_UID: u32 = 0x01 | 0x02 | 0x40;
const UNIX_NAME: u16 = 0;
const UNIX_FILE: u16 = 1;
const UNIX_UID: u16 = 7;
const LISTEN: u8 = 10;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InetId {
    ports: [u16; 2],
    addresses: [[u32; 4]; 2],
    interface: u32,
    cookie: [u32; 2],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InetRequest {
    family_and_protocol: [u8; 4],
    states: u32,
    id: InetId,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct InetReply {
    family: u8,
    _state: u8,
    _timer: u16,
    id: InetId,
    _queues_and_owner: [u32; 4],
    inode: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct UnixReply {
    _family: u8,
    kind: u8,
    state: u8,
    _padding: u8,
    _inode: u32,
    cookie: [u32; 2],
}

/// A TCP or UDP socket.
#[derive(Clone, Copy, Debug)]
pub struct Connection {
    pub local: Endpoint,
    /// Its port is zero if the socket has no peer.
    pub remote: Endpoint,
    pub interface: u32,
    /// Without it, a connection that has gone or is in another namespace would be taken for
    /// whichever socket listens on its port.
    pub cookie: u64,
}

/// A unix socket that has an address.
#[derive(Debug)]
pub struct BoundUnixSocket {
    pub cookie: u64,
    /// Such as `SOCK_STREAM`.
    pub kind: u32,
    /// The path that it was bound to, or a NUL and an abstract name.
    pub name: Vec<u8>,
    /// Whether others can connect or send to it. An accepted socket only shows its listener's address.
    pub accepts: bool,
    /// The low half of its file's inode number, and the kernel's number for the device.
    pub file: Option<[u32; 2]>,
    pub uid: u32,
}

impl BoundUnixSocket {
    /// The path, or `@` and the abstract name.
    pub fn label(&self) -> String {
        let text = String::from_utf8_lossy(&self.name);
        text.strip_prefix('\0').map_or_else(|| text.to_string(), |name| format!("@{name}"))
    }
}

pub struct SockDiag(OwnedFd);

impl SockDiag {
    pub fn open() -> io::Result<Self> {
        let protocol = Some(netlink::SOCK_DIAG);
        Ok(Self(net::socket_with(
            AddressFamily::NETLINK,
            SocketType::DGRAM,
            SocketFlags::CLOEXEC,
            protocol,
        )?))
    }

    /// Makes the socket's next call fail, and resets its peer.
    pub fn abort(&self, connection: &Connection) -> io::Result<()> {
        let Connection { local, remote, interface, cookie } = *connection;
        let is_v4 = remote.address.is_v4();
        let words = |end: Endpoint| {
            if is_v4 { [end.address.words()[3], 0, 0, 0] } else { end.address.words() }
        };
        let id = InetId {
            ports: [local, remote].map(|end| end.port.number().to_be()),
            addresses: [local, remote].map(words),
            interface,
            cookie: [cookie as u32, (cookie >> 32) as u32],
        };
        let family = if is_v4 { libc::AF_INET } else { libc::AF_INET6 };
        let family_and_protocol = [family as u8, remote.port.protocol_number(), 0, 0];
        let request = InetRequest { family_and_protocol, states: u32::MAX, id };
        let aborted = self.exchange(SOCK_DESTROY, libc::NLM_F_ACK, bytes_of(&request), |_| {});
        aborted.map_err(|error| match error.kind() {
            io::ErrorKind::StaleNetworkFileHandle => io::ErrorKind::NotFound.into(),
            _ => error,
        })
    }

    /// Visits each socket that has a value in the map `storage`, listeners aside.
    pub fn each_marked(
        &self,
        storage: BorrowedFd,
        mut visit: impl FnMut(Connection, &Socket),
    ) -> io::Result<()> {
        let map = attribute(REQUEST_STORAGE_MAP, &storage.as_raw_fd().to_ne_bytes());
        let storages = attribute(REQUEST_STORAGES | NESTED, &map);
        self.each_inet(!(1 << LISTEN), &storages, |reply, protocol| {
            if let Some((connection, socket)) = marked_socket(reply, protocol) {
                visit(connection, &socket);
            }
        })
    }

    /// Visits the inode of each bound socket, with the id of the cgroup that it was made in.
    pub fn each_with_cgroup(&self, mut visit: impl FnMut(u64, u64)) -> io::Result<()> {
        self.each_inet(u32::MAX, &[], |reply, _| {
            if let Some((InetReply { inode, .. }, attributes)) = split(reply)
                && let Some((cgroup, _)) = find(attributes, REPLY_CGROUP_ID).and_then(split)
            {
                visit(inode.into(), cgroup);
            }
        })
    }

    fn each_inet(
        &self,
        states: u32,
        attributes: &[u8],
        mut visit: impl FnMut(&[u8], Protocol),
    ) -> io::Result<()> {
        for family in [libc::AF_INET, libc::AF_INET6] {
            for protocol in [Protocol::Tcp, Protocol::Udp] {
                let family_and_protocol = [family as u8, protocol as u8, 0, 0];
                let request = InetRequest { family_and_protocol, states, id: InetId::zeroed() };
                let request = [bytes_of(&request), attributes].concat();
                self.exchange(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, &request, |reply| {
                    visit(reply, protocol);
                })?;
            }
        }
        Ok(())
    }

    pub fn bound_unix_sockets(&self) -> io::Result<Vec<BoundUnixSocket>> {
        let request = [libc::AF_UNIX as u32, u32::MAX, 0, UNIX_SHOW_NAME_FILE_AND_UID, 0, 0];
        let mut sockets = Vec::new();
        self.exchange(SOCK_DIAG_BY_FAMILY, libc::NLM_F_DUMP, bytes_of(&request), |reply| {
            sockets.extend(bound_unix_socket(reply));
        })?;
        Ok(sockets)
    }

    fn exchange(
        &self,
        kind: u16,
        flags: i32,
        body: &[u8],
        mut visit: impl FnMut(&[u8]),
    ) -> io::Result<()> {
        let len = (size_of::<Header>() + body.len()) as u32;
        let header = Header {
            len,
            kind,
            flags: (libc::NLM_F_REQUEST | flags) as u16,
            sequence_and_port: [0; 2],
        };
        net::send(&self.0, &[bytes_of(&header), body].concat(), SendFlags::empty())?;
        let mut buffer = Vec::with_capacity(32 * 1024);
        loop {
            buffer.clear();
            net::recv(&self.0, rustix::buffer::spare_capacity(&mut buffer), RecvFlags::empty())?;
            let mut rest = &buffer[..];
            while let Some((header, _)) = split::<Header>(rest) {
                let message = rest
                    .get(size_of::<Header>()..header.len as usize)
                    .ok_or(io::ErrorKind::InvalidData)?;
                if matches!(header.kind.into(), libc::NLMSG_ERROR | libc::NLMSG_DONE) {
                    return match split::<i32>(message) {
                        Some((code @ ..0, _)) => Err(io::Error::from_raw_os_error(-code)),
                        _ => Ok(()),
                    };
                }
                visit(message);
                rest = rest.get((header.len as usize).next_multiple_of(4)..).unwrap_or_default();
            }
        }
    }
}

pub fn marked_socket(reply: &[u8], protocol: Protocol) -> Option<(Connection, Socket)> {
    let (InetReply { family, id, .. }, attributes) = split(reply)?;
    let value = [REPLY_STORAGES, REPLY_STORAGE, REPLY_STORAGE_VALUE]
        .into_iter()
        .try_fold(attributes, find)?;
    let end = |side: usize| {
        let words = id.addresses[side];
        let address = if i32::from(family) == libc::AF_INET {
            Address::v4(words[0])
        } else {
            Address::v6(words)
        };
        Endpoint { address, port: Port::new(protocol, u16::from_be(id.ports[side])) }
    };
    Some((
        Connection {
            local: end(0),
            remote: end(1),
            interface: id.interface,
            cookie: joined(id.cookie),
        },
        split(value)?.0,
    ))
}

pub fn bound_unix_socket(reply: &[u8]) -> Option<BoundUnixSocket> {
    let (UnixReply { kind, state, cookie, .. }, attributes) = split(reply)?;
    let accepts = state == LISTEN || i32::from(kind) == libc::SOCK_DGRAM;
    let name = match find(attributes, UNIX_NAME)? {
        [path @ .., 0] if !path.starts_with(&[0]) => path.to_vec(),
        name => name.to_vec(),
    };
    let file = find(attributes, UNIX_FILE).and_then(split).map(|(file, _)| file);
    let (uid, _) = split(find(attributes, UNIX_UID)?)?;
    Some(BoundUnixSocket { cookie: joined(cookie), kind: kind.into(), name, accepts, file, uid })
}

fn joined([low, high]: [u32; 2]) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(T, &[u8])> {
    bytes.split_at_checked(size_of::<T>()).map(|(head, rest)| (pod_read_unaligned(head), rest))
}

/// `value` is a whole number of words.
fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    [bytes_of(&[4 + value.len() as u16, kind]), value].concat()
}

fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([len, kind], _) = split::<[u16; 2]>(attributes)?;
        let value = attributes.get(4..len.into())?;
        if kind & !NESTED == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(len).next_multiple_of(4)..)?;
    }
}
