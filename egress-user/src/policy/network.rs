//! An address or a range of addresses in a rule.

use super::Problem;
use egress_common::{Access, Address, Class, RANGES};
use ipnet::IpNet;
use std::fmt;
use std::net::IpAddr;

const SINGLE: u8 = 128;

/// A prefix of the 128-bit space, with IPv4 in its mapped form.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Network {
    first: u128,
    prefix_len: u8,
}

impl Network {
    pub const ALL_V6: Self = Self { first: 0, prefix_len: 0 };
    pub const ALL_V4: Self = Self { first: 0xffff << 32, prefix_len: Address::V4_PREFIX_LEN };
    pub const LOOPBACK_V4: Self = Self { first: 0xffff_7f00_0000, prefix_len: 104 };

    pub fn single(address: Address) -> Self {
        Self::around(address.judged(), SINGLE)
    }

    /// The prefix of this length that holds `address`.
    pub fn around(address: Address, prefix_len: u8) -> Self {
        let host_bits = u128::MAX.checked_shr(prefix_len.into()).unwrap_or(0);
        Self { first: address.to_bits() & !host_bits, prefix_len }
    }

    /// Reads `address` and, for a range, the digits after its slash.
    pub fn parse(address: &str, prefix_len: Option<&str>) -> Result<Self, Problem> {
        let address: IpAddr = address.parse().map_err(|_| Problem::BadAddress)?;
        let prefix_len = match prefix_len {
            None => SINGLE,
            Some(digits) => {
                let net = digits.parse().ok().and_then(|len| IpNet::new(address, len).ok());
                let net = net.ok_or(Problem::BadAddress)?;
                SINGLE - (net.max_prefix_len() - net.prefix_len())
            }
        };
        let address = Address::from(address);
        let network = Self::around(address, prefix_len);
        if prefix_len == SINGLE {
            // Its spelling would be `0.0.0.0`, which as a rule means loopback.
            if address.translated().is_some_and(|inner| inner.dialled() != inner) {
                return Err(Problem::BadAddress);
            }
            Ok(Self::single(address))
        } else if network.first() != address {
            Err(Problem::HostBits(network.to_string()))
        } else if address.translated().is_some() && network.last().translated().is_some() {
            Err(Problem::TranslatedRange)
        } else {
            Ok(network)
        }
    }

    pub fn first(self) -> Address {
        Address::from_bits(self.first)
    }

    pub fn prefix_len(self) -> u8 {
        self.prefix_len
    }

    fn last(self) -> Address {
        Address::from_bits(self.first | u128::MAX.checked_shr(self.prefix_len.into()).unwrap_or(0))
    }

    /// The kind of rule that allowing this network is.
    pub fn kind(self) -> Access {
        if self.prefix_len == SINGLE {
            Access::EXACT_ADDRESS
        } else if self.is_internal() {
            Access::INTERNAL_RANGE
        } else {
            Access::RANGE
        }
    }

    /// Whether it lies wholly inside an internal range.
    pub fn is_internal(self) -> bool {
        let covering = RANGES
            .iter()
            .filter(|range| range.prefix_len <= self.prefix_len && range.holds(self.first));
        match covering.max_by_key(|range| range.prefix_len) {
            Some(narrowest) => narrowest.class != Class::Public,
            // What no range covers is reserved, unless it is so wide that it holds a public one.
            None => !RANGES.iter().any(|range| {
                range.class == Class::Public
                    && Self::around(Address::from_bits(range.first), self.prefix_len) == self
            }),
        }
    }
}

impl fmt::Display for Network {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let skipped = match IpAddr::from(self.first()) {
            IpAddr::V4(v4) => write!(formatter, "{v4}").map(|()| Address::V4_PREFIX_LEN),
            IpAddr::V6(v6) => write!(formatter, "[{v6}]").map(|()| 0),
        }?;
        match self.prefix_len {
            SINGLE => Ok(()),
            prefix_len => write!(formatter, "/{}", prefix_len - skipped),
        }
    }
}
