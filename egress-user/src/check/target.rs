//! Reads where a URL or a `host:port` leads, as the WHATWG URL standard does.

use crate::policy::Name;
use egress_common::{Port, Protocol, Reason};
use std::fmt;
use std::net::IpAddr;
use url::Url;

/// The host of a URL, with every disguise of an address undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Host {
    Name(Name),
    Address(IpAddr),
}

#[derive(Clone, Debug)]
pub(crate) struct Target {
    pub host: Host,
    pub port: Port,
}

impl Host {
    pub(crate) fn new(host: url::Host<impl AsRef<str>>) -> Result<Self, Reason> {
        match host {
            url::Host::Domain(name) => {
                name.as_ref().parse().map(Self::Name).or(Err(Reason::BadUrl))
            }
            url::Host::Ipv4(address) => Ok(Self::Address(address.into())),
            url::Host::Ipv6(address) => Ok(Self::Address(address.into())),
        }
    }
}

impl Target {
    pub fn parse_url(text: &str) -> Result<Self, Reason> {
        Self::of_url(&Url::parse(without_path(text)).or(Err(Reason::BadUrl))?)
    }

    pub fn of_url(url: &Url) -> Result<Self, Reason> {
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Reason::BadScheme);
        }
        let (host, port) = url.host().zip(url.port_or_known_default()).ok_or(Reason::BadUrl)?;
        Ok(Self { host: Host::new(host)?, port: Port::tcp(port) })
    }

    /// Reads a URL, `host:port` or `host:port/udp`.
    pub fn parse(text: &str) -> Result<Self, Reason> {
        let Some((host, digits, protocol)) = split_endpoint(text.trim()) else {
            return Self::parse_url(text);
        };
        let host = Host::new(url::Host::parse(host).or(Err(Reason::BadUrl))?)?;
        Ok(Self { host, port: Port::new(protocol, digits.parse().or(Err(Reason::BadUrl))?) })
    }
}

/// Parsing what follows the authority is most of the work, and can neither fail nor change the
/// host. Only the plainest URLs are cut; the others go to the parser whole.
fn without_path(url: &str) -> &str {
    let rest = url.strip_prefix("https://").or_else(|| url.strip_prefix("http://"));
    let rest = rest.filter(|rest| rest.starts_with(|first: char| first.is_ascii_alphanumeric()));
    match rest.and_then(|rest| rest.split_once('/')) {
        Some((_, path)) => &url[..url.len() - path.len()],
        None => url,
    }
}

/// `example.com:22` is also a URL with the scheme `example.com`, so this reading comes first.
fn split_endpoint(text: &str) -> Option<(&str, &str, Protocol)> {
    let (text, protocol) = match text.strip_suffix("/udp") {
        Some(text) => (text, Protocol::Udp),
        None => (text.strip_suffix("/tcp").unwrap_or(text), Protocol::Tcp),
    };
    let (host, digits) = text.rsplit_once(':')?;
    let is_endpoint = !digits.is_empty()
        && digits.bytes().all(|byte| byte.is_ascii_digit())
        && (host.starts_with('[') || !host.contains([':', '/']))
        // A URL parser reads `http:2130706433` as `http://127.0.0.1/`.
        && !["http", "https"].iter().any(|scheme| host.eq_ignore_ascii_case(scheme));
    is_endpoint.then_some((host, digits, protocol))
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) => name.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
        }
    }
}

impl serde::Serialize for Host {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
