//! When `egress-run` cannot do its job it says why, exits 125 and runs nothing.

use egress_tests::{Job, Lab, User};
use nix::mount::{MntFlags, umount2};

use crate::support::*;

/// `launch` is the command line up to and including the flags of `egress-run`.
#[track_caller]
fn assert_refused(lab: &Lab, launch: Job, mentions: &[&str]) {
    let outcome = launch.args(["--", "touch", "ran"]).run();
    outcome.assert_code(125).assert_that(!lab.exists("ran"), "the command not to run");
    let message = outcome.stderr.to_lowercase();
    for mention in mentions {
        outcome.assert_that(message.contains(mention), &format!("a mention of {mention:?}"));
    }
    outcome.assert_that(!message.contains("panicked"), "a message, not a panic");
    outcome.assert_that(outcome.stdout.is_empty(), "nothing on stdout");
    assert_nothing_left(lab);
}

#[test]
fn a_bad_rule_is_quoted() {
    let lab = Lab::with_dns_only();
    for (flag, rule) in [
        ("--allow", "exa mple.com"),
        ("--allow", "example.com:70000"),
        ("--allow", "example.com:90-80"),
        ("--allow", "ex*ample.com"),
        ("--allow", "*.com"),
        ("--allow", "10.0.0.0/33"),
        ("--allow", "https://example.com/path"),
        ("--allow", "@no-such-preset"),
        ("--deny", "example.com:http"),
        ("--listen", "somewhere:else"),
    ] {
        assert_refused(&lab, lab.bare(["egress-run", flag, rule]), &[rule]);
    }
}

#[test]
fn a_bad_flag_is_named() {
    let lab = Lab::with_dns_only();
    for (flags, mention) in [
        (["--alow", "example.com"], "--alow"),
        (["--user", "no-such-user"], "no-such-user"),
        (["--policy", "missing.toml"], "missing.toml"),
        (["--allow-file", "missing.txt"], "missing.txt"),
        (["--log", "/no/such/folder/log"], "/no/such/folder/log"),
        (["--write", "/no/such/folder"], "/no/such/folder"),
    ] {
        assert_refused(&lab, lab.bare(["egress-run"]).args(flags), &[mention]);
    }
}

#[test]
fn a_missing_command_is_refused() {
    let lab = Lab::with_dns_only();
    lab.bare(["egress-run", "--allow", "example.com"]).run().assert_code(125);
}

#[test]
fn a_bad_file_is_named_with_its_line_and_cause() {
    let lab = Lab::with_dns_only();
    for (flag, content, cause) in [
        ("--policy", "allow = []\n\nalow = ['example.com']\n", "alow"),
        ("--policy", "allow = [\n  'example.com',\n  '*.com',\n]\n", "*.com"),
        ("--policy", "deny = []\n\nallow = 7\n", "expected"),
        ("--allow-file", "example.com\n# fine\nexample.com:x\n", "example.com:x"),
    ] {
        lab.write("rules", content);
        assert_refused(&lab, lab.bare(["egress-run", flag, "rules"]), &["rules:3", cause]);
    }
}

#[test]
fn a_dash_is_not_taken_for_the_logs_name() {
    let lab = Lab::with_dns_only();
    assert_refused(&lab, lab.bare(["egress-run", "--log", "-"]), &["--log", "/dev/stderr"]);
}

#[test]
fn an_ordinary_user_with_no_sudo_is_told_what_is_needed() {
    let lab = Lab::with_dns_only();
    lab.overlay("/usr/bin");
    lab.bare(["rm", "-f", "/usr/bin/sudo"]).run().assert_success();
    assert_refused(&lab, lab.bare(["egress-run"]).user(User::Ordinary), &["root", "sudo"]);
}

#[test]
fn a_user_whom_sudo_refuses_gets_our_own_status() {
    let lab = Lab::with_dns_only();
    lab.write("/etc/sudoers", "Defaults !syslog, !authenticate, !mail_no_user\n");
    assert_refused(&lab, lab.bare(["egress-run"]).user(User::Ordinary), &["sudo"]);
}

#[test]
fn root_with_no_capabilities_is_told_what_is_needed() {
    let lab = Lab::with_dns_only();
    let powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all", "egress-run"];
    assert_refused(&lab, lab.bare(powerless), &["cap"]);
}

#[test]
fn a_machine_with_no_cgroup2_is_told_to_mount_it() {
    let lab = Lab::with_dns_only();
    lab.on_host(|| umount2("/sys/fs/cgroup", MntFlags::MNT_DETACH)).unwrap();
    assert_refused(&lab, lab.bare(["egress-run"]), &["cgroup2", "mount"]);
}

#[test]
fn a_kernel_that_rejects_a_program_stops_the_run() {
    let lab = Lab::with_dns_only();
    let launch = lab.bare(["probe", "rejecting-programs", "egress-run"]);
    assert_refused(&lab, launch, &["kernel", "program"]);
}

#[test]
fn a_failed_attach_stops_the_run() {
    let lab = Lab::with_dns_only();
    lab.bare(["probe", "occupy"]).args([lab.cgroup()]).run().assert_success();
    assert_refused(&lab, lab.bare(["egress-run"]), &["attach"]);
}

#[test]
fn a_sandbox_inside_a_sandbox_is_refused() {
    let lab = Lab::with_dns_only();
    for user in User::BOTH {
        let nested = lab.guarded(ALLOW_LISTED, ["egress-run", "--allow", "@public"]);
        assert_refused(&lab, nested.user(user), &["sandbox"]);
    }
}
