//! Addresses and their classes, compared with the standard library's.

use egress_common::{Address, Class, RANGES};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const NAT64: u128 = 0x64_ff9b << 96;
const SIX_TO_FOUR: u128 = 0x2002 << 112;

/// Most lie in or beside a listed range, where a mistake would be.
fn addresses() -> impl Strategy<Value = IpAddr> {
    let near = (select(RANGES), any::<u128>(), 0..3_u8).prop_map(|(range, noise, wider)| {
        range.first ^ noise.checked_shr(range.prefix_len.saturating_sub(wider).into()).unwrap_or(0)
    });
    let bits = prop_oneof![8 => near, 1 => any::<u128>(), 1 => 0..3_u128];
    bits.prop_map(|bits| Ipv6Addr::from_bits(bits).to_canonical())
}

fn v4_addresses() -> impl Strategy<Value = Ipv4Addr> {
    addresses().prop_map(|address| Ipv4Addr::from_bits(Address::from(address).to_bits() as u32))
}

fn v6(bits: u128) -> Address {
    IpAddr::V6(Ipv6Addr::from_bits(bits)).into()
}

/// The class, where the standard library knows the address for an internal one.
fn standard_class(address: IpAddr) -> Option<Class> {
    match address {
        _ if address.is_loopback() || address.is_unspecified() => Some(Class::Loopback),
        _ if address.is_multicast() => Some(Class::Reserved),
        IpAddr::V4(v4) if v4.is_private() => Some(Class::Private),
        IpAddr::V4(v4) if v4.is_link_local() => Some(Class::LinkLocal),
        IpAddr::V4(v4) if v4.is_broadcast() || v4.is_documentation() => Some(Class::Reserved),
        IpAddr::V6(v6) if v6.is_unique_local() => Some(Class::Private),
        IpAddr::V6(v6) if v6.is_unicast_link_local() => Some(Class::LinkLocal),
        IpAddr::V6(v6) if v6.octets()[0] >> 5 != 1 && v6.to_bits() >> 32 != NAT64 >> 32 => {
            Some(Class::Reserved)
        }
        _ => None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(10_000)
    })]

    #[test]
    fn an_address_keeps_its_meaning(ip in addresses(), other in addresses()) {
        let address = Address::from(ip);
        prop_assert_eq!(IpAddr::from(address), ip);
        prop_assert_eq!(Address::from_bits(address.to_bits()), address);
        prop_assert_eq!((address.is_v4(), address.is_loopback()), (ip.is_ipv4(), ip.is_loopback()));
        prop_assert_eq!(address == Address::from(other), ip == other);
        let dialled = if ip.is_unspecified() { address.loopback() } else { address };
        prop_assert_eq!(address.dialled(), dialled);
    }

    #[test]
    fn what_the_standard_library_calls_internal_is(ip in addresses()) {
        let class = Class::of(ip.into());
        if let Some(expected) = standard_class(ip) {
            prop_assert!(class == expected || class == Class::Metadata, "{:?}", class);
        }
        prop_assert_eq!(class == Class::Loopback, standard_class(ip) == Some(Class::Loopback));
        prop_assert_eq!(Class::from_code(class as u32), class);
    }

    #[test]
    fn ipv4_inside_ipv6_is_judged_as_itself(v4 in v4_addresses(), subnet in 0..1_u128 << 80) {
        let (plain, bits) = (Address::from(IpAddr::V4(v4)), u128::from(v4.to_bits()));
        prop_assert_eq!(v6(v4.to_ipv6_mapped().to_bits()), plain);
        prop_assert_eq!(plain.translated(), None);
        for carrier in [NAT64 | bits, SIX_TO_FOUR | bits << 80 | subnet].map(v6) {
            prop_assert_eq!((carrier.translated(), carrier.judged()), (Some(plain), plain));
            // A gateway does not read 0.0.0.0 as this machine.
            let class = if v4.is_unspecified() { Class::Reserved } else { Class::of(plain) };
            prop_assert_eq!(Class::of(carrier), class);
        }
    }
}
