//! Puts a refusal into words, with the one flag that would allow it.

use crate::policy::Name;
use crate::policy::rule::{Effect, Rule};
use crate::record::{Record, Traffic, Verdict};
use crate::text::Printable;
use egress_common::{Class, Reason};
use std::fmt::Write;
use std::net::{IpAddr, SocketAddr};

/// Parts of the paths of sockets whose server would run anything, or fetch anything, on request.
const HANDS_OVER_THE_MACHINE: &[&str] = &[
    "docker",
    "podman",
    "containerd",
    "crio",
    "buildkit",
    "lxd",
    "incus",
    "libvirt",
    "snapd",
    "dbus",
    "/bus",
    "systemd",
    "nscd",
    "avahi",
    "x11",
    "wayland",
    "sway",
    "i3/",
    "tmux",
    "screen",
    "egress/",
];

/// `None` where no flag helps, or where proposing one would be a trap.
pub fn flag_for(record: &Record) -> Option<String> {
    let name = record.name.as_deref().filter(|name| Name::fit_for_a_rule(name).is_some());
    let address = record.address.filter(|address| Class::of((*address).into()) != Class::Metadata);
    let suffix = if record.protocol == Traffic::Udp { "/udp" } else { "" };
    let on_port = |host: &str| match record.port {
        None | Some(80 | 443) if suffix.is_empty() => host.to_owned(),
        port => format!("{host}:{}{suffix}", port.unwrap_or_default()),
    };
    let endpoint =
        |address: IpAddr| Some(format!("{}{suffix}", SocketAddr::new(address, record.port?)));
    let is_internal = |address: IpAddr| Class::of(address.into()) != Class::Public;
    let private = if address.is_some_and(is_internal) { "-private" } else { "" };
    match record.reason {
        _ if record.approval_page => None,
        Reason::NameMismatch if record.rule.is_some() => None,
        Reason::NotListed | Reason::NameMismatch if record.nameless && name.is_some() => {
            address.and(Some(format!("--allow{private} {}:{}/raw", name?, record.port?)))
        }
        Reason::NotListed | Reason::PortNotAllowed | Reason::NameMismatch => match name {
            Some(name) => Some(format!("--allow{private} {}", on_port(name))),
            None if record.name.is_none() => Some(format!("--allow {}", endpoint(address?)?)),
            None => None,
        },
        Reason::Rebinding => {
            let can_open = matches!(
                Class::of(address?.into()),
                Class::Private | Class::Loopback | Class::Public
            );
            let listed_ports = record
                .rule
                .as_deref()
                .and_then(|rule| Rule::parse(Effect::Allow, rule).ok()?.ports);
            let rule = match listed_ports.filter(|_| record.port.is_none()) {
                Some(ports) => quoted(&format!("{}:{ports}", name?)),
                None => on_port(name?),
            };
            can_open.then(|| format!("--allow-private {rule}"))
        }
        Reason::Loopback if matches!(address?.to_string().as_str(), "127.0.0.1" | "::1") => {
            Some(format!("--allow localhost:{}{suffix}", record.port?))
        }
        Reason::Private | Reason::OwnAddress if name.is_some() => {
            Some(format!("--allow-private {}", on_port(name?)))
        }
        Reason::Loopback
        | Reason::Private
        | Reason::LinkLocal
        | Reason::Reserved
        | Reason::OwnAddress => Some(format!("--allow {}", quoted(&endpoint(address?)?))),
        Reason::Inbound if address?.is_loopback() => {
            Some(format!("--listen localhost:{}{suffix}", record.port?))
        }
        Reason::Inbound => Some(format!("--listen {}", quoted(&endpoint(address?)?))),
        Reason::UnixSocket => {
            let path = record
                .name
                .as_deref()
                .filter(|path| path.starts_with('/') && !hands_over_the_machine(path))?;
            let is_plain = Printable(path).to_string() == path && !path.contains(',');
            is_plain.then(|| format!("--allow-unix {}", quoted(path)))
        }
        _ => None,
    }
}

/// One line, safe to print: who tried what, why it was refused, and what would allow it.
pub fn describe(record: &Record) -> String {
    let verb = if record.verdict == Verdict::WouldDeny { "would deny" } else { "denied" };
    let mut line = format!("{verb} {}", Printable(target(record)));
    if let Some(command) = &record.command {
        let _ = write!(line, " for {}", Printable(command));
    }
    let _ = write!(line, ": {}", record.reason);
    let _ = match (flag_for(record), remark(record)) {
        (Some(flag), Some(remark)) => write!(line, ". To allow it: {flag} ({remark})"),
        (Some(flag), None) => write!(line, ". To allow it: {flag}"),
        (None, Some(remark)) => write!(line, " ({remark})"),
        (None, None) => Ok(()),
    };
    line
}

fn target(record: &Record) -> String {
    let port = record.port.unwrap_or_default();
    let suffix = if record.protocol == Traffic::Udp { "/udp" } else { "" };
    match (record.protocol, &record.name, record.address) {
        (Traffic::Dns, Some(name), Some(address)) => format!("the answer {address} to {name}"),
        (Traffic::Dns, Some(name), None) => format!("the lookup of {name}"),
        (Traffic::Unix, Some(path), _) => format!("the socket {path}"),
        (Traffic::Unix, None, _) => "a unix socket".to_owned(),
        (_, _, Some(peer)) if record.reason == Reason::Inbound => {
            format!("{peer} coming in to port {port}{suffix}")
        }
        (_, Some(name), Some(address)) => format!("{name}:{port}{suffix} ({address})"),
        (_, None, Some(address)) => format!("{}{suffix}", SocketAddr::new(address, port)),
        (Traffic::Icmp, ..) => "an ICMP socket".to_owned(),
        (Traffic::Sctp, ..) => "an SCTP socket".to_owned(),
        _ => "a raw or unusual socket".to_owned(),
    }
}

fn remark(record: &Record) -> Option<String> {
    Some(match record.reason {
        _ if record.approval_page => "it is the page on which a person approves".to_owned(),
        Reason::DeniedByRule => format!("--deny {}", Printable(record.rule.as_ref()?)),
        Reason::Metadata => "it hands out this machine's cloud credentials".to_owned(),
        Reason::Expired => "the program must look the name up again".to_owned(),
        Reason::Protocol => "only plain TCP and UDP can be allowed".to_owned(),
        Reason::NameMismatch if record.rule.is_some() => {
            "the name is listed, but no lookup of it gave this address".to_owned()
        }
        Reason::NameMismatch if record.nameless => {
            "the connection showed no name; allowing it opens every site on that address".to_owned()
        }
        Reason::Loopback => "or --allow @self, if the server runs in the sandbox".to_owned(),
        Reason::UnixSocket if hands_over_the_machine(record.name.as_ref()?) => {
            "it would hand over the machine".to_owned()
        }
        _ => return None,
    })
}

pub fn hands_over_the_machine(path: &str) -> bool {
    let path = path.to_ascii_lowercase();
    HANDS_OVER_THE_MACHINE.iter().any(|part| path.contains(part))
}

fn quoted(word: &str) -> String {
    shlex::try_quote(word).map_or_else(|_| String::new(), Into::into)
}
