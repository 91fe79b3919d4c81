//! Unix sockets: those served from outside are unreachable, and those made inside work.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use egress_tests::{Lab, Probe, User, unix_sockets_are_closed};

use crate::support::*;

/// Where the real daemons listen. In the lab, a probe stands in for each.
const DAEMONS: [&str; 8] = [
    "/run/docker.sock",
    "/run/dbus/system_bus_socket",
    "/run/systemd/private",
    "/run/systemd/resolve/io.systemd.Resolve",
    "/run/nscd/socket",
    "/tmp/.X11-unix/X0",
    "@/tmp/.X11-unix/X0",
    "/home/agent/anywhere.sock",
];
const AGENT: &str = "/tmp/ssh/agent.sock";

fn serve_outside(lab: &Lab, addresses: &[&str]) -> Probe {
    let mut server = lab.bare(["probe"]).probe();
    for address in addresses {
        server.expect(format!("unix-listen {address} outside"), "ok");
    }
    server
}

/// Also for sockets that appear, and links that are made, after the sandbox has started.
#[test]
fn daemons_outside_are_unreachable_by_path_link_or_abstract_name() {
    for user in User::BOTH {
        let lab = Lab::with_dns_only();
        let _early = serve_outside(&lab, &DAEMONS[..4]);
        let mut probe = lab.guarded(["--allow", "@self"], ["probe"]).user(user).probe();
        let _late = serve_outside(&lab, &DAEMONS[4..]);
        let mut bare = lab.bare(["probe"]).probe();
        bare.expect("symlink /run/docker.sock soft.sock", "ok");
        bare.expect("link anywhere.sock hard.sock", "ok");
        let detours = ["soft.sock", "hard.sock", "/proc/self/root/run/docker.sock"];
        for address in DAEMONS.iter().chain(&detours) {
            bare.expect(format!("unix-connect {address}"), "outside");
            probe.expect_refusal(format!("unix-connect {address}"));
        }
    }
}

#[test]
fn a_datagram_cannot_be_sent_outside() {
    let lab = Lab::with_dns_only();
    let journal = lab.on_host(|| {
        let socket = UnixDatagram::bind("/run/journal.sock").unwrap();
        std::fs::set_permissions("/run/journal.sock", PermissionsExt::from_mode(0o666)).unwrap();
        socket
    });
    journal.set_nonblocking(true).unwrap();
    for source in ["", "--from-pair"] {
        let request = format!("unix-send /run/journal.sock {MARKER} {source}");
        lab.bare(["probe"]).probe().expect(&request, "ok");
        assert_eq!(journal.recv(&mut [0; 64]).unwrap(), MARKER.len());
        for user in User::BOTH {
            lab.guarded(NO_FLAGS, ["probe"]).user(user).probe().expect_refusal(&request);
            assert!(journal.recv(&mut [0; 64]).is_err());
        }
    }
}

#[test]
fn sockets_made_inside_work_where_the_kernel_can_tell() {
    let lab = Lab::with_dns_only();
    for user in User::BOTH {
        let mut probe = lab.guarded(NO_FLAGS, ["probe"]).user(user).probe();
        probe.expect("unix-pair", "ok");
        for address in [format!("/tmp/{user:?}.sock"), format!("@{user:?}")] {
            if unix_sockets_are_closed() {
                probe.expect_refusal(format!("unix-listen {address} inside"));
            } else {
                probe.expect(format!("unix-listen {address} inside"), "ok");
                probe.expect(format!("unix-connect {address}"), "inside");
            }
        }
    }
}

#[test]
fn another_sandboxs_socket_is_outside() {
    let lab = Lab::with_dns_only();
    let [mut one, mut other] = [(); 2].map(|()| probe_allowing(&lab, "@self"));
    if !unix_sockets_are_closed() {
        one.expect("unix-listen /tmp/one.sock inside", "ok");
        one.expect("unix-connect /tmp/one.sock", "inside");
    }
    other.expect_refusal("unix-connect /tmp/one.sock");
}

#[test]
fn allow_unix_opens_that_socket_alone() {
    let lab = Lab::with_dns_only();
    let _server = serve_outside(&lab, &[AGENT, "/tmp/ssh/other.sock"]);
    for user in User::BOTH {
        let sandbox = lab.guarded(["--allow-unix", AGENT], ["probe"]).user(user);
        if unix_sockets_are_closed() {
            sandbox.run().assert_code(125).assert_stderr_has("--allow-unix");
            continue;
        }
        let mut probe = sandbox.probe();
        probe.expect(format!("unix-connect {AGENT}"), "outside");
        probe.expect_refusal("unix-connect /tmp/ssh/other.sock");
    }
}

#[test]
fn a_link_put_in_an_allowed_sockets_place_leads_nowhere() {
    let lab = Lab::with_dns_only();
    let _server = serve_outside(&lab, &[AGENT, "/run/docker.sock"]);
    let sandbox = lab.guarded(["--allow-unix", AGENT], ["probe"]);
    if unix_sockets_are_closed() {
        sandbox.run().assert_code(125);
        return;
    }
    let mut probe = sandbox.probe();
    let mut bare = lab.bare(["probe"]).probe();
    bare.expect(format!("remove {AGENT}"), "ok");
    bare.expect(format!("symlink /run/docker.sock {AGENT}"), "ok");
    bare.expect(format!("unix-connect {AGENT}"), "outside");
    probe.expect_refusal(format!("unix-connect {AGENT}"));
}

#[test]
fn a_hint_names_a_harmless_socket_and_never_dockers() {
    let lab = Lab::with_dns_only();
    let _server = serve_outside(&lab, &[AGENT, DAEMONS[0], DAEMONS[1]]);
    let mut probe = lab.guarded(NO_FLAGS, ["probe"]).probe();
    for address in [AGENT, DAEMONS[0], DAEMONS[1]] {
        probe.expect_refusal(format!("unix-connect {address}"));
    }
    let outcome = probe.finish();
    outcome.assert_that(!outcome.stderr.contains("--allow-unix /run"), "no hint for a daemon");
    if !unix_sockets_are_closed() {
        outcome.assert_stderr_has(&format!("--allow-unix {AGENT}")).assert_denied("unix-socket");
    }
}

/// seccomp tells a `connect` that needs no look by its address's length, which these share.
#[test]
fn an_address_as_long_as_an_ip_address_is_judged_like_any_other() {
    let of_each_length = |stem: &str| {
        [format!("/tmp/{stem:_<8}"), format!("/tmp/{stem:_<20}"), format!("@{stem:_<13}")]
    };
    let lab = Lab::with_dns_only();
    let outside = of_each_length("out");
    let _server = serve_outside(&lab, &outside.each_ref().map(String::as_str));
    let mut bare = lab.bare(["probe"]).probe();
    bare.expect(format!("symlink {} /tmp/the-link", outside[1]), "ok");
    for (user, flags) in [(User::Root, &NO_FLAGS[..]), (User::Ordinary, &["--allow", "@self"])] {
        let mut probe = lab.guarded(flags, ["probe"]).user(user).probe();
        for address in outside.iter().map(String::as_str).chain(["/tmp/the-link"]) {
            bare.expect(format!("unix-connect {address}"), "outside");
            probe.expect_refusal(format!("unix-connect {address}"));
        }
        if unix_sockets_are_closed() {
            continue;
        }
        for address in of_each_length(&format!("{user:?}")) {
            probe.expect(format!("unix-listen {address} inside"), "ok");
            probe.expect(format!("unix-connect {address}"), "inside");
        }
        let outcome = probe.finish();
        let denied: BTreeSet<_> =
            outcome.log.denials().filter_map(|denial| denial.name.clone()).collect();
        assert_eq!(denied, outside.clone().into());
    }
}

/// Landlock forbids this unless it is told otherwise.
#[test]
fn a_file_can_be_linked_into_another_folder() {
    let lab = Lab::with_dns_only();
    let script = "mkdir a b && echo kept > a/file && ln a/file b/ && cat b/file";
    lab.guarded(NO_FLAGS, ["sh", "-c", script]).run().assert_stdout_has("kept");
}
