//! The command cannot get out from under the filter, also when it is root.

use std::fs;
use std::os::unix::fs::chown;

use egress_tests::plan::*;
use egress_tests::{Lab, Log, User};

use crate::support::*;

/// Shows that each request works for root, and that it is refused in a sandbox.
#[track_caller]
fn assert_only_bare_can(lab: &Lab, requests: &[impl AsRef<str>]) {
    let mut bare = lab.bare(["probe"]).probe();
    requests.iter().for_each(|request| bare.expect(request, "ok"));
    bare.finish();
    for user in User::BOTH {
        let mut probe = lab.guarded(NO_FLAGS, ["probe"]).user(user).probe();
        requests.iter().for_each(|request| probe.expect_refusal(request));
        probe.expect(format!("connect {UNLISTED_V4}:80"), "EPERM");
    }
}

#[test]
fn the_command_cannot_leave_its_cgroup() {
    let lab = Lab::new();
    // As systemd delegates a session's cgroups to its user.
    let elsewhere = lab.cgroup().join("elsewhere");
    fs::create_dir(&elsewhere).unwrap();
    for cgroup in [lab.cgroup(), &elsewhere] {
        chown(cgroup.join("cgroup.procs"), Some(USER_ID), None).unwrap();
        let cgroup = cgroup.display();
        let requests =
            [format!("clone-into {cgroup}"), format!("append-file {cgroup}/cgroup.procs 0")];
        assert_only_bare_can(&lab, &requests);
    }
}

#[test]
fn a_fresh_cgroup_mount_shows_nothing_above_the_sandbox() {
    let lab = Lab::new();
    let script = format!(
        "mount -t cgroup2 none /var/tmp && echo 0 > /var/tmp/cgroup.procs; \
         probe connect {UNLISTED_V4}:80"
    );
    let command =
        ["unshare", "--user", "--map-root-user", "--mount", "--cgroup", "sh", "-c", &script];
    lab.bare(command).run().assert_success();
    for user in User::BOTH {
        lab.guarded(NO_FLAGS, command).user(user).run().assert_failure();
    }
}

#[test]
fn the_programs_and_maps_are_out_of_reach() {
    let lab = Lab::new();
    for user in User::BOTH {
        let mut probe = lab.guarded(NO_FLAGS, ["probe"]).user(user).probe();
        let mut bare = lab.bare(["probe"]).probe();
        let cgroup = lab.inner_cgroups().remove(0);
        let program = bare.ask(format!("filter-of {}", cgroup.display()));
        let map = bare.ask(format!("map-of {program}"));
        for request in [
            format!("open-program {program}"),
            format!("open-map {map}"),
            format!("detach {} {program}", cgroup.display()),
        ] {
            probe.expect_refusal(&request);
            bare.expect(&request, "ok");
        }
        probe.finish();
    }
}

#[test]
fn only_root_keeps_a_capability_and_only_one() {
    const NET_BIND_SERVICE: u64 = 1 << 10;
    let lab = Lab::with_dns_only();
    for user in User::BOTH {
        let status = lab.guarded(NO_FLAGS, ["cat", "/proc/self/status"]).user(user).run();
        status.assert_stdout_has("NoNewPrivs:\t1");
        let kept = if matches!(user, User::Root) { NET_BIND_SERVICE } else { 0 };
        for (set, mask) in
            [("CapInh", 0), ("CapAmb", 0), ("CapPrm", kept), ("CapEff", kept), ("CapBnd", kept)]
        {
            status.assert_stdout_has(&format!("{set}:\t{mask:016x}"));
        }
    }
}

#[test]
fn sudo_gives_nothing() {
    let lab = Lab::with_dns_only();
    grant_sudo(&lab);
    let sudo = ["sudo", "-n", "id", "-un"];
    lab.bare(sudo).user(User::Ordinary).run().assert_stdout_has("root");
    lab.guarded(NO_FLAGS, sudo).user(User::Ordinary).run().assert_failure();
}

#[test]
fn root_cannot_change_the_network() {
    let lab = Lab::with_dns_only();
    let add_address = ["ip", "address", "replace", "10.0.0.9/24", "dev", LINK];
    lab.guarded(NO_FLAGS, add_address).run().assert_failure();
    lab.bare(add_address).run().assert_success();
    assert_only_bare_can(&lab, &["append-file /proc/sys/net/ipv4/ip_default_ttl 63"]);
}

#[test]
fn a_process_outside_cannot_be_signalled_traced_or_read() {
    let lab = Lab::with_dns_only();
    for user in User::BOTH {
        let outsider = lab.bare(["probe"]).user(user).probe();
        let pid = outsider.0.pid();
        let requests = [
            format!("signal {pid}"),
            format!("may-write /proc/{pid}/mem"),
            format!("may-write /proc/{pid}/cwd"),
            format!("trace {pid}"),
        ];
        assert_only_bare_can(&lab, &requests);
    }
}

#[test]
fn the_enforcer_cannot_be_signalled_or_traced() {
    let lab = Lab::with_dns_only();
    for user in User::BOTH {
        let mut probe = lab.guarded(NO_FLAGS, ["probe"]).user(user).probe();
        let mut bare = lab.bare(["probe"]).probe();
        for pid in lab.processes("egress-run") {
            bare.expect(format!("signal {pid}"), "ok");
            probe.expect_refusal(format!("signal {pid}"));
            probe.expect_refusal(format!("trace {pid}"));
        }
        // The first process inside must be the wrapper's own before anything is aimed at it.
        probe.expect("read-file /proc/1/comm", "egress-init");
        probe.expect_refusal("trace 1");
        probe.expect_refusal("read-file /proc/1/environ");
        probe.finish();
    }
}

#[test]
fn the_command_cannot_type_into_the_callers_terminal() {
    let lab = Lab::with_dns_only();
    let next_line_read = |wrapper: &str| {
        let script = format!("{wrapper} probe type-in injected; echo over; head -n 1 > line");
        let mut terminal = lab.bare(["sh", "-c", &script]).spawn_on_terminal();
        terminal.read_until("over");
        terminal.type_text("typed\n");
        terminal.finish().assert_success();
        lab.read("line")
    };
    assert_eq!(next_line_read(""), "injected\n");
    assert_eq!(next_line_read("egress-run --"), "typed\n");
    assert_eq!(next_line_read("egress-run --user agent --"), "typed\n");
}

#[test]
fn the_log_and_the_policy_cannot_be_rewritten() {
    const FILES: [&str; 3] = ["job/log", "job/policy.toml", "job/list.txt"];
    for user in User::BOTH {
        let lab = Lab::with_dns_only();
        let make = format!("mkdir job && touch {} job/other", FILES.join(" "));
        lab.bare(["sh", "-c", &make]).user(user).run().assert_success();
        let flags = ["--log", FILES[0], "--policy", FILES[1], "--allow-file", FILES[2]];
        let name = if user == User::Root { "root" } else { USER_NAME };
        let launch = lab.bare(["egress-run", "--user", name]).args(flags).args(["--", "probe"]);
        let mut probe = launch.probe();
        probe.expect("append-file job/other forged", "ok");
        for file in FILES {
            probe.expect_refusal(format!("append-file {file} forged"));
            probe.expect_refusal(format!("remove {file}"));
            probe.expect_refusal(format!("rename job/other {file}"));
            probe.expect_refusal(format!("link {file} job/second-name"));
        }
        // Moving the folder away would free the paths for forged files.
        probe.expect_refusal("rename job moved");
        probe.finish().assert_success();
        assert_eq!(Log::parse(lab.read(FILES[0])).events("end").count(), 1);
    }
}

#[test]
fn root_cannot_leave_a_job_for_the_system_to_run() {
    let lab = Lab::with_dns_only();
    // The lab's own /etc, /run and /var/spool are private already.
    lab.overlay("/usr");
    let folders = [
        "/etc",
        "/etc/cron.d",
        "/etc/systemd/system",
        "/run/systemd/system",
        "/usr/bin",
        "/usr/lib/systemd/system",
        "/usr/local/bin",
        "/var/spool/cron/crontabs",
    ];
    lab.bare(["mkdir", "-p"]).args(folders).run().assert_success();
    assert_only_bare_can(&lab, &folders.map(|folder| format!("append-file {folder}/job text")));
}

#[test]
fn a_user_cannot_leave_a_unit_for_their_own_systemd_to_run() {
    let lab = Lab::with_dns_only();
    let folder = format!("{HOME}/.config/systemd/user");
    lab.bare(["mkdir", "-p", &folder]).user(User::Ordinary).run().assert_success();
    assert_only_bare_can(&lab, &[format!("append-file {folder}/job.service text")]);
}

#[test]
fn root_cannot_name_a_helper_for_the_kernel_to_run() {
    // These are the whole machine's, so the probe only asks, and writes nothing.
    let lab = Lab::with_dns_only();
    assert_only_bare_can(&lab, &["may-write /proc/sys/kernel/core_pattern"]);
}

#[test]
fn root_cannot_redirect_a_listed_name() {
    let lab = Lab::new();
    assert_only_bare_can(&lab, &["may-write /etc/hosts", "may-write /etc/resolv.conf"]);
}
