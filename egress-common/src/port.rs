//! A port together with its protocol.

use bytemuck::{Pod, Zeroable};

/// The two protocols that a rule can open, by their IP protocol numbers.
#[repr(u8)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Protocol {
    Tcp = 6,
    Udp = 17,
}

/// A protocol and a port number, laid out so that byte order is numeric order and a run of ports
/// is a few prefixes in a trie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Port(u32);

impl Port {
    pub const HTTP: Self = Self::tcp(80);
    pub const HTTPS: Self = Self::tcp(443);
    pub const DNS_NUMBER: u16 = 53;

    pub const fn new(protocol: Protocol, number: u16) -> Self {
        Self::with_protocol_number(protocol as u8, number)
    }

    pub const fn tcp(number: u16) -> Self {
        Self::new(Protocol::Tcp, number)
    }

    pub const fn udp(number: u16) -> Self {
        Self::new(Protocol::Udp, number)
    }

    /// For packets and sockets, whose protocol can be one that no rule opens.
    pub const fn with_protocol_number(protocol: u8, number: u16) -> Self {
        Self::from_index((protocol as u32) << 16 | number as u32)
    }

    pub const fn from_index(index: u32) -> Self {
        Self(index.to_be())
    }

    /// This port's place in the order of all ports. The ports of one protocol are consecutive.
    pub const fn index(self) -> u32 {
        u32::from_be(self.0)
    }

    pub const fn number(self) -> u16 {
        self.index() as u16
    }

    pub const fn protocol_number(self) -> u8 {
        (self.index() >> 16) as u8
    }

    pub const fn protocol(self) -> Option<Protocol> {
        match self.protocol_number() {
            6 => Some(Protocol::Tcp),
            17 => Some(Protocol::Udp),
            _ => None,
        }
    }

    /// Whether a connection to this port says which name it is for.
    #[inline(always)]
    pub const fn carries_name(self) -> bool {
        self.index() == Self::HTTP.index() || self.index() == Self::HTTPS.index()
    }
}

impl Ord for Port {
    fn cmp(&self, other: &Self) -> core::cmp::Ordering {
        self.index().cmp(&other.index())
    }
}

impl PartialOrd for Port {
    fn partial_cmp(&self, other: &Self) -> Option<core::cmp::Ordering> {
        Some(self.cmp(other))
    }
}
