//! The order of decision, compared with a plain reading of it. There are few enough cases to try
//! every one.

use egress_common::{Access, Class, Decision, Facts, Ground, Port, Reason};

const CLASSES: [(Class, Reason); 7] = [
    (Class::Public, Reason::NotListed),
    (Class::Loopback, Reason::Loopback),
    (Class::Private, Reason::Private),
    (Class::LinkLocal, Reason::LinkLocal),
    (Class::Metadata, Reason::Metadata),
    (Class::Own, Reason::OwnAddress),
    (Class::Reserved, Reason::Reserved),
];

/// What a hello's name can bring: nothing, a deny rule, or the rules under which it resolved here.
const SHOWN: [Access; 6] = [
    Access::empty(),
    Access::DENIED,
    Access::LISTED,
    Access::NAME.union(Access::LISTED),
    Access::PRIVATE_NAME.union(Access::LISTED),
    Access::NAME.union(Access::DENIED),
];

fn every_case() -> impl Iterator<Item = Facts> {
    let rules = (0..=Access::all().bits()).filter_map(Access::from_bits);
    rules.flat_map(|access| {
        CLASSES.into_iter().flat_map(move |(class, _)| {
            [(false, false), (false, true), (true, false), (true, true)].map(
                |(translated, served_inside)| Facts { class, translated, access, served_inside },
            )
        })
    })
}

/// Deny rules; metadata addresses; address rules; `@self`; private names; internal ranges; name
/// rules; `@public`; otherwise denied.
fn reference(Facts { class, translated, access, served_inside }: Facts) -> Decision {
    let has = |rule| access.contains(rule);
    let internal = class != Class::Public;
    let shut = Decision::Deny(CLASSES.iter().find(|(each, _)| *each == class).unwrap().1);
    if has(Access::DENIED) {
        return Decision::Deny(Reason::DeniedByRule);
    }
    if translated && internal {
        return shut;
    }
    if class == Class::Metadata {
        return if has(Access::EXACT_ADDRESS) { Decision::Allow(Ground::Address) } else { shut };
    }
    if has(Access::EXACT_ADDRESS) || has(Access::INTERNAL_RANGE) || has(Access::RANGE) && !internal
    {
        return Decision::Allow(Ground::Address);
    }
    if has(Access::SELF) && served_inside && [Class::Loopback, Class::Own].contains(&class) {
        return Decision::Allow(Ground::Inside);
    }
    let suits_private_name = ![Class::LinkLocal, Class::Reserved].contains(&class);
    if (has(Access::PRIVATE_NAME) || has(Access::RAW_PRIVATE_NAME)) && suits_private_name {
        return Decision::Allow(Ground::PrivateName);
    }
    if internal {
        return shut;
    }
    if has(Access::NAME) || has(Access::RAW_NAME) {
        return Decision::Allow(Ground::Name);
    }
    if has(Access::PUBLIC) {
        return Decision::Allow(Ground::Public);
    }
    let reason = if has(Access::LISTED) { Reason::PortNotAllowed } else { Reason::NotListed };
    if has(Access::AUDIT) { Decision::WouldDeny(reason) } else { Decision::Deny(reason) }
}

/// The rules of the address's other names do not count for this one.
fn for_name(facts: Facts, shown: Access) -> Facts {
    Facts { access: (facts.access - Access::NAME - Access::PRIVATE_NAME) | shown, ..facts }
}

#[test]
fn a_connection_is_decided_in_the_documented_order() {
    for facts in every_case() {
        assert_eq!(facts.decide(), reference(facts), "{facts:?}");
    }
}

#[test]
fn a_name_gains_nothing_from_its_neighbours() {
    for facts in every_case().filter(|facts| facts.decide().passes()) {
        let has_names = facts.access.intersects(Access::NAME | Access::PRIVATE_NAME);
        for shown in SHOWN {
            let expected = match reference(for_name(facts, shown)) {
                denied @ Decision::Deny(Reason::DeniedByRule) => denied,
                Decision::Deny(_) if has_names => Decision::Deny(Reason::NameMismatch),
                Decision::WouldDeny(_) if has_names => Decision::WouldDeny(Reason::NameMismatch),
                decision => decision,
            };
            assert_eq!(facts.decide_with_name(shown), expected, "{facts:?} showing {shown:?}");
        }
    }
}

#[test]
fn the_name_is_asked_for_wherever_it_could_matter() {
    for facts in every_case().filter(|facts| facts.decide().passes()) {
        let expected = match reference(for_name(facts, Access::empty())) {
            // `/raw` and `@self` promise no name check.
            Decision::Allow(Ground::Name | Ground::PrivateName | Ground::Inside) => false,
            Decision::Allow(_) => facts.access.contains(Access::NAMES_DENIED),
            Decision::WouldDeny(_) | Decision::Deny(_) => true,
        };
        let ports = [Port::tcp(80), Port::tcp(443), Port::udp(443), Port::tcp(8443)];
        let needed = ports.map(|port| facts.needs_name(port));
        assert_eq!(needed, [expected, expected, false, false], "{facts:?}");
    }
}

#[test]
fn an_unreadable_name_passes_only_where_every_name_would() {
    for facts in every_case().filter(|facts| facts.decide_unreadable().passes()) {
        assert!(reference(for_name(facts, Access::empty())).passes(), "{facts:?}");
        assert!(!facts.access.contains(Access::NAMES_DENIED), "{facts:?}");
    }
}
