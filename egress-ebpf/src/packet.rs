//! Reads a packet's IP and transport headers.

use crate::sys::{Skb, opaque};
use bytemuck::{Pod, Zeroable};
use egress_common::maps::Endpoint;
use egress_common::{Address, Port, Protocol};

const IPV4_WITHOUT_OPTIONS: u8 = 0x45;

pub const SYN: u8 = 0x02;
pub const RST: u8 = 0x04;
pub const ACK: u8 = 0x10;
pub const URG: u8 = 0x20;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Ipv4Header {
    version_and_len: u8,
    _before_protocol: [u8; 8],
    protocol: u8,
    _checksum: u16,
    source: u32,
    destination: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Ipv6Header {
    _before_next_header: [u8; 6],
    next_header: u8,
    _hop_limit: u8,
    source: [u32; 4],
    destination: [u32; 4],
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct TcpHeader {
    _ports: u32,
    sequence: u32,
    _acknowledged: u32,
    len: u8,
    flags: u8,
    _window: u16,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Packet {
    pub source: Endpoint,
    pub destination: Endpoint,
    /// Where the TCP or UDP header starts.
    transport: u32,
}

#[derive(Clone, Copy)]
pub struct Segment {
    /// The sequence number of the first byte of data.
    pub sequence: u32,
    pub flags: u8,
    /// Where the data starts in the packet.
    pub start: u32,
    pub len: u32,
}

impl Packet {
    /// `None` unless TCP or UDP follows a plain IP header. Options and extension headers can route
    /// a packet through hosts of the sender's choice.
    #[inline(always)]
    pub fn read(skb: Skb) -> Option<Self> {
        let (source, destination, protocol, transport) = if skb.is_ipv4() {
            let ip: Ipv4Header = skb.read(0)?;
            if ip.version_and_len != IPV4_WITHOUT_OPTIONS {
                return None;
            }
            (Address::v4(ip.source), Address::v4(ip.destination), ip.protocol, size_of_val(&ip))
        } else {
            let ip: Ipv6Header = skb.read(0)?;
            (Address::v6(ip.source), Address::v6(ip.destination), ip.next_header, size_of_val(&ip))
        };
        let [from, to]: [u16; 2] = skb.read(transport as u32)?;
        let port = |number| Port::with_protocol_number(protocol, u16::from_be(number));
        port(to).protocol()?;
        Some(opaque(Self {
            source: Endpoint { address: source, port: port(from) },
            destination: Endpoint { address: destination, port: port(to) },
            transport: transport as u32,
        }))
    }

    #[inline(always)]
    pub fn is_udp(&self) -> bool {
        self.destination.port.protocol_number() == Protocol::Udp as u8
    }

    #[inline(always)]
    pub fn segment(&self, skb: Skb) -> Option<Segment> {
        let tcp: TcpHeader = skb.read(self.transport)?;
        let start = self.transport + 4 * u32::from(tcp.len >> 4);
        let syn_takes_one = u32::from(tcp.flags & SYN) >> 1;
        let sequence = u32::from_be(tcp.sequence).wrapping_add(syn_takes_one);
        Some(Segment { sequence, flags: tcp.flags, start, len: skb.len().checked_sub(start)? })
    }
}

impl Segment {
    #[inline(always)]
    pub fn has(&self, flag: u8) -> bool {
        self.flags & flag != 0
    }

    #[inline(always)]
    pub fn opens_connection(&self) -> bool {
        self.flags & (SYN | ACK) == SYN
    }
}
