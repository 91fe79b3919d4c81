//! What must hold of each parser, whatever its input. The fuzz target `parsers` calls these.

use crate::host::{mounts, sock_diag};
use crate::import::Format;
use crate::policy::rule::Effect;
use crate::policy::{Policy, PolicyBuilder, PolicyError};
use crate::report::{Style, Summary};
use crate::supervisor::dns::{Hosts, upstream};
use crate::supervisor::relay::messages::replay;
use crate::supervisor::relay::request::{Head, Shown};
use crate::supervisor::relay::response::Response;
use clap::ValueEnum;
use egress_common::{Class, Protocol};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::LazyLock;

pub type Check = fn(&[u8]);

/// Each is named as its folder in `fuzz/seeds` is.
pub const CHECKS: [(&str, Check); 12] = [
    ("hosts", hosts),
    ("http-host", http_host),
    ("http-stream", http_stream),
    ("import", import),
    ("list-file", list_file),
    ("log", log),
    ("mounts", mount),
    ("policy-file", policy_file),
    ("resolv-conf", resolv_conf),
    ("rules", rules),
    ("socket-reply", socket_reply),
    ("target", target),
];

fn text(input: &[u8]) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(input)
}

fn builder() -> PolicyBuilder {
    Policy::builder().home(Some(Path::new("/home/user")))
}

/// The supervisor is sent a policy as text, and must read the same policy out of it.
fn survives_as_text(parsed: Result<PolicyBuilder, PolicyError>) {
    match parsed.map(PolicyBuilder::build) {
        Ok(policy) => {
            let again = Policy::from_text(policy.text().clone()).expect("its own spelling");
            assert_eq!(again.text(), policy.text());
        }
        Err(error) => assert_printable(&error.to_string()),
    }
}

fn assert_printable(text: &str) {
    assert!(!text.contains(|shown: char| shown.is_control() && shown != '\n'), "{text:?}");
}

fn rules(input: &[u8]) {
    for effect in [Effect::Allow, Effect::Deny, Effect::AllowPrivate, Effect::Listen] {
        survives_as_text(builder().with(effect, &text(input)));
    }
}

fn list_file(input: &[u8]) {
    survives_as_text(builder().allow_list(&text(input)));
}

fn policy_file(input: &[u8]) {
    survives_as_text(builder().toml(&text(input)));
}

fn target(input: &[u8]) {
    static POLICIES: LazyLock<[Policy; 2]> = LazyLock::new(|| {
        [builder(), builder().allow("@public:*").expect("a rule")].map(PolicyBuilder::build)
    });
    let ([nothing, public], target) = (&*POLICIES, text(input));
    assert!(nothing.check_target(&target).is_err());
    for address in public.check_target(&target).iter().flat_map(|permit| &permit.addresses) {
        assert_eq!(Class::of((*address).into()), Class::Public);
    }
    if let Ok(permit) = public.check_url(&target) {
        let url = url::Url::parse(&target).expect("a URL that a client can read");
        let host = url.host_str().expect("a host");
        let is_same = match permit.host {
            crate::Host::Name(name) => name.as_str() == host.strip_suffix('.').unwrap_or(host),
            crate::Host::Address(address) => host.trim_matches(['[', ']']).parse() == Ok(address),
        };
        assert!(is_same && url.port_or_known_default() == Some(permit.port), "{url}");
    }
}

fn import(input: &[u8]) {
    let text = text(input);
    assert!(Format::value_variants().contains(&Format::detect(&text)));
    for format in Format::value_variants() {
        // There a quoted word names a file, and generated input must open none.
        if *format == Format::Squid && text.contains(['"', '\'']) {
            continue;
        }
        if let Ok(translation) = format.translate(&text, Path::new("input"), None) {
            let policy = translation.render("input").expect("a policy to print");
            builder().toml(&policy).unwrap_or_else(|error| panic!("{error}:\n{policy}"));
        }
    }
}

fn hosts(input: &[u8]) {
    let text = text(input);
    for (name, address) in Hosts::parse(&text).entries() {
        let has_both = |line: &str| {
            let mut words = line
                .trim_start_matches('\u{feff}')
                .split('#')
                .take(1)
                .flat_map(str::split_ascii_whitespace);
            words.next().is_some_and(|word| word.parse() == Ok(address))
                && words.any(|word| word.parse().ok().as_ref() == Some(name))
        };
        assert!(text.lines().any(has_both), "{name} is not at {address}");
    }
}

fn resolv_conf(input: &[u8]) {
    let text = text(input);
    let servers = upstream::servers(&text);
    assert!((1..=3).contains(&servers.len()));
    for server in servers.iter().filter(|server| !server.ip().is_loopback()) {
        let mut words =
            text.split(|letter: char| letter.is_ascii_whitespace() || "#;%".contains(letter));
        assert!(words.any(|word| word.parse() == Ok(server.ip())), "{server}");
    }
}

/// The input as a line of the table, and as a path that the kernel has written into one.
fn mount(input: &[u8]) {
    let table: Vec<_> = input.split(|byte| *byte == b'\n').filter_map(mounts::parse).collect();
    for mount in table.iter().take(4) {
        assert!(!mounts::aliases(&table, &mount.point).contains(&mount.point));
    }
    let escaped = input.iter().flat_map(|byte| match byte {
        b' ' | b'\t' | b'\n' | b'\\' => format!("\\{byte:03o}").into_bytes(),
        _ => vec![*byte],
    });
    let line = [b"1 0 8:1 / ", &escaped.collect::<Vec<_>>()[..], b" rw - ext4 a rw"].concat();
    assert_eq!(mounts::parse(&line).expect("a mount").point.as_os_str().as_bytes(), input);
}

/// The first line is the request's target, and each further one a `Host` field.
fn http_host(input: &[u8]) {
    let written = text(input);
    let mut lines = written.split('\n').map(str::trim_ascii);
    let target = lines.next().unwrap_or_default();
    let fields: String = lines.clone().map(|host| format!("Host: {host}\r\n")).collect();
    let request = format!("GET {target} HTTP/1.1\r\n{fields}\r\n");
    let Ok(httparse::Status::Complete(head)) = Head::parse(request.as_bytes()) else { return };
    let after_scheme = target.split_once("://").map_or(target, |(_, rest)| rest);
    let in_target = after_scheme.split(['/', '?', '#']).next();
    let in_target = in_target.filter(|_| !target.starts_with('/') && target != "*");
    let written: Vec<_> = in_target.into_iter().chain(lines).collect();
    assert_eq!(head.names.len(), written.len().max(1));
    for (written, shown) in written.into_iter().zip(head.names) {
        if let Shown::Name(name) = shown {
            let written = written.to_ascii_lowercase();
            let (host, port) = written.split_once(':').unwrap_or((&written, ""));
            assert_eq!(host.strip_suffix('.').unwrap_or(host), name.as_str());
            assert!(port.bytes().all(|byte| byte.is_ascii_digit()), "{written}");
        }
    }
}

/// What reaches the server must not depend on the cuts, and must read as the same requests again.
fn http_stream(input: &[u8]) {
    let passed = |stream: &[u8], piece_len: usize| {
        let (mut names, out) = replay::requests(stream.chunks(piece_len));
        // How soon a stream is seen to be malformed does depend on them.
        while names.pop_if(|last| *last == [Shown::Unreadable]).is_some() {}
        (names, out)
    };
    let whole = passed(input, usize::MAX);
    assert_eq!(passed(input, 1 + input.len() % 32), whole);
    assert_eq!(passed(&whole.1, usize::MAX), whole);

    let get = Head::parse(b"GET / HTTP/1.1\r\n\r\n").expect("a head").unwrap().request;
    let response = Response::parse(input, &get.expect("a request"));
    if let Ok(httparse::Status::Complete(Response::Final { head_len, .. })) = response {
        assert!(input[..head_len].ends_with(b"\n"));
    }
}

fn socket_reply(input: &[u8]) {
    if let Some((connection, _)) = sock_diag::marked_socket(input, Protocol::Tcp) {
        assert_eq!(connection.remote.port.number().to_be_bytes(), input[6..8]);
    }
    if let Some(socket) = sock_diag::bound_unix_socket(input) {
        assert!(socket.name.len() < input.len() && !socket.label().starts_with('\0'));
    }
}

fn log(input: &[u8]) {
    let Ok(summary) = Summary::read(input) else { return };
    for style in [Style::Plain, Style::Markdown] {
        let mut report = Vec::new();
        summary.write(&mut report, style, 3).expect("write to memory");
        assert_printable(&text(&report));
    }
}
