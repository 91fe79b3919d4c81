//! What the rules say about one host and port.

use bytemuck::{Pod, Zeroable};

bitflags::bitflags! {
    /// The kinds of rule that cover a host and port. Rules combine by union, so their order in a
    /// policy never matters; [`crate::Facts::decide`] holds the order of decision.
    #[repr(transparent)]
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
    pub struct Access: u32 {
        /// A deny rule.
        const DENIED = 1;
        /// A rule for this one address.
        const EXACT_ADDRESS = 1 << 1;
        /// A range that lies wholly inside an internal range.
        const INTERNAL_RANGE = 1 << 2;
        /// Any other range. It opens public addresses only.
        const RANGE = 1 << 3;
        /// `@self`.
        const SELF = 1 << 4;
        /// A name rule whose name the connection must carry.
        const NAME = 1 << 5;
        /// A name rule with `/raw`.
        const RAW_NAME = 1 << 6;
        /// An `allow_private` rule whose name the connection must carry.
        const PRIVATE_NAME = 1 << 7;
        /// An `allow_private` rule with `/raw`.
        const RAW_PRIVATE_NAME = 1 << 8;
        /// `@public`.
        const PUBLIC = 1 << 9;
        /// A `listen` rule.
        const LISTEN = 1 << 10;
        /// An allow rule covers this host, on whatever port. Set for every port.
        const LISTED = 1 << 11;
        /// The policy is being audited. Set for every host and port.
        const AUDIT = 1 << 12;
        /// A deny rule for some name covers this port. Set for every host.
        const NAMES_DENIED = 1 << 13;
    }
}

impl Access {
    /// The rules that hold only for a connection that shows the right name.
    pub const NEEDS_NAME: Self = Self::NAME.union(Self::PRIVATE_NAME);
    pub const RAW: Self = Self::RAW_NAME.union(Self::RAW_PRIVATE_NAME);
}
