//! Reads which names an HTTP request is for.

use crate::policy::Name;
use hyper::Request;
use hyper::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING, UPGRADE};
use hyper::http::uri::Authority;

#[derive(Clone, Debug, PartialEq)]
pub enum Shown {
    Name(Name),
    /// No name, or an address in place of one.
    Nothing,
    /// Something in which a server might find a name.
    Unreadable,
}

/// Every name that a server might route the request by. Each must pass.
pub fn names<B>(request: &Request<B>) -> Vec<Shown> {
    let headers = request
        .headers()
        .get_all(HOST)
        .into_iter()
        .map(|host| Authority::try_from(host.as_bytes()).ok());
    let mut names: Vec<_> = request
        .uri()
        .authority()
        .cloned()
        .map(Some)
        .into_iter()
        .chain(headers)
        .map(shown)
        .collect();
    // A server that does not know another coding would take the body for a further request.
    let mut codings = request.headers().get_all(TRANSFER_ENCODING).into_iter();
    if codings.next().is_some_and(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        || codings.next().is_some()
    {
        names.push(Shown::Unreadable);
    }
    if names.is_empty() { vec![Shown::Nothing] } else { names }
}

fn shown(authority: Option<Authority>) -> Shown {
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

/// Drops what would let later requests go unread, and says whether the request asks for a
/// WebSocket. An upgrade to HTTP/2 becomes a plain request, which a server may always choose.
pub fn keep_only_checkable_framing<B>(request: &mut Request<B>) -> bool {
    let headers = request.headers_mut();
    if headers.contains_key(TRANSFER_ENCODING) {
        headers.remove(CONTENT_LENGTH);
    }
    let is_websocket = headers
        .get_all(UPGRADE)
        .into_iter()
        .map(|to| to.as_bytes().eq_ignore_ascii_case(b"websocket"))
        .eq([true]);
    if !is_websocket {
        headers.remove(UPGRADE);
        headers.remove("http2-settings");
    }
    is_websocket
}

/// What a stream that starts with these bytes shows, unless it could be HTTP/1.
pub fn foreign_protocol(start: &[u8]) -> Option<Shown> {
    if start.starts_with(b"PRI * ") {
        return Some(Shown::Unreadable);
    }
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    (start.starts_with(b"SSH-") || !start.first().is_none_or(is_text)).then_some(Shown::Nothing)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names_of(target: &str, headers: &[(&str, &str)]) -> Vec<Shown> {
        let request = headers
            .iter()
            .fold(Request::get(target), |request, (name, value)| request.header(*name, *value));
        names(&request.body(()).unwrap())
    }

    #[test]
    fn the_target_and_every_host_header_count() {
        let name = |text: &str| Shown::Name(text.parse().unwrap());
        let found = names_of("http://a.test/", &[("host", "B.test.:80"), ("host", "c.test")]);
        assert_eq!(found, [name("a.test"), name("b.test"), name("c.test")]);
    }

    #[test]
    fn addresses_and_absent_hosts_show_nothing() {
        for headers in [&[][..], &[("host", "[2001:db8::1]:80")], &[("host", "192.0.2.1")]] {
            assert_eq!(names_of("/", headers), [Shown::Nothing]);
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
            assert_eq!(names_of("/", &[("host", host)]), [Shown::Unreadable], "{host}");
        }
        assert!(
            names_of("/", &[("host", "a.test"), ("transfer-encoding", "gzip, chunked")])
                .contains(&Shown::Unreadable)
        );
    }
}
