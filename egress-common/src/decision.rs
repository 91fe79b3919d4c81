//! The order of decision, written once for the kernel, the supervisor and `egress check`.

use crate::{Access, Class, Port, Reason};

/// All that bears on one connection.
#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub class: Class,
    /// The address is NAT64 or 6to4, and `class` is that of the IPv4 address inside it.
    pub translated: bool,
    /// The rules for the address, joined with those for the names that resolved to it.
    pub access: Access,
    /// A socket of the same sandbox listens there.
    pub served_inside: bool,
}

/// The kind of rule that let a connection through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Address,
    Inside,
    PrivateName,
    Name,
    Public,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decision {
    Allow(Ground),
    /// Let through only because the policy is being audited.
    WouldDeny(Reason),
    Deny(Reason),
}

impl Decision {
    #[inline(always)]
    pub const fn passes(self) -> bool {
        !matches!(self, Self::Deny(_))
    }

    #[inline(always)]
    pub const fn reason(self) -> Reason {
        match self {
            Self::Allow(_) => Reason::Allowed,
            Self::WouldDeny(reason) | Self::Deny(reason) => reason,
        }
    }
}

impl Ground {
    /// The rules that give this ground to an address of `class`.
    #[inline(always)]
    pub const fn rules(self, class: Class) -> Access {
        let internal = Access::EXACT_ADDRESS.union(Access::INTERNAL_RANGE);
        match (self, class) {
            (Self::Address, Class::Metadata) => Access::EXACT_ADDRESS,
            (Self::Address, Class::Public) => internal.union(Access::RANGE),
            (Self::Address, _) => internal,
            (Self::Inside, Class::Loopback | Class::Own) => Access::SELF,
            (Self::PrivateName, Class::Public | Class::Private | Class::Loopback | Class::Own) => {
                Access::PRIVATE_NAME.union(Access::RAW_PRIVATE_NAME)
            }
            (Self::Name, Class::Public) => Access::NAME.union(Access::RAW_NAME),
            (Self::Public, Class::Public) => Access::PUBLIC,
            _ => Access::empty(),
        }
    }
}

impl Facts {
    #[inline(always)]
    pub const fn decide(self) -> Decision {
        let public = matches!(self.class, Class::Public);
        if self.access.contains(Access::DENIED) {
            Decision::Deny(Reason::DeniedByRule)
        } else if self.translated && !public {
            // Such a packet would leave for a gateway, not reach the address that a rule names.
            Decision::Deny(self.class.reason())
        } else if self.has(Ground::Address) {
            Decision::Allow(Ground::Address)
        } else if self.served_inside && self.has(Ground::Inside) {
            Decision::Allow(Ground::Inside)
        } else if self.has(Ground::PrivateName) {
            Decision::Allow(Ground::PrivateName)
        } else if self.has(Ground::Name) {
            Decision::Allow(Ground::Name)
        } else if self.has(Ground::Public) {
            Decision::Allow(Ground::Public)
        } else if !public {
            Decision::Deny(self.class.reason())
        } else if self.access.contains(Access::LISTED) {
            self.unlisted(Reason::PortNotAllowed)
        } else {
            self.unlisted(Reason::NotListed)
        }
    }

    /// Whether a connection that [`Self::decide`] lets through must still show its name.
    #[inline(always)]
    pub const fn needs_name(self, port: Port) -> bool {
        if !port.carries_name() {
            return false;
        }
        match self.without(Access::NEEDS_NAME).decide() {
            Decision::Allow(Ground::Inside | Ground::Name | Ground::PrivateName) => false,
            Decision::Allow(_) => self.access.contains(Access::NAMES_DENIED),
            Decision::WouldDeny(_) | Decision::Deny(_) => true,
        }
    }

    /// Decides a connection by the name that it showed. `name` holds the deny rules for that name
    /// and, if it resolved to this address, its allow rules.
    #[inline(always)]
    pub const fn decide_with_name(self, name: Access) -> Decision {
        let granted_to_a_name = self.access.intersects(Access::NEEDS_NAME);
        let others = self.without(Access::NEEDS_NAME);
        match (Self { access: others.access.union(name), ..others }).decide() {
            Decision::Deny(Reason::DeniedByRule) => Decision::Deny(Reason::DeniedByRule),
            Decision::Deny(_) if granted_to_a_name => Decision::Deny(Reason::NameMismatch),
            Decision::WouldDeny(_) if granted_to_a_name => {
                Decision::WouldDeny(Reason::NameMismatch)
            }
            decision => decision,
        }
    }

    /// Decides a connection that speaks TLS or HTTP but whose name cannot be read. A server might
    /// still read a denied name in it.
    #[inline(always)]
    pub const fn decide_unreadable(self) -> Decision {
        if self.access.contains(Access::NAMES_DENIED) {
            Decision::Deny(Reason::NameMismatch)
        } else {
            self.decide_with_name(Access::empty())
        }
    }

    #[inline(always)]
    const fn has(self, ground: Ground) -> bool {
        self.access.intersects(ground.rules(self.class))
    }

    #[inline(always)]
    const fn without(self, rules: Access) -> Self {
        Self { access: self.access.difference(rules), ..self }
    }

    #[inline(always)]
    const fn unlisted(self, reason: Reason) -> Decision {
        if self.access.contains(Access::AUDIT) {
            Decision::WouldDeny(reason)
        } else {
            Decision::Deny(reason)
        }
    }
}
