//! systemd-resolved and nscd: they must not hide a listed name, nor carry an unlisted one out.

use egress_tests::User;
use egress_tests::plan::*;

use super::system::System;

/// Asks resolved over its own socket, as `libnss_resolve` does.
const ASK_RESOLVED: &str = r#"
import json, socket, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect("/run/systemd/resolve/io.systemd.Resolve")
call = {"method": "io.systemd.Resolve.ResolveHostname", "parameters": {"name": sys.argv[1]}}
peer.sendall(json.dumps(call).encode() + b"\0")
sys.exit(not peer.recv(4096))
"#;

/// Asks nscd over its socket, as `getaddrinfo` does: protocol version 2, request 14.
const ASK_NSCD: &str = r#"
import socket, struct, sys
peer = socket.socket(socket.AF_UNIX)
peer.connect("/run/nscd/socket")
key = sys.argv[1].encode() + b"\0"
peer.sendall(struct.pack("iii", 2, 14, len(key)) + key)
sys.exit(not peer.recv(4096))
"#;

fn upstream_saw(system: &System, name: &str) -> usize {
    let queries = system.lab.dns_queries();
    queries.iter().filter(|query| query.ends_with(name)).count()
}

/// `lookup`, given a name, reaches the upstream server with no enforcement and not with it.
fn assert_carries_no_name_out(lookup: &[&str]) {
    let system = System::join_lab();
    for user in User::BOTH {
        let [open, secret] = ["open", "secret"].map(|data| format!("{data}-{user:?}.{WILD}"));
        let [open, secret] = [open.to_lowercase(), secret.to_lowercase()];

        let bare = system.bare(user, lookup).args([&open]).run();
        bare.assert_success().assert_that(upstream_saw(&system, &open) > 0, "a query upstream");

        let flags = ["--allow", LISTED, "--allow", "@self"];
        let guarded = system.run_guarded(user, &flags, &[lookup, &[&secret]].concat());
        guarded
            .assert_failure()
            .assert_that(upstream_saw(&system, &secret) == 0, "no query upstream");
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn the_c_library_carries_no_name_out() {
    assert_carries_no_name_out(&["getent", "ahosts"]);
}

#[test]
#[ignore = "needs the systemd guest"]
fn resolveds_bus_interface_carries_no_name_out() {
    assert_carries_no_name_out(&["resolvectl", "query"]);
}

#[test]
#[ignore = "needs the systemd guest"]
fn resolveds_socket_carries_no_name_out() {
    assert_carries_no_name_out(&["python3", "-ISc", ASK_RESOLVED]);
}

#[test]
#[ignore = "needs the systemd guest"]
fn resolveds_stub_carries_no_name_out() {
    assert_carries_no_name_out(&["getent", "--service=dns", "ahosts"]);
}

#[test]
#[ignore = "needs the systemd guest"]
fn nscds_socket_carries_no_name_out() {
    assert_carries_no_name_out(&["python3", "-ISc", ASK_NSCD]);
}

fn assert_listed_name_connects(system: &System, user: User) {
    let fetch = ["curl", "-sS", &format!("https://{LISTED}/")];
    let outcome = system.run_guarded(user, &["--allow", LISTED], &fetch);
    outcome.assert_success().assert_no_denial();
    assert_eq!(system.lab.take_received().hosts(), [LISTED]);
}

/// Looks the listed name up twice outside, and shows that a cache gave the second answer.
fn warm_cache(system: &System, lookup: &str, between: &str) {
    system.administer(&format!("{lookup} {LISTED}\n{between}"));
    let asked = upstream_saw(system, LISTED);
    system.administer(&format!("{lookup} {LISTED}"));
    assert!(asked > 0, "the first lookup never reached the upstream");
    assert_eq!(upstream_saw(system, LISTED), asked, "the cache is cold");
}

/// Only resolved knows the upstream server's address, so the answer can come by no other way.
#[test]
#[ignore = "needs the systemd guest"]
fn a_listed_name_resolves_through_resolved() {
    let system = System::join_lab();
    for user in User::BOTH {
        system.administer("resolvectl flush-caches");
        let asked = upstream_saw(&system, LISTED);
        assert_listed_name_connects(&system, user);
        assert!(upstream_saw(&system, LISTED) > asked);
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn a_listed_name_connects_when_resolveds_cache_is_warm() {
    let system = System::join_lab();
    warm_cache(&system, "resolvectl query", "");
    for user in User::BOTH {
        assert_listed_name_connects(&system, user);
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn a_listed_name_connects_when_nscds_cache_is_warm() {
    let system = System::join_lab();
    warm_cache(&system, "probe resolve", "resolvectl flush-caches");
    for user in User::BOTH {
        assert_listed_name_connects(&system, user);
    }
}
