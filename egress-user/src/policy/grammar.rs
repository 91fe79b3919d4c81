//! Reads a rule.

use super::network::Network;
use super::ports::{Ports, Suffix};
use super::rule::{Effect, Host, Reach, Rule};
use super::{Name, Problem};
use std::net::{IpAddr, Ipv6Addr};

impl Rule {
    /// Reads one rule that is not a preset.
    pub fn parse(effect: Effect, text: &str) -> Result<Self, Problem> {
        if text.is_empty() {
            return Err(Problem::Empty);
        }
        if text.contains(char::is_whitespace) {
            return Err(Problem::Spaces);
        }
        let (host, ports) = match text.split_once("://") {
            _ if effect == Effect::Listen => listener(text)?,
            Some((scheme, rest)) => pasted_url(scheme, rest)?,
            None => host_and_ports(text)?,
        };
        Self::new(effect, host, ports)
    }

    /// Refuses what makes no sense for `effect`, and drops what changes nothing, so that rules
    /// with one meaning are equal.
    pub fn new(effect: Effect, host: Host, ports: Option<Ports>) -> Result<Self, Problem> {
        let raw = ports.as_ref().is_some_and(|ports| ports.suffix == Some(Suffix::Raw));
        match (effect, &host) {
            (Effect::Deny, Host::Public | Host::Inside) => return Err(Problem::NotDeniable),
            (Effect::Deny, _) if raw => return Err(Problem::NotDeniable),
            (Effect::Deny, _) | (_, Host::Names(Reach::Exact, _)) => {}
            (_, Host::Names(_, name)) if name.ancestors().next().is_none() => {
                return Err(Problem::TopLevelWildcard);
            }
            (_, Host::Names(..)) | (Effect::Allow | Effect::Listen, _) => {}
            (Effect::AllowPrivate, _) => return Err(Problem::NotAName),
        }
        let mut rule = Self { effect, host, ports };
        let wide = rule.defaults_to_everything();
        if let Some(ports) = &mut rule.ports {
            if raw && !matches!(rule.host, Host::Names(..)) {
                ports.suffix = Some(Suffix::Tcp);
            }
            ports.suffix.take_if(|suffix| *suffix == Suffix::Tcp && !wide);
        }
        rule.ports.take_if(|ports| wide && *ports == Ports::EVERY);
        Ok(rule)
    }
}

fn listener(text: &str) -> Result<(Host, Option<Ports>), Problem> {
    let Some((from, ports)) = text.rsplit_once(':') else {
        return Ok((Host::AnyPeer, Some(text.parse().map_err(|_| Problem::BadListen)?)));
    };
    // Other tools put the address to bind here, and `0.0.0.0` would be judged as loopback.
    let binds_everywhere =
        from.trim_matches(['[', ']']).parse().is_ok_and(|from: IpAddr| from.is_unspecified());
    match host_and_ports(text) {
        Ok((host @ (Host::Network(_) | Host::Localhost), Some(_))) if !binds_everywhere => {
            Ok((host, Some(ports.parse()?)))
        }
        Ok(_) | Err(Problem::BadName | Problem::TopLevelWildcard) => Err(Problem::BadListen),
        Err(problem) => Err(problem),
    }
}

fn pasted_url(scheme: &str, rest: &str) -> Result<(Host, Option<Ports>), Problem> {
    let default_port = match scheme.to_ascii_lowercase().as_str() {
        "http" | "ws" => 80,
        "https" | "wss" => 443,
        _ => return Err(Problem::UrlScheme),
    };
    let authority = rest.strip_suffix('/').unwrap_or(rest);
    if authority.contains(['/', '\\', '?', '#']) {
        return Err(Problem::UrlPath);
    }
    if authority.contains('@') {
        return Err(Problem::UrlUser);
    }
    let (host, ports) = host_and_ports(authority)?;
    Ok((host, ports.or(Some(Ports::one(default_port, None)))))
}

fn host_and_ports(text: &str) -> Result<(Host, Option<Ports>), Problem> {
    let (host, ports) = split_ports(text)?;
    Ok((host.parse()?, ports.map(str::parse).transpose()?))
}

/// Finds the colon that ends the host, past those of an IPv6 address.
fn split_ports(text: &str) -> Result<(&str, Option<&str>), Problem> {
    let before_slash = text.split('/').next().unwrap_or(text);
    let address_end = if text.starts_with('[') {
        text.find(']').ok_or(Problem::BadAddress)?
    } else if before_slash.matches(':').count() < 2 {
        0
    } else {
        let ends_like_a_port = text.rsplit_once(':').is_some_and(|(address, last)| {
            address.parse::<Ipv6Addr>().is_ok() && last.parse::<Ports>().is_ok()
        });
        if ends_like_a_port {
            return Err(Problem::NeedsBrackets);
        }
        if before_slash.parse::<Ipv6Addr>().is_err() && !text.contains("::") {
            return Err(Problem::BadPorts);
        }
        before_slash.len()
    };
    Ok(match text[address_end..].find(':') {
        Some(colon) => (&text[..address_end + colon], Some(&text[address_end + colon + 1..])),
        None => (text, None),
    })
}

impl std::str::FromStr for Host {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if let Some(keyword) = text.strip_prefix('@') {
            return match keyword.to_ascii_lowercase().as_str() {
                "public" => Ok(Self::Public),
                "self" => Ok(Self::Inside),
                _ => Err(Problem::UnknownPreset),
            };
        }
        let (address, prefix_len) =
            text.split_once('/').map_or((text, None), |(a, b)| (a, Some(b)));
        if let Some(inside) = address.strip_prefix('[') {
            // Both `[fd00::]/8` and `[fd00::/8]` are in use.
            let (inside, prefix_len) = match inside.strip_suffix(']') {
                Some(inside) => (inside, prefix_len),
                None => {
                    let digits = prefix_len.and_then(|digits| digits.strip_suffix(']'));
                    (inside, Some(digits.ok_or(Problem::BadAddress)?))
                }
            };
            Network::parse(inside, prefix_len).map(Self::Network)
        } else if address.contains(':') || address.parse::<IpAddr>().is_ok() {
            Network::parse(address, prefix_len).map(Self::Network)
        } else {
            let host = pattern(address)?;
            if prefix_len.is_some() { Err(Problem::UrlPath) } else { Ok(host) }
        }
    }
}

fn pattern(text: &str) -> Result<Host, Problem> {
    let (reach, name) = [Reach::OneLabel, Reach::Below, Reach::AndBelow]
        .into_iter()
        .find_map(|reach| Some((reach, text.strip_prefix(reach.prefix())?)))
        .unwrap_or((Reach::Exact, text));
    if matches!(text, "*" | "**" | "." | "*.*") {
        return Err(Problem::TopLevelWildcard);
    }
    if name.contains('*') {
        return Err(Problem::BadWildcard);
    }
    if name.contains('@') {
        return Err(Problem::UrlUser);
    }
    let name: Name = name.parse()?;
    if reads_as_number(name.top_level()) {
        Err(Problem::BadAddress)
    } else if reach == Reach::Exact && name.as_str() == "localhost" {
        Ok(Host::Localhost)
    } else {
        Ok(Host::Names(reach, name))
    }
}

/// Clients take a name that ends in such a label, like `0x7f.1`, for an address.
fn reads_as_number(label: &str) -> bool {
    match label.strip_prefix("0x") {
        Some(digits) => digits.bytes().all(|byte| byte.is_ascii_hexdigit()),
        None => label.bytes().all(|byte| byte.is_ascii_digit() || byte == b'-'),
    }
}

/// The entries of a comma-separated list. Stray commas are harmless, but a list with no entry at
/// all yields one empty entry: it is usually a shell variable that was not set.
pub(super) fn entries(list: &str) -> impl Iterator<Item = &str> {
    let mut entries = list.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    let first = entries.next().unwrap_or("");
    std::iter::once(first).chain(entries)
}
