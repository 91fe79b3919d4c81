//! What one record shows that the command needs.

use crate::hint::flag_for;
use crate::policy::Name;
use crate::policy::document::Key;
use crate::policy::network::Network;
use crate::policy::ports::Suffix;
use crate::policy::rule::{Effect, Host, Reach, Rule};
use crate::record::{Record, Traffic, Verdict};
use egress_common::{Class, Reason};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Inside,
    Connection {
        effect: Effect,
        host: Host,
        port: u16,
        suffix: Option<Suffix>,
    },
    Lookup(Name),
    Socket(String),
    /// Something that was denied, with the rule that a person could choose to add.
    Suggestion {
        key: Key,
        value: String,
        reason: Reason,
    },
}

impl Need {
    /// `looked_up` says whether the command has resolved a name.
    pub fn of(record: &Record, looked_up: impl Fn(&Name) -> bool) -> Option<Self> {
        let suffix = match (record.verdict, record.protocol) {
            (Verdict::Deny, _) => return suggestion(record),
            // Only a `listen` rule that the policy already has lets anybody in.
            _ if record.inbound => return None,
            (_, Traffic::Dns) => return name(record).map(Self::Lookup),
            (_, Traffic::Unix) => {
                return record.rule.as_ref().and(record.name.clone()).map(Self::Socket);
            }
            (_, Traffic::Tcp) => None,
            (_, Traffic::Udp) => Some(Suffix::Udp),
            (_, Traffic::Icmp | Traffic::Sctp | Traffic::Other) => return None,
        };
        let (address, port) = (record.address?.into(), record.port.filter(|port| *port != 0)?);
        let rule = record.rule.as_ref().and_then(|rule| Rule::parse(Effect::Allow, rule).ok());
        let name = match rule.as_ref().map(|rule| &rule.host) {
            Some(Host::Inside) => return Some(Self::Inside),
            Some(Host::Network(_) | Host::Localhost) if Class::of(address) != Class::Public => None,
            // A name opens only the addresses that it resolved to.
            _ if record.reason == Reason::NameMismatch && !record.nameless => {
                name(record).filter(looked_up)
            }
            _ => name(record),
        };
        let (effect, host, suffix) = match (name, Class::of(address)) {
            (_, Class::Metadata) => return None,
            (None, _) => (Effect::Allow, Host::Network(Network::single(address)), suffix),
            (Some(name), class) => {
                let raw = record.nameless
                    || rule.and_then(|rule| rule.ports?.suffix) == Some(Suffix::Raw);
                let effect =
                    if class == Class::Public { Effect::Allow } else { Effect::AllowPrivate };
                (effect, Host::Names(Reach::Exact, name), suffix.or(raw.then_some(Suffix::Raw)))
            }
        };
        Some(Self::Connection { effect, host, port, suffix })
    }
}

pub fn name(record: &Record) -> Option<Name> {
    Name::fit_for_a_rule(record.name.as_deref()?)
}

fn suggestion(record: &Record) -> Option<Need> {
    let [flag, value] = shlex::split(&flag_for(record)?)?.try_into().ok()?;
    let key = match flag.as_str() {
        "--allow" => Key::Allow,
        "--allow-private" => Key::AllowPrivate,
        "--listen" => Key::Listen,
        "--allow-unix" => Key::AllowUnix,
        _ => return None,
    };
    Some(Need::Suggestion { key, value, reason: record.reason })
}
