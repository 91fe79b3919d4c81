//! Programs that talk among themselves inside the sandbox.

use egress_tests::plan::*;
use egress_tests::{Lab, Outcome, User, unix_sockets_are_closed};

use crate::support::*;

/// Where named unix sockets are closed altogether, such work must fail.
#[track_caller]
fn assert_works_if_unix_sockets_do(outcome: &Outcome, output: &str) {
    if unix_sockets_are_closed() {
        outcome.assert_failure();
    } else {
        outcome.assert_stdout_has(output);
    }
}

#[test]
fn a_python_pool_works() {
    let lab = Lab::with_dns_only();
    let program = "import multiprocessing as m; print(m.Pool(2).map(abs, [-1, -2]))";
    for user in User::BOTH {
        let outcome = lab.guarded(NO_FLAGS, ["python3", "-c", program]).user(user).run();
        outcome.assert_stdout_has("[1, 2]").assert_no_denial();
    }
}

#[test]
fn a_python_manager_serves_on_its_own_socket() {
    let lab = Lab::with_dns_only();
    let program = "import multiprocessing as m; print(m.Manager().dict(answer=42)['answer'])";
    for user in User::BOTH {
        let outcome = lab.guarded(NO_FLAGS, ["python3", "-c", program]).user(user).run();
        assert_works_if_unix_sockets_do(&outcome, "42");
    }
}

#[test]
fn tmux_works_inside_and_cannot_reach_a_server_outside() {
    let lab = Lab::with_dns_only();
    let script = "tmux -L inside new -d -s work && tmux -L inside ls";
    let outcome = lab.guarded(NO_FLAGS, ["sh", "-c", script]).user(User::Ordinary).run();
    assert_works_if_unix_sockets_do(&outcome, "work: 1 windows");

    lab.bare(["tmux", "new", "-d"]).user(User::Ordinary).run().assert_success();
    lab.bare(["tmux", "ls"]).user(User::Ordinary).run().assert_success();
    lab.guarded(NO_FLAGS, ["tmux", "ls"]).user(User::Ordinary).run().assert_failure();
}

#[test]
fn a_python_test_server_serves_files_under_self() {
    let lab = Lab::with_dns_only();
    lab.write("page", "served");
    let script = "python3 -m http.server 3000 & \
                  until probe connect 127.0.0.1:3000; do sleep 0.1; done; curl -sS localhost:3000/page";
    let sandbox = lab.guarded(["--allow", "@self"], ["sh", "-c", script]);
    sandbox.run().assert_success().assert_stdout_has("served");
}

const BUBBLEWRAP: &str =
    "bwrap --ro-bind / / --bind /tmp /tmp --dev /dev --proc /proc --unshare-pid";

#[test]
fn the_list_holds_inside_bubblewrap() {
    let lab = Lab::new();
    let inner = BUBBLEWRAP.split(' ').chain(["probe"]);
    let mut probe =
        lab.guarded(["--allow", "@self,listed.example"], inner).user(User::Ordinary).probe();
    probe.expect("get listed.example:80", "200");
    probe.expect(format!("get {UNLISTED_V4}:80"), "EPERM");
}

/// As agents' own sandboxes do it: a network of its own, and a way out through a unix socket.
#[test]
fn bubblewrap_with_a_proxy_bridge_works_and_the_list_holds() {
    let lab = Lab::new();
    let inner = "socat TCP-LISTEN:3128,fork UNIX-CONNECT:/tmp/listed.sock & \
                 socat TCP-LISTEN:3129,fork UNIX-CONNECT:/tmp/unlisted.sock & \
                 for port in 3128 3129; do \
                     until grep -q $(printf :%04X $port) /proc/net/tcp; do sleep 0.1; done; \
                     curl -sS --connect-to ::127.0.0.1:$port https://listed.example/$port; \
                 done";
    let outer = format!(
        "socat UNIX-LISTEN:/tmp/listed.sock,fork TCP:{LISTED}:443 & first=$!; \
         socat UNIX-LISTEN:/tmp/unlisted.sock,fork TCP:{UNLISTED_V4}:443 & \
         until [ -S /tmp/listed.sock -a -S /tmp/unlisted.sock ]; do \
             kill -0 $first || exit 1; sleep 0.1; \
         done; \
         {BUBBLEWRAP} --unshare-net sh -c '{inner}'"
    );
    let sandbox = lab.guarded(["--allow", "@self,listed.example"], ["bash", "-c", &outer]);
    let outcome = sandbox.user(User::Ordinary).run();
    assert_works_if_unix_sockets_do(&outcome, "hello from listed.example");
    let requests = lab.take_received().requests;
    assert!(requests.iter().all(|request| request.target == "/3128"), "{requests:?}");
}
