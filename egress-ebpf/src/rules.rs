//! Looks up what the policy and the grants say about an address, a port or a name.

use crate::maps::{ADDRESSES, CLASSES, DENIED_NAMES, GRANTED_NAMES, PORTS};
use crate::sys::{forget, opaque};
use egress_common::event::Event;
use egress_common::maps::{AddressKey, Endpoint, PortKey, Scope, Socket, TableId};
use egress_common::{Access, Address, Class, Facts, Port};

/// One generation of the policy, read once so that a reload cannot split a decision.
#[derive(Clone, Copy)]
pub struct Rules {
    pub generation: u32,
}

#[inline(always)]
pub fn class_of(address: &Address) -> Class {
    Class::from_code(opaque(CLASSES.find(*address).map_or(0, |code| *code)))
}

#[inline(always)]
pub fn decide(facts: &Facts, event: &mut Event) {
    event.set_decision(facts.decide());
    forget(event);
}

impl Rules {
    #[inline(always)]
    pub fn facts(self, remote: &Endpoint) -> Facts {
        let address = opaque(remote.address.judged());
        let rules = self.access(Scope::RULES, &address, remote.port);
        let access = opaque(rules | self.access(Scope::ANY_NAME, &address, remote.port));
        let translated = opaque(u32::from(remote.address.translated().is_some())) != 0;
        Facts { class: class_of(&address), translated, access, served_inside: false }
    }

    #[inline(always)]
    pub fn admits(self, peer: &Address, local: Port) -> bool {
        self.access(Scope::LISTEN, peer, local).contains(Access::LISTEN)
    }

    /// The rules for the name in `socket.name_key`, which has this many labels, at the socket's
    /// destination.
    #[inline(always)]
    pub fn for_name(self, socket: &Socket, labels: u32) -> Access {
        let Endpoint { address, port } = socket.event.remote;
        let granted = opaque(match GRANTED_NAMES.find_name(socket) {
            Some(scope) => self.access(*scope, &opaque(address.judged()), port),
            None => Access::empty(),
        });
        let denied = DENIED_NAMES.find_name(socket).map_or(Access::empty(), |denied| {
            self.by_port(if labels > denied.labels { denied.deep } else { denied.shallow }, port)
        });
        opaque(granted | denied)
    }

    #[inline(never)]
    fn access(self, scope: Scope, address: &Address, port: Port) -> Access {
        let key = AddressKey { generation: self.generation, scope, address: *address };
        ADDRESSES.find(key).map_or(Access::empty(), |entry| {
            entry.used = 1;
            self.by_port(entry.table, port)
        })
    }

    #[inline(always)]
    fn by_port(self, table: TableId, port: Port) -> Access {
        let key = PortKey { generation: self.generation, table, port };
        PORTS.find(key).map_or(Access::empty(), |access| *access)
    }
}
