//! The keys and values of the maps.
//!
//! The policy and the grants live in longest-prefix tries, which take memory only for what they
//! hold. Every key starts with a generation. A new policy is written under the next one and takes
//! effect in a single store to [`Settings`], so no connection sees half of each.

use crate::event::{Event, Process};
use crate::hello::{HelloReader, NameBuffer};
use crate::{Address, Port};
use bytemuck::{Pod, Zeroable};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Endpoint {
    pub address: Address,
    pub port: Port,
}

/// What the supervisor serves on loopback, in place of a destination that the program asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Service {
    UdpResolver,
    TcpResolver,
    Relay,
}

impl Service {
    pub const ALL: [Self; 3] = [Self::UdpResolver, Self::TcpResolver, Self::Relay];
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Settings {
    pub generation: u32,
    /// The `skb->priority` given to the sandbox's packets on loopback, by which their receiver
    /// knows them. Choosing a priority above 6 takes a capability.
    pub stamp: u32,
    /// Each [`Service`]'s port number on IPv6 and on IPv4, or zero.
    pub service_ports: [[u16; 2]; 3],
    pub _padding: u32,
    /// As much of [`Counters::lost`] as the log has been told, kept here for the next worker.
    pub reported: Lost,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Lost {
    /// Events that found the ring buffer full.
    pub events: u64,
    /// How many of those were refusals.
    pub refusals: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Counters {
    pub lost: Lost,
    pub last_wakeup: u64,
}

/// Waking the supervisor costs more than the rest of a connection's checks, so events that nobody
/// waits for wake it at most this often. It looks again this long after each wakeup.
pub const WAKEUP_INTERVAL_NANOS: u64 = 50_000_000;

/// A trie's key as the kernel wants it.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Prefixed<K> {
    pub bits: u32,
    pub key: K,
}

impl<K> Prefixed<K> {
    #[inline(always)]
    pub const fn whole(key: K) -> Self {
        Self { bits: 8 * size_of::<K>() as u32, key }
    }
}

/// Whose addresses an entry of the `ADDRESSES` trie is about. Any other value is one name's.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct Scope(pub u32);

impl Scope {
    /// Address rules, `@public` and `@self`.
    pub const RULES: Self = Self(0);
    /// `listen` rules, by peer.
    pub const LISTEN: Self = Self(1);
    /// The grants of all names together, for a connection that has not shown its name yet.
    pub const ANY_NAME: Self = Self(2);
    pub const FIRST_NAME: Self = Self(3);
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AddressKey {
    pub generation: u32,
    pub scope: Scope,
    pub address: Address,
}

/// Names a table of [`crate::Access`] by port in the `PORTS` trie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct TableId(pub u32);

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct AddressEntry {
    pub table: TableId,
    /// Set by the kernel when a connection looks at the entry, so that a grant in use is renewed.
    pub used: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PortKey {
    pub generation: u32,
    pub table: TableId,
    pub port: Port,
}

/// A name written backwards, so that a domain is a prefix of the names below it. A whole name ends
/// in a NUL and a domain in a dot.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct NameKey {
    /// The low half of the generation: a trie's key has at most 256 bytes.
    pub generation: u16,
    pub reversed: [u8; 254],
}

impl NameKey {
    /// The prefix length for a name of `len` bytes, with the byte that ends it.
    #[inline(always)]
    pub const fn bits(len: u32) -> u32 {
        8 * (size_of::<u16>() as u32 + len + 1)
    }
}

/// The deny rules for the names that match an entry of the `DENIED_NAMES` trie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct DeniedNames {
    /// `shallow` is for names with this many labels, and `deep` for those with more.
    pub labels: u32,
    pub shallow: TableId,
    pub deep: TableId,
}

/// What the packet hooks do with a socket's traffic.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Stage(u16);

impl Stage {
    /// It has not dialled out: it is new, listens, or was accepted.
    pub const IDLE: Self = Self(0);
    /// Its destination was allowed.
    pub const OPEN: Self = Self(1);
    /// It was sent to a [`Service`].
    pub const REDIRECTED: Self = Self(2);
    /// `@self` allowed it, so only a socket of the sandbox may answer.
    pub const INSIDE: Self = Self(3);
    /// Its TLS hello is being read.
    pub const HELLO: Self = Self(4);
    /// It broke a rule after connecting, and the supervisor has yet to hear of it.
    pub const REFUSED: Self = Self(5);
    /// The supervisor has heard.
    pub const ABORTING: Self = Self(6);
    /// It is one of the supervisor's own, for a [`Service`].
    pub const SERVICE: Self = Self(7);
    /// There is no such socket.
    pub const ABSENT: Self = Self(8);
}

/// What is kept with each IP socket of the sandbox. An accepted socket starts with a copy of its
/// listener's.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Socket {
    pub stage: Stage,
    /// The port that the socket was last redirected to, or zero.
    pub service_port: u16,
    /// What the program asked for instead.
    pub redirected_from: Endpoint,
    pub hello: HelloReader,
    /// The sequence number of the server's first byte.
    pub server_start: u32,
    /// Working space for reading the name. The verifier does not follow values kept here, so it
    /// checks a loop once.
    pub cursor: u32,
    pub labels: u32,
    /// Non-zero while `event` waits for the first datagram, or for the name in a hello.
    pub unreported: u32,
    /// For UDP, non-zero once `@self` has let it send. For TCP under `@self`, non-zero if its
    /// last SYN reached a listener of the sandbox.
    pub sends_inside: u32,
    pub name_key_bits: u32,
    pub name_key: NameKey,
    /// The connection's decision. `name` follows it so that both go to the ring buffer in one copy.
    pub event: Event,
    pub name: NameBuffer,
}

/// Where a UDP socket is aimed when its `connect` is refused. Nothing is ever sent to this port,
/// which IANA reserves.
pub const REFUSED_PORT: u16 = 49151;

/// Tells a [`Service`] who is calling, and what they asked for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Caller {
    pub socket_cookie: u64,
    pub asked: Endpoint,
    pub interface: u32,
    pub process: Process,
}

/// A peer that a `listen` rule let send to a UDP socket, and that may therefore be answered.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct UdpPeer {
    pub socket_cookie: u64,
    pub generation: u32,
    pub peer: Endpoint,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Device {
    pub major: u32,
    pub minor: u32,
}

impl Device {
    /// Stands for all the devices of one driver.
    pub const fn every(major: u32) -> Self {
        Self { major, minor: u32::MAX }
    }
}

/// The sandbox's init, which connects its unix sockets where there are no security hooks.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Broker {
    pub pid: u32,
    /// Non-zero if Landlock judges the addresses that have one of the [`IP_ADDRESS_LENS`].
    pub has_landlock: u32,
}

/// The offsets in the kernel's `sk_buff` of the two members whose sum is its `skb_shared_info`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PacketLayout {
    pub head: u32,
    pub end: u32,
}

impl PacketLayout {
    pub const UNKNOWN: Self = Self { head: 0, end: 0 };
}

/// The sizes of an IPv4 and an IPv6 socket address. seccomp can see a size, but not a family.
pub const IP_ADDRESS_LENS: [u32; 2] = [16, 28];

/// The size of the ring buffer: about 2,000 events.
pub const EVENT_BYTES: usize = 256 * 1024;
/// The most entries in one trie.
pub const TRIE_ENTRIES: usize = 1 << 24;
