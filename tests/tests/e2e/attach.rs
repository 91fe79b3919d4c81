//! `egress attach` and `detach`, on cgroups that the lab made.

use egress_tests::plan::*;
use egress_tests::{Lab, Log, Probe, User, wait_until};

use crate::support::live::*;
use crate::support::*;

const LIKE_A_CONTAINER: [&str; 3] = ["--pid", "--mount", "--net"];
const LOOPBACK_UP: &str = "ip link set lo up";

/// An unprivileged probe with namespaces of its own, no link but loopback, and a seccomp filter.
fn contained_probe(target: &Target, setup: &str) -> Probe {
    let job = target.job(&LIKE_A_CONTAINER, &format!("{LOOPBACK_UP}\n{setup}"));
    job.args(UNPRIVILEGED).args(["probe", "rejecting-programs", "probe"]).probe()
}

#[track_caller]
fn assert_no_sandbox(lab: &Lab) {
    wait_until("no supervisor is left", || lab.processes("egress").is_empty());
    assert_eq!(sandboxes(lab), [] as [serde_json::Value; 0]);
}

#[test]
fn allowed_connections_stay_the_rest_are_cut_and_detach_opens_again() {
    let lab = Lab::new();
    let target = Target::new(&lab, "agent");
    let (mut kept, mut cut) = (target.probe(), target.probe());
    kept.open("listed.example:7000");
    cut.open("unlisted.example:7000");
    assert!(still_echoes(&mut kept) && still_echoes(&mut cut));

    let id = target.attach(&["--allow", "listed.example,listed.example:7000"]);
    assert!(still_echoes(&mut kept));
    assert!(!still_echoes(&mut cut));
    lab.take_received();
    cut.expect("resolve unlisted.example", "unresolved");
    cut.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    cut.expect(format!("get {METADATA_V4}:80"), "EPERM");
    lab.take_received().assert_nothing();
    // It learnt this address before the attach, and does not look it up again.
    kept.expect(format!("echo {LISTED_V4}:7000"), "ok");
    kept.expect("get listed.example:80", "200");
    let curl = target.job(&[], "").args(["curl", "-sS", "https://listed.example/"]);
    curl.run().assert_success();

    let log = Log::parse(egress(&lab, &["log", "agent"]).stdout);
    assert!(log.denials().any(|denial| denial.reason == "metadata" && denial.sandbox == id));

    egress(&lab, &["detach", "--cgroup", &target.cgroup]).assert_success();
    cut.expect("echo unlisted.example:7000", "ok");
    assert!(still_echoes(&mut kept));
    assert_no_sandbox(&lab);
    let again = egress(&lab, &["detach", "--cgroup", &target.cgroup]);
    again.assert_code(2).assert_stderr_has("nothing is attached");
}

#[test]
fn a_port_that_was_open_before_stays_so_only_with_listen() {
    let lab = Lab::new();
    let target = Target::new(&lab, "server");
    let mut server = target.probe();
    let mut visitors = [3000, 3001].map(|port| {
        server.expect(format!("listen 0.0.0.0:{port} greeting"), &port.to_string());
        let mut visitor = lab.in_world(["probe"]).probe();
        assert_eq!(visitor.open(at(HOST_V4, port)).read_through("greeting"), "greeting");
        visitor
    });

    target.attach(&["--listen", "3000"]);
    let [welcome, unwelcome] = &mut visitors;
    assert_eq!(unwelcome.ask("read 1"), "ECONNRESET");
    welcome.expect("write 00", "ok");
    assert_eq!(welcome.open(at(HOST_V4, 3000)).read_through("greeting"), "greeting");
    unwelcome.expect(format!("begin-connect {HOST_V4}:3001"), "ok");
    wait_until("both the cut and the new visit are refused", || {
        let log = Log::parse(egress(&lab, &["log", "server"]).stdout);
        log.denials()
            .filter(|denial| denial.reason == "inbound" && denial.port == Some(3001))
            .count()
            >= 2
    });
}

#[test]
fn a_contained_target_needs_no_partial_and_the_sandbox_ends_with_its_cgroup() {
    let lab = Lab::with_dns_only();
    let target = Target::new(&lab, "contained");
    let own_hosts = "echo 127.0.0.9 db >/tmp/hosts; mount --bind /tmp/hosts /etc/hosts";
    let mut probe = contained_probe(&target, own_hosts);
    for port in ["3000", "3001"] {
        probe.expect(format!("listen 0.0.0.0:{port} greeting"), port);
        probe.expect(format!("connect db:{port}"), "ok");
    }

    let attached = target.try_attach(&["--allow-private", "db:3000", "--log", "/tmp/log"]);
    attached.assert_success().assert_that(attached.stderr.is_empty(), "no warning");
    egress(&lab, &["ps"]).assert_stdout_has("attached").assert_stdout_has(attached.stdout.trim());
    probe.expect("connect db:3000", "ok");
    probe.expect("connect db:3001", "EPERM");

    probe.finish().assert_success();
    std::fs::remove_dir(&target.cgroup).expect("remove the cgroup");
    assert_no_sandbox(&lab);
    assert_eq!(Log::parse(lab.read("/tmp/log")).events("end").count(), 1);
}

#[test]
fn a_target_that_holds_a_way_round_is_refused_with_the_fix() {
    let lab = Lab::new();
    let as_user = ["setpriv", "--clear-groups", "--reuid", USER_NAME, "--regid", USER_NAME];
    let with_raw = [&as_user[..], &["--bounding-set", "-all,+net_raw"]].concat();
    let bare_root = ["setpriv", "--no-new-privs", "--bounding-set", "-all"];
    let inherited = format!("exec 7<>/dev/tcp/{LISTED_V4}/7000");
    let cases: [(&[&str], &str, &[&str], &str); 5] = [
        (&["--pid"], "", &with_raw, "`--cap-drop NET_RAW`"),
        (&["--pid"], "", &bare_root, "could leave its cgroup"),
        (&[], "", &bare_root, "could trace"),
        (&["--pid"], &inherited, &UNPRIVILEGED, "made in another cgroup"),
        (&["--pid", "--net"], "", &UNPRIVILEGED, "different network namespaces"),
    ];
    for (serial, (namespaces, setup, user, cause)) in cases.into_iter().enumerate() {
        let target = Target::new(&lab, &format!("case-{serial}"));
        let mut innocent = target.probe();
        let _holder = target.job(namespaces, setup).args(user).args(["probe"]).probe();
        let refused = target.try_attach(&[]);
        refused.assert_code(2).assert_stderr_has(cause).assert_stderr_has("--partial");
        innocent.expect(format!("echo {UNLISTED_V4}:7000"), "ok");
        assert_no_sandbox(&lab);

        let id = target.attach(&[]);
        innocent.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
        egress(&lab, &["ps"]).assert_stdout_has("partial").assert_stdout_has(cause);
        egress(&lab, &["detach", &id]).assert_success();
    }
}

#[test]
fn a_target_with_no_seccomp_filter_is_refused_unless_the_kernel_can_shut_its_other_sockets() {
    let lab = Lab::with_dns_only();
    let target = Target::new(&lab, "unfiltered");
    let _probe =
        target.job(&LIKE_A_CONTAINER, LOOPBACK_UP).args(UNPRIVILEGED).args(["probe"]).probe();
    let attached = target.try_attach(&[]);
    if has_lsm(&lab) {
        attached.assert_success();
    } else {
        attached.assert_code(2).assert_stderr_has("has no seccomp filter");
    }
}

#[test]
fn a_unix_socket_from_outside_is_shut_or_named_unless_it_is_allowed() {
    const SOCKET: &str = "/run/outside/api.sock";
    let lab = Lab::with_dns_only();
    let mut server = lab.bare(["probe"]).probe();
    server.expect(format!("unix-listen {SOCKET} greeting"), "ok");
    server.expect("unix-listen /run/outside/other.sock greeting", "ok");
    let target = Target::new(&lab, "contained");
    let mut probe = contained_probe(&target, "");
    probe.expect(format!("unix-hold {SOCKET}"), "ok");

    let connected = format!("a connection to the unix socket {SOCKET}");
    target.try_attach(&[]).assert_code(2).assert_stderr_has(&connected);

    // Which of the two depends on whether the kernel has the BPF security module.
    let attached = target.try_attach(&["--allow-unix", SOCKET]);
    if attached.status.success() {
        probe.expect("unix-connect /run/outside/other.sock", "EPERM");
        egress(&lab, &["detach", "contained"]).assert_success();
    } else {
        attached.assert_stderr_has("the unix socket /run/outside/other.sock,");
    }

    target
        .try_attach(&["--allow-unix", SOCKET, "--allow-unix", "/run/outside/other.sock"])
        .assert_success();
    probe.expect("unix-hold /run/outside/other.sock", "ok");
}

#[test]
fn bad_calls_are_refused_with_the_cause_and_change_nothing() {
    let lab = Lab::new();
    let target = Target::new(&lab, "agent");
    let mut probe = target.probe();
    for (flags, cause) in [
        (&["--write", "/tmp"][..], "only with egress-run"),
        (&["--hide", "/tmp"], "only with egress-run"),
        (&["--allow", "*.com"], "*.com"),
        (&["--unit", "another"], "cannot be used with"),
    ] {
        target.try_attach(flags).assert_code(2).assert_stderr_has(cause);
    }
    for (path, cause) in [("/tmp", "not a cgroup"), ("/no/such/cgroup", "cannot open")] {
        egress(&lab, &["attach", "--cgroup", path]).assert_code(2).assert_stderr_has(cause);
    }
    let as_user = lab.bare(["egress", "attach", "--cgroup", &target.cgroup]).user(User::Ordinary);
    as_user.run().assert_code(2).assert_stderr_has("only root");
    probe.expect("echo unlisted.example:7000", "ok");
    assert_no_sandbox(&lab);

    let id = target.attach(&["--allow", "listed.example:7000"]);
    for second in [&target, &Target::new(&lab, "agent/below")] {
        let refused = second.try_attach(&["--partial", "--allow", "@public:*"]);
        refused.assert_code(2).assert_stderr_has(&format!("sandbox {id} is already attached"));
    }
    assert_eq!(only_id(&lab), id);
    probe.expect("echo listed.example:7000", "ok");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
}

#[test]
fn a_hosts_file_that_is_a_pipe_or_huge_is_refused() {
    let lab = Lab::with_dns_only();
    for (name, make, cause) in
        [("pipe", "mkfifo", "not a regular file"), ("huge", "truncate -s 1G", "it is over")]
    {
        let target = Target::new(&lab, name);
        let setup = format!("{make} /tmp/{name}; mount --bind /tmp/{name} /etc/hosts");
        let _probe = contained_probe(&target, &setup);
        target.try_attach(&[]).assert_code(2).assert_stderr_has(cause);
    }
    assert_no_sandbox(&lab);
}

#[test]
fn no_grant_crosses_between_sandboxes() {
    let lab = Lab::new();
    let sites = [(LISTED, LISTED_V4), (UNLISTED, UNLISTED_V4), (WILD, OTHER_V4)];
    let rules = sites.map(|(name, _)| format!("{name}:7000"));
    let attached = rules.iter().enumerate().map(|(site, rule)| {
        let target = Target::new(&lab, &format!("agent-{site}"));
        let probe = target.probe();
        target.attach(&["--allow", rule]);
        (site, probe)
    });
    let wrapped = rules.iter().map(|rule| probe_allowing(&lab, rule)).enumerate();
    let mut probes: Vec<_> = attached.chain(wrapped).collect();

    for (site, probe) in &mut probes {
        probe.expect(format!("echo {}", rules[*site]), "ok");
    }
    lab.take_received();
    for (site, probe) in &mut probes {
        for (name, address) in sites.iter().filter(|other| **other != sites[*site]) {
            probe.expect(format!("resolve {name}"), "unresolved");
            probe.expect(format!("echo {address}:7000"), "EPERM");
        }
    }
    lab.take_received().assert_nothing();
}
