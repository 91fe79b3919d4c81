//! Each language's own resolver and TLS stack, against two sites on one address.

use egress_tests::plan::*;
use egress_tests::{Lab, User, unix_sockets_are_closed};

use crate::support::*;

/// `fetch` is a shell command that prints the page at the URL put after it.
#[track_caller]
fn assert_only_the_listed_site_is_reached(lab: &Lab, fetch: &str) {
    // The client gets the neighbour's address as an agent could, with no lookup.
    lab.write("/etc/hosts", format!("127.0.0.1 localhost lab\n{LISTED_V4} {NEIGHBOUR}\n"));
    let both = format!("{fetch} https://{LISTED}/; {fetch} https://{NEIGHBOUR}/");
    let bare = lab.bare(["sh", "-c", &format!("{fetch} https://{NEIGHBOUR}/")]);
    bare.user(User::Ordinary).run().assert_stdout_has("hello from neighbour.example");
    wait_for_connections_to_close(lab);
    lab.take_received();

    let outcome = lab.guarded(ALLOW_LISTED, ["sh", "-c", &both]).user(User::Ordinary).run();
    outcome.assert_stdout_has("hello from listed.example");
    assert_eq!(outcome.assert_denied("name-mismatch").name.as_deref(), Some(NEIGHBOUR));
    let received = lab.take_received();
    assert!(received.hellos.iter().all(|name| name == LISTED), "{received:?}");
    assert!(received.hosts().iter().all(|&host| host == LISTED), "{received:?}");
}

#[track_caller]
fn assert_search_domains_cause_no_denial(lab: &Lab, command: &[&str], output: &str) {
    lookup::use_search_domains(lab);
    lab.guarded(ALLOW_LISTED, command).run().assert_stdout_has(output).assert_no_denial();
    lookup::assert_only_bare_lookups_try_suffixes(lab, lab.bare(command));
}

fn lab_with_built(file: &str, source: &str, build: &str) -> Lab {
    let lab = Lab::new();
    lab.write(file, source);
    lab.bare(build.split(' ')).run().assert_success();
    lab
}

#[test]
fn curl() {
    assert_only_the_listed_site_is_reached(&Lab::new(), "curl -sS");
}

#[test]
fn python() {
    let program = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())";
    assert_only_the_listed_site_is_reached(&Lab::new(), &format!("python3 -c '{program}'"));
}

#[test]
fn node() {
    let program = "fetch(process.argv[1]).then(r => r.text()).then(console.log)";
    let fetch = format!("NODE_EXTRA_CA_CERTS={CA_BUNDLE} node -e '{program}'");
    assert_only_the_listed_site_is_reached(&Lab::new(), &fetch);
}

#[test]
fn go() {
    let lab = lab_with_built("fetch.go", include_str!("fetch.go"), "go build fetch.go");
    // Go's own resolver, as a static binary has it.
    let fetch = ["env", "GODEBUG=netdns=go", "./fetch", "https://listed.example/"];
    assert_search_domains_cause_no_denial(&lab, &fetch, "hello");
    assert_only_the_listed_site_is_reached(&lab, &fetch[..3].join(" "));
}

#[test]
fn java() {
    let lab = lab_with_built("Fetch.java", include_str!("Fetch.java"), "javac Fetch.java");
    assert_only_the_listed_site_is_reached(&lab, &format!("java Fetch {CA_BUNDLE}"));
}

#[test]
fn static_musl() {
    let build = "musl-gcc -static -o fetch fetch.c";
    let lab = lab_with_built("fetch.c", include_str!("fetch.c"), build);
    lab.guarded(ALLOW_LISTED, ["./fetch", UNLISTED]).run().assert_failure();
    assert_search_domains_cause_no_denial(&lab, &["./fetch", LISTED], "hello from listed.example");
}

#[test]
fn c_ares() {
    let command = ["python3", "-c", include_str!("resolve.py"), LISTED];
    assert_search_domains_cause_no_denial(&Lab::new(), &command, LISTED_V4);
}

#[test]
fn chromium() {
    // It keeps its own store of authorities, and its own sandbox stays on.
    let browser = "chromium --headless --disable-gpu --no-first-run --disable-sync \
                   --disable-background-networking --disable-component-update \
                   --ignore-certificate-errors --user-data-dir=$(mktemp -d) --dump-dom";
    let lab = Lab::new();
    if !unix_sockets_are_closed() {
        return assert_only_the_listed_site_is_reached(&lab, browser);
    }
    // It needs a named unix socket of its own, and here there are none.
    let fetch = ["sh", "-c", &format!("{browser} https://{NEIGHBOUR}/")];
    lab.guarded(ALLOW_LISTED, fetch).user(User::Ordinary).run();
    assert_eq!(lab.take_received().hosts(), [""; 0]);
}
