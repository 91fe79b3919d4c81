//! Which addresses are internal.

use crate::{Address, Reason};
use core::net::Ipv4Addr;

/// What kind of place an address is.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Reserved,
    Public,
    Loopback,
    Private,
    LinkLocal,
    Metadata,
    /// An address of this machine. Only the running system knows these, so [`RANGES`] has none.
    Own,
}

impl Class {
    /// The class of the narrowest range that holds `address`.
    pub fn of(address: Address) -> Self {
        let bits = address.judged().to_bits();
        let holding = RANGES.iter().filter(|range| range.holds(bits));
        holding.max_by_key(|range| range.prefix_len).map_or(Self::Reserved, |range| range.class)
    }

    /// The class of an address of this class once it is found on one of the machine's interfaces.
    pub fn when_own(self) -> Self {
        match self {
            Self::Loopback | Self::Metadata => self,
            _ => Self::Own,
        }
    }

    /// Reads a map value. An unknown one is `Reserved`, which is shut.
    #[inline(always)]
    pub const fn from_code(code: u32) -> Self {
        match code {
            1 => Self::Public,
            2 => Self::Loopback,
            3 => Self::Private,
            4 => Self::LinkLocal,
            5 => Self::Metadata,
            6 => Self::Own,
            _ => Self::Reserved,
        }
    }

    /// Why an address of this class is refused when no rule opens it.
    #[inline(always)]
    pub const fn reason(self) -> Reason {
        match self {
            Self::Public => Reason::NotListed,
            Self::Loopback => Reason::Loopback,
            Self::Private => Reason::Private,
            Self::LinkLocal => Reason::LinkLocal,
            Self::Metadata => Reason::Metadata,
            Self::Own => Reason::OwnAddress,
            Self::Reserved => Reason::Reserved,
        }
    }

    /// Whether a packet to this class stays on the machine.
    #[inline(always)]
    pub const fn is_local(self) -> bool {
        matches!(self, Self::Loopback | Self::Own)
    }
}

/// A block of addresses, with IPv4 in its mapped form.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub first: u128,
    pub prefix_len: u8,
    pub class: Class,
}

impl Range {
    pub fn holds(&self, address: u128) -> bool {
        (self.first ^ address).leading_zeros() >= u32::from(self.prefix_len)
    }
}

const fn v4([a, b, c, d]: [u8; 4], prefix_len: u8, class: Class) -> Range {
    let first = Ipv4Addr::new(a, b, c, d).to_ipv6_mapped().to_bits();
    Range { first, prefix_len: Address::V4_PREFIX_LEN + prefix_len, class }
}

const fn v6(high: u64, low: u64, prefix_len: u8, class: Class) -> Range {
    Range { first: (high as u128) << 64 | low as u128, prefix_len, class }
}

/// IANA's special-purpose registries, multicast and the clouds' metadata services. The narrowest
/// match decides, and an address with no match is `Reserved`.
pub const RANGES: &[Range] = {
    use Class::{LinkLocal, Loopback, Metadata, Private, Public, Reserved};
    &[
        v4([0, 0, 0, 0], 0, Public),
        v4([0, 0, 0, 0], 8, Reserved),
        v4([10, 0, 0, 0], 8, Private),
        v4([100, 64, 0, 0], 10, Private),
        v4([127, 0, 0, 0], 8, Loopback),
        v4([169, 254, 0, 0], 16, LinkLocal),
        v4([172, 16, 0, 0], 12, Private),
        v4([192, 0, 0, 0], 24, Reserved),
        v4([192, 0, 0, 9], 32, Public),
        v4([192, 0, 0, 10], 32, Public),
        v4([192, 0, 2, 0], 24, Reserved),
        v4([192, 88, 99, 0], 24, Reserved),
        v4([192, 168, 0, 0], 16, Private),
        v4([198, 18, 0, 0], 15, Reserved),
        v4([198, 51, 100, 0], 24, Reserved),
        v4([203, 0, 113, 0], 24, Reserved),
        v4([224, 0, 0, 0], 3, Reserved), // multicast, and all above it
        v6(0, 1, 128, Loopback),
        v6(0x2000 << 48, 0, 3, Public),
        v6(0x2001 << 48, 0, 23, Reserved),
        v6(0x2001_0001 << 32, 1, 128, Public),
        v6(0x2001_0001 << 32, 2, 128, Public),
        v6(0x2001_0001 << 32, 3, 128, Public),
        v6(0x2001_0003 << 32, 0, 32, Public),
        v6(0x2001_0004_0112 << 16, 0, 48, Public),
        v6(0x2001_0020 << 32, 0, 28, Public),
        v6(0x2001_0030 << 32, 0, 28, Public),
        v6(0x2001_0db8 << 32, 0, 32, Reserved),
        v6(0x3fff << 48, 0, 20, Reserved),
        v6(0xfc00 << 48, 0, 7, Private),
        v6(0xfe80 << 48, 0, 10, LinkLocal),
        v4([169, 254, 169, 254], 32, Metadata), // most clouds
        v4([169, 254, 170, 2], 32, Metadata),   // Amazon ECS task credentials
        v4([169, 254, 170, 23], 32, Metadata),  // Amazon EKS pod identity
        v4([169, 254, 0, 23], 32, Metadata),    // Tencent
        v4([169, 254, 42, 42], 32, Metadata),   // Scaleway
        v4([168, 63, 129, 16], 32, Metadata),   // Azure
        v4([100, 100, 100, 200], 32, Metadata), // Alibaba
        v4([192, 0, 0, 192], 32, Metadata),     // Oracle
        v6(0xfd00_0ec2 << 32, 0x254, 128, Metadata), // Amazon
        v6(0xfd00_0ec2 << 32, 0x23, 128, Metadata), // Amazon EKS pod identity
        v6(0xfd20_00ce << 32, 0x254, 128, Metadata), // Google
        v6(0xfd00_00c1 << 32, 0xa9fe_a9fe, 128, Metadata), // Oracle
        v6(0xfe80 << 48, 0xa9fe_a9fe, 128, Metadata), // OpenStack
    ]
};
