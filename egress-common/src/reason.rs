//! The reason codes that the log, `egress check` and the library share.

macro_rules! reasons {
    ($($(#[$doc:meta])* $variant:ident = $code:literal,)*) => {
        /// Why something was allowed or refused.
        #[repr(u8)]
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        pub enum Reason {
            $($(#[$doc])* #[cfg_attr(feature = "serde", serde(rename = $code))] $variant,)*
        }

        impl Reason {
            /// Every reason, each at the index of its number.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// The stable text form, such as `not-listed`.
            pub const fn code(self) -> &'static str {
                match self {
                    $(Self::$variant => $code,)*
                }
            }
        }
    };
}

reasons! {
    /// A rule lets it through.
    Allowed = "allowed",
    /// No rule covers the name or address.
    NotListed = "not-listed",
    /// A deny rule covers it.
    DeniedByRule = "denied-by-rule",
    /// The host is listed, but not for this port or protocol.
    PortNotAllowed = "port-not-allowed",
    /// A loopback address.
    Loopback = "loopback",
    /// An address of a private network.
    Private = "private",
    /// A link-local address.
    LinkLocal = "link-local",
    /// A cloud's metadata service.
    Metadata = "metadata",
    /// Any other address that is not globally reachable.
    Reserved = "reserved",
    /// One of this machine's own addresses.
    OwnAddress = "own-address",
    /// A listed name resolved to an internal address.
    Rebinding = "rebinding",
    /// The address was granted for a name, and the grant has run out.
    Expired = "expired",
    /// The TLS hello or HTTP request does not carry a name that was granted this address.
    NameMismatch = "name-mismatch",
    /// A kind of socket or packet that no rule can open.
    Protocol = "protocol",
    /// A unix socket served from outside.
    UnixSocket = "unix-socket",
    /// A connection from outside.
    Inbound = "inbound",
    /// A URL that is neither http nor https.
    BadScheme = "bad-scheme",
    /// Text that is not a URL.
    BadUrl = "bad-url",
    /// The name has no address.
    Unresolved = "unresolved",
}

impl core::fmt::Display for Reason {
    fn fmt(&self, formatter: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        formatter.pad(self.code())
    }
}
