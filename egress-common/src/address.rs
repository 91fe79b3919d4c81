//! One address type for both families.

use bytemuck::{Pod, Zeroable};
use core::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An IP address as four words in network order. IPv4 is held in its mapped form, so a mapped
/// address and the plain one are the same value.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Eq, Pod, Zeroable)]
pub struct Address([u32; 4]);

const MAPPED: u32 = 0xffff_u32.to_be();
const NAT64: u32 = 0x0064_ff9b_u32.to_be();
const SIX_TO_FOUR: u32 = 0x2002;

impl Address {
    pub const LOOPBACK_V4: Self = Self::v4(0x7f00_0001_u32.to_be());
    pub const LOOPBACK_V6: Self = Self([0, 0, 0, 1_u32.to_be()]);

    /// The bits that the mapped form puts before an IPv4 address.
    pub const V4_PREFIX_LEN: u8 = 96;

    pub const fn v4(network_order: u32) -> Self {
        Self([0, 0, MAPPED, network_order])
    }

    pub const fn v6(network_order: [u32; 4]) -> Self {
        Self(network_order)
    }

    pub const fn from_bits(bits: u128) -> Self {
        Self([
            ((bits >> 96) as u32).to_be(),
            ((bits >> 64) as u32).to_be(),
            ((bits >> 32) as u32).to_be(),
            (bits as u32).to_be(),
        ])
    }

    pub fn to_bits(self) -> u128 {
        u128::from_be_bytes(bytemuck::cast(self))
    }

    pub const fn words(self) -> [u32; 4] {
        self.0
    }

    #[inline(always)]
    pub const fn is_v4(self) -> bool {
        self.0[0] | self.0[1] | (self.0[2] ^ MAPPED) == 0
    }

    #[inline(always)]
    pub fn is_loopback(self) -> bool {
        if self.is_v4() { u32::from_be(self.0[3]) >> 24 == 127 } else { self == Self::LOOPBACK_V6 }
    }

    /// The loopback address of this address's family.
    #[inline(always)]
    pub const fn loopback(self) -> Self {
        if self.is_v4() { Self::LOOPBACK_V4 } else { Self::LOOPBACK_V6 }
    }

    /// Where a connection to this address goes: Linux reads `0.0.0.0` and `::` as this machine.
    #[inline(always)]
    pub const fn dialled(self) -> Self {
        let [a, b, c, d] = self.0;
        if a | b | d == 0 && (c == 0 || c == MAPPED) { self.loopback() } else { self }
    }

    /// The IPv4 address that a NAT64 or 6to4 gateway would deliver this address to.
    #[inline(always)]
    pub const fn translated(self) -> Option<Self> {
        let [a, b, c, d] = self.0;
        if (a ^ NAT64) | b | c == 0 {
            Some(Self::v4(d))
        } else if u32::from_be(a) >> 16 == SIX_TO_FOUR {
            Some(Self::v4((u32::from_be(a) << 16 | u32::from_be(b) >> 16).to_be()))
        } else {
            None
        }
    }

    /// The address that rules and grants are matched against.
    #[inline(always)]
    pub const fn judged(self) -> Self {
        match self.translated() {
            Some(inner) => inner,
            None => self.dialled(),
        }
    }
}

// The derived comparison calls `memcmp`, which eBPF runs as a loop over bytes.
impl PartialEq for Address {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (self.0, other.0);
        (a[0] ^ b[0]) | (a[1] ^ b[1]) | (a[2] ^ b[2]) | (a[3] ^ b[3]) == 0
    }
}

impl core::hash::Hash for Address {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        state.write_u128(self.to_bits());
    }
}

impl From<IpAddr> for Address {
    fn from(address: IpAddr) -> Self {
        Self::from_bits(match address {
            IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
            IpAddr::V6(v6) => v6.to_bits(),
        })
    }
}

impl From<Address> for IpAddr {
    fn from(address: Address) -> Self {
        if address.is_v4() {
            Ipv4Addr::from_bits(u32::from_be(address.0[3])).into()
        } else {
            Ipv6Addr::from_bits(address.to_bits()).into()
        }
    }
}
