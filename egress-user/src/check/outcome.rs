//! The two answers that a check gives.

use super::Host;
use egress_common::Reason;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

/// The policy lets the target through.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Permit {
    pub host: Host,
    pub port: u16,
    /// [`Reason::Allowed`], or what would have stopped it were the policy not being audited.
    pub reason: Reason,
    pub rule: Option<String>,
    /// The addresses that passed. Connect to these and no others: a second lookup can give
    /// another answer. Empty for a name that was not looked up.
    pub addresses: Vec<IpAddr>,
}

impl Permit {
    pub fn socket_addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().map(|address| SocketAddr::new(*address, self.port))
    }
}

/// The policy stops the target. Its message is fit to show to a model or a customer: it holds
/// the host and port, but no other part of the URL and no address that a name resolved to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Violation {
    pub reason: Reason,
    pub host: Option<Host>,
    pub port: Option<u16>,
    /// The target was `host:port/udp`.
    pub udp: bool,
    /// The deny rule, if one applied.
    pub rule: Option<String>,
    /// The address that was refused.
    pub address: Option<IpAddr>,
}

impl From<Reason> for Violation {
    fn from(reason: Reason) -> Self {
        Self { reason, host: None, port: None, udp: false, rule: None, address: None }
    }
}

/// The reason in words, to follow a host.
fn explanation(reason: Reason) -> &'static str {
    match reason {
        Reason::Allowed => "is allowed",
        Reason::NotListed => "is not on the list of allowed hosts",
        Reason::DeniedByRule => "is denied by a rule",
        Reason::PortNotAllowed => "is not an allowed port of that host",
        Reason::Loopback => "is a loopback address",
        Reason::Private => "is a private address",
        Reason::LinkLocal => "is a link-local address",
        Reason::Metadata => "is a cloud metadata service",
        Reason::Reserved => "is a reserved address",
        Reason::OwnAddress => "is an address of this machine",
        Reason::Rebinding => "resolves to an internal address",
        Reason::Expired => "must be looked up again",
        Reason::NameMismatch => "is not the host that the request names",
        Reason::Protocol => "uses a protocol that cannot be allowed",
        Reason::UnixSocket => "is a socket served from outside",
        Reason::Inbound => "is a connection from outside",
        Reason::BadScheme => "has a scheme that is not allowed",
        Reason::BadUrl => "is neither a valid URL nor a host:port",
        Reason::Unresolved => "could not be resolved",
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.host, self.port) {
            (Some(Host::Name(name)), Some(port)) => write!(formatter, "{name}:{port}"),
            (Some(Host::Address(address)), Some(port)) => {
                SocketAddr::new(*address, port).fmt(formatter)
            }
            _ => formatter.write_str("the target"),
        }?;
        let protocol = if self.udp { "/udp" } else { "" };
        write!(formatter, "{protocol} {} ({})", explanation(self.reason), self.reason)
    }
}

impl std::error::Error for Violation {}
