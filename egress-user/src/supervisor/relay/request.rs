//! Reads the head of an HTTP request: which names it is for, and where its body ends.
//!
//! What goes on to the server is written afresh from what was read, so that the server cannot
//! find another name or another end in it.

use super::fields::{self, Body, HOST, LENGTH, MAX_FIELDS, UPGRADE, is_named, values};
use crate::policy::Name;
use http::uri::{Authority, Uri};
use httparse::{Header, Status};
use std::mem::MaybeUninit;

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Name(Name),
    /// No name, or an address in place of one.
    Nothing,
    /// Something in which a server might find a name.
    Unreadable,
}

#[derive(Debug, PartialEq)]
pub struct Head {
    /// Every name that a server might route the request by. Each must pass.
    pub names: Vec<Shown>,
    /// `None` if there is no telling where the next request starts.
    pub request: Option<Request>,
    pub len: usize,
}

#[derive(Debug, PartialEq)]
pub struct Request {
    /// The head for the server.
    pub bytes: Vec<u8>,
    pub body: Body,
    pub wants_websocket: bool,
    pub wants_only_the_head: bool,
    /// A GET that may be sent twice, and that leaves the connection fit for another client.
    pub is_plain: bool,
}

impl Head {
    pub fn opaque(shown: Shown) -> Self {
        Self { names: vec![shown], request: None, len: 0 }
    }

    /// A stream may also start as something that is plainly neither HTTP/1 nor HTTP/2.
    pub fn parse_first(input: &[u8]) -> httparse::Result<Self> {
        let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
        match input.starts_with(b"SSH-") || !input.first().is_none_or(is_text) {
            true => Ok(Status::Complete(Self::opaque(Shown::Nothing))),
            false => Self::parse(input),
        }
    }

    /// The head at the start of `input`, once it is whole.
    pub fn parse(input: &[u8]) -> httparse::Result<Self> {
        let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
        let mut head = httparse::Request::new(&mut []);
        let (Status::Complete(len), Some(method), Some(target), Some(minor)) = (
            head.parse_with_uninit_headers(input, &mut fields)?,
            head.method,
            head.path,
            head.version,
        ) else {
            return Ok(Status::Partial);
        };
        let fields = &*head.headers;

        let hosts = values(fields, HOST).map(|host| shown(Authority::try_from(host).ok().as_ref()));
        let mut names: Vec<_> = in_target(target).into_iter().chain(hosts).collect();
        let opens_tunnel = method.eq_ignore_ascii_case("CONNECT");
        let request = fields::body(fields, minor).filter(|_| !opens_tunnel).map(|body| {
            let is_websocket = |to: &[u8]| to.eq_ignore_ascii_case(b"websocket");
            let is_empty = matches!(body, Body::Unstated | Body::Length(0));
            let wants_websocket = is_empty && values(fields, UPGRADE).map(is_websocket).eq([true]);
            // NTLM and its like authorise a whole connection.
            let is_plain = (method, body, wants_websocket) == ("GET", Body::Unstated, false)
                && fields::stays_open(fields, minor)
                && !fields
                    .iter()
                    .any(|field| is_named(field, &["authorization", "proxy-authorization"]));
            // An upgrade to HTTP/2 becomes a plain request, which a server may always choose.
            let is_dropped = |field: &Header| {
                (body == Body::Chunked && is_named(field, &[LENGTH]))
                    || (!wants_websocket && is_named(field, &[UPGRADE, "http2-settings"]))
            };
            let version = if minor == 0 { " HTTP/1.0\r\n" } else { " HTTP/1.1\r\n" };
            let mut bytes = Vec::with_capacity(len);
            [method, " ", target, version].iter().for_each(|part| bytes.extend(part.as_bytes()));
            fields::write(fields.iter().filter(|field| !is_dropped(field)), &mut bytes);
            Request {
                bytes,
                body,
                wants_websocket,
                wants_only_the_head: method == "HEAD",
                is_plain,
            }
        });
        if request.is_none() {
            names.push(Shown::Unreadable);
        } else if names.is_empty() {
            names.push(Shown::Nothing);
        }
        Ok(Status::Complete(Self { names, request, len }))
    }
}

fn in_target(target: &str) -> Option<Shown> {
    let is_a_path = target.starts_with('/') || target == "*";
    (!is_a_path).then(|| shown(Uri::try_from(target).ok().as_ref().and_then(Uri::authority)))
}

fn shown(authority: Option<&Authority>) -> Shown {
    let Some(authority) = authority else { return Shown::Unreadable };
    let host = authority.host();
    let port =
        authority.as_str().strip_prefix(host).map(|rest| rest.strip_prefix(':').unwrap_or(rest));
    // Anything but digits after the host, or a user before it, is read differently by each server.
    if !port.is_some_and(|port| port.bytes().all(|byte| byte.is_ascii_digit())) {
        return Shown::Unreadable;
    }
    if host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok() {
        return Shown::Nothing;
    }
    host.parse().map_or(Shown::Unreadable, Shown::Name)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn head(target: &str, fields: &str) -> Head {
        Head::parse(format!("GET {target} HTTP/1.1\r\n{fields}\r\n").as_bytes()).unwrap().unwrap()
    }

    #[test]
    fn the_target_and_every_host_field_count() {
        let found = head("http://a.test/", "Host: B.test.:80\r\nhOST: c.test\r\n").names;
        assert_eq!(found, ["a.test", "b.test", "c.test"].map(|n| Shown::Name(n.parse().unwrap())));
    }

    #[test]
    fn addresses_and_absent_hosts_show_nothing() {
        for fields in ["", "Host: [2001:db8::1]:80\r\n", "Host: 192.0.2.1\r\n"] {
            assert_eq!(head("/", fields).names, [Shown::Nothing]);
        }
    }

    #[test]
    fn a_host_that_reads_two_ways_is_unreadable() {
        for host in [
            "evil.test@a.test",
            "a.test@a.test",
            "a.test:evil.test",
            "a.test,evil.test",
            "a.test evil.test",
            "a%2etest",
            "",
        ] {
            let names = head("/", &format!("Host: {host}\r\n")).names;
            assert_eq!(names, [Shown::Unreadable], "{host}");
        }
        for target in ["http://a.test@evil.test/", "http://a.test\\evil.test/", "http:/evil.test"] {
            assert_eq!(head(target, "").names, [Shown::Unreadable], "{target}");
        }
    }

    #[test]
    fn a_body_that_ends_in_two_places_is_unreadable() {
        for framing in [
            "Transfer-Encoding: gzip, chunked",
            "Transfer-Encoding: chunked\r\nTransfer-Encoding: chunked",
            "Content-Length: 1\r\nContent-Length: 2",
            "Content-Length: 1, 1",
            "Content-Length: +1",
            "Content-Length: 010",
            "Content-Length: 18446744073709551616",
        ] {
            let Head { names, request, .. } = head("/", &format!("{framing}\r\n"));
            assert_eq!((names, request), (vec![Shown::Unreadable], None), "{framing}");
        }
    }

    #[test]
    fn only_a_stream_that_starts_as_another_protocol_shows_nothing() {
        for start in [&b"SSH-2.0-client\r\n"[..], b"\x16\x03\x01"] {
            assert_eq!(
                Head::parse_first(start),
                Ok(Status::Complete(Head::opaque(Shown::Nothing)))
            );
            assert!(Head::parse(start).is_err());
        }
        assert!(Head::parse_first(b"PRI * HTTP/2.0\r\n\r\n").is_err());
    }

    #[test]
    fn only_a_get_that_any_client_might_have_sent_is_plain() {
        let is_plain = |fields| head("/", fields).request.unwrap().is_plain;
        assert!(is_plain("") && is_plain("Connection: Keep-Alive\r\n"));
        for fields in
            ["Content-Length: 9\r\n", "Connection: close\r\n", "Authorization: NTLM a\r\n"]
        {
            assert!(!is_plain(fields), "{fields}");
        }
    }
}
