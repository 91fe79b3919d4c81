//! One rule: what it covers, and its canonical spelling.

use super::Name;
use super::network::Network;
use super::ports::{EVERY_NUMBER, Ports, Suffix};
use super::table::Run;
use egress_common::{Access, Address, Port, Protocol};
use std::fmt;
use std::ops::RangeInclusive;

const BOTH_PROTOCOLS: [Protocol; 2] = [Protocol::Tcp, Protocol::Udp];

/// The list that a rule stands in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Effect {
    Allow,
    Deny,
    AllowPrivate,
    Listen,
}

/// Which names a pattern covers, the narrowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Reach {
    Exact,
    OneLabel,
    Below,
    AndBelow,
}

/// How far below the name in a pattern another name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Depth {
    Same,
    OneLabel,
    Deeper,
}

impl Reach {
    pub fn prefix(self) -> &'static str {
        match self {
            Self::Exact => "",
            Self::OneLabel => "*.",
            Self::Below => "**.",
            Self::AndBelow => ".",
        }
    }

    pub(super) fn covers(self, depth: Depth) -> bool {
        match self {
            Self::Exact => depth == Depth::Same,
            Self::OneLabel => depth == Depth::OneLabel,
            Self::Below => depth != Depth::Same,
            Self::AndBelow => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Host {
    Names(Reach, Name),
    Network(Network),
    Localhost,
    /// `@public`.
    Public,
    /// `@self`.
    Inside,
    /// A `listen` rule with no `FROM`.
    AnyPeer,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rule {
    pub effect: Effect,
    pub host: Host,
    pub ports: Option<Ports>,
}

/// `access` on every port of both protocols.
pub(super) fn everywhere(access: Access) -> [Run; 2] {
    BOTH_PROTOCOLS.map(|protocol| (span(protocol, &EVERY_NUMBER), access))
}

fn span(protocol: Protocol, numbers: &RangeInclusive<u16>) -> RangeInclusive<Port> {
    Port::new(protocol, *numbers.start())..=Port::new(protocol, *numbers.end())
}

impl Rule {
    /// The one bit that says what kind of rule this is.
    pub fn kind(&self) -> Access {
        let raw = self.ports.as_ref().is_some_and(|ports| ports.suffix == Some(Suffix::Raw));
        match (self.effect, &self.host) {
            (Effect::Deny, _) => Access::DENIED,
            (Effect::Listen, _) | (_, Host::AnyPeer) => Access::LISTEN,
            (Effect::AllowPrivate, _) if raw => Access::RAW_PRIVATE_NAME,
            (Effect::AllowPrivate, _) => Access::PRIVATE_NAME,
            (Effect::Allow, Host::Names(..)) if raw => Access::RAW_NAME,
            (Effect::Allow, Host::Names(..)) => Access::NAME,
            (Effect::Allow, Host::Network(network)) => network.kind(),
            (Effect::Allow, Host::Localhost) => Access::EXACT_ADDRESS,
            (Effect::Allow, Host::Public) => Access::PUBLIC,
            (Effect::Allow, Host::Inside) => Access::SELF,
        }
    }

    /// Whether a port with no protocol, or no port at all, means TCP and UDP alike.
    pub(super) fn defaults_to_everything(&self) -> bool {
        self.effect == Effect::Deny || self.host == Host::Inside
    }

    pub fn port_spans(&self) -> impl Iterator<Item = RangeInclusive<Port>> + use<> {
        let both = |numbers| BOTH_PROTOCOLS.map(|protocol| Some(span(protocol, numbers)));
        let spans = match (&self.ports, self.defaults_to_everything()) {
            (None, true) => both(&EVERY_NUMBER),
            (None, false) => [Port::HTTP, Port::HTTPS].map(|port| Some(port..=port)),
            (Some(Ports { numbers, suffix: None }), true) => both(numbers),
            (Some(ports), _) => {
                [Some(span(ports.protocol().unwrap_or(Protocol::Tcp), &ports.numbers)), None]
            }
        };
        spans.into_iter().flatten()
    }

    /// What this rule adds to the table of each host that it covers.
    pub(super) fn runs(&self) -> impl Iterator<Item = Run> + use<> {
        let kind = self.kind();
        let lists_host = match (self.effect, &self.host) {
            (Effect::Allow | Effect::AllowPrivate, Host::Names(..)) => true,
            (Effect::Allow, Host::Network(network)) => !network.is_internal(),
            _ => false,
        };
        let listed = lists_host.then(|| everywhere(Access::LISTED)).into_iter().flatten();
        self.port_spans().map(move |ports| (ports, kind)).chain(listed)
    }

    /// The addresses that this rule names.
    pub(super) fn networks(&self) -> Vec<Network> {
        let loopback_v6 = Network::single(Address::LOOPBACK_V6);
        match (&self.host, self.effect) {
            (Host::Names(..), _) => Vec::new(),
            (Host::Network(network), _) => vec![*network],
            (Host::Localhost, Effect::Listen) => vec![Network::LOOPBACK_V4, loopback_v6],
            (Host::Localhost, _) => vec![Network::single(Address::LOOPBACK_V4), loopback_v6],
            (Host::Public | Host::Inside | Host::AnyPeer, _) => Vec::new(),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Names(reach, name) => write!(formatter, "{}{name}", reach.prefix()),
            Self::Network(network) => network.fmt(formatter),
            Self::Localhost => formatter.write_str("localhost"),
            Self::Public => formatter.write_str("@public"),
            Self::Inside => formatter.write_str("@self"),
            Self::AnyPeer => Ok(()),
        }
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, &self.ports) {
            (Host::AnyPeer, Some(ports)) => ports.fmt(formatter),
            (host, Some(ports)) => write!(formatter, "{host}:{ports}"),
            (host, None) => host.fmt(formatter),
        }
    }
}
