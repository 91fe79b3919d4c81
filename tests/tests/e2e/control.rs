//! Looking at a running sandbox and changing its policy, from outside.

use std::sync::atomic::{AtomicBool, Ordering};

use egress_tests::plan::*;
use egress_tests::{Lab, Log, User, wait_until};

use crate::support::live::*;
use crate::support::*;

#[test]
fn allow_and_revoke_take_effect_and_show_in_the_log() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "listed.example:7000");
    let id = only_id(&lab);
    egress(&lab, &["ps"]).assert_stdout_has(&id).assert_stdout_has("probe");
    let mut following = lab.bare(["egress", "log", "-f", &id[..4]]).spawn();
    following.read_until("\"start\"");
    probe.expect("echo unlisted.example:7000", "unresolved");
    following.read_until("not-listed");

    egress(&lab, &["allow", "probe", "unlisted.example:7000"]).assert_success();
    probe.open("unlisted.example:7000");
    egress(&lab, &["revoke", &id, "listed.example"]).assert_success();
    assert!(still_echoes(&mut probe));
    egress(&lab, &["revoke", &id, "unlisted.example"]).assert_success().assert_stderr_has("cut: 1");
    assert!(!still_echoes(&mut probe));
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");

    for (call, cause) in [
        (["revoke", &id, "never.example"], "no such allow rule"),
        (["allow", &id, "*.com"], "*.com"),
        (["allow", "nobody", LISTED], "no sandbox of yours"),
    ] {
        egress(&lab, &call).assert_code(2).assert_stderr_has(cause);
    }
    egress(&lab, &["detach", &id]).assert_code(2).assert_stderr_has("only what was attached");

    probe.finish().assert_success();
    let log = Log::parse(following.finish().stdout);
    assert_eq!((log.events("policy").count(), log.events("end").count()), (3, 1), "{}", log.text);
}

#[test]
fn revoke_has_cut_a_download_by_the_time_it_returns() {
    for scheme in ["https", "http"] {
        let lab = Lab::new();
        let endless = format!("{scheme}://{LISTED}/bytes/{}", 1_u64 << 40);
        let curl = ["curl", "-sS", "--limit-rate", "2M", "-o", "download", &endless];
        let download = lab.guarded(ALLOW_LISTED, curl).spawn();
        wait_until("the download runs", || lab.exists("download"));
        let connections = || {
            let listed = lab.bare(["ss", "-Htn", "state", "established"]).run();
            listed.assert_success().stdout.lines().count()
        };
        assert!(connections() > 0);

        egress(&lab, &["revoke", "curl", LISTED]).assert_success();
        assert_eq!(connections(), 0, "over {scheme}");
        download.finish().assert_failure().assert_denied("not-listed");
    }
}

#[test]
fn reloads_under_load_fail_no_connection_that_both_policies_allow() {
    const ROUNDS: usize = 30;
    let lab = Lab::new();
    let shared = "*.wild.example:7000,listed.example,listed.example:7000";
    let mut probe = probe_allowing(&lab, shared);
    let id = only_id(&lab);
    probe.open("listed.example:7000");

    let reloading = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let others = ["only-v4.example:7000", "unlisted.example,10.1.0.0/16:*"];
            let reload =
                |other| egress(&lab, &["reload", &id, "--allow", shared, "--allow", other]);
            let outcomes: Vec<_> = others.into_iter().cycle().take(ROUNDS).map(reload).collect();
            reloading.store(false, Ordering::Relaxed);
            outcomes.iter().for_each(|outcome| _ = outcome.assert_success());
        });
        while reloading.load(Ordering::Relaxed) {
            probe.expect("storm %.wild.example:7000 4 10", "ok");
            probe.expect("get listed.example:80", "200");
        }
    });
    assert!(still_echoes(&mut probe));
    let outcome = probe.finish();
    outcome.assert_success().assert_no_denial();
    assert_eq!(outcome.log.events("policy").count(), ROUNDS);
}

#[test]
fn reload_reads_the_file_again_and_a_bad_one_leaves_the_old_policy() {
    let lab = Lab::new();
    let write = |rule: &str| lab.write("/srv/policy.toml", format!("allow = ['{rule}']"));
    write("listed.example:7000");
    let mut probe = lab.guarded(["--policy", "/srv/policy.toml"], ["probe"]).probe();
    probe.open("listed.example:7000");

    write("unlisted.example:70000");
    let refused = egress(&lab, &["reload", "probe"]);
    refused.assert_code(2).assert_stderr_has("old policy stays").assert_stderr_has("policy.toml");
    write("unlisted.example:7000");
    assert!(still_echoes(&mut probe));
    probe.expect("echo unlisted.example:7000", "unresolved");

    egress(&lab, &["reload", "probe"]).assert_success();
    assert!(!still_echoes(&mut probe));
    probe.expect("echo unlisted.example:7000", "ok");
}

#[test]
fn neither_a_sandbox_nor_another_user_can_change_a_policy() {
    const WIDEN: &str = r#"{"Allow":{"allow":["unlisted.example:7000"]}}"#;
    let lab = Lab::new();
    let target = Target::new(&lab, "agent");
    let mut probe = target.probe();
    let id = target.attach(&[]);
    let socket = format!("/run/egress/{id}/control");
    let widen = ["probe", "unix-say", &socket, WIDEN];

    for attempt in [
        lab.bare(widen).user(User::Ordinary),
        lab.guarded(NO_FLAGS, widen),
        target.job(&[], "").args(widen),
    ] {
        let outcome = attempt.run();
        let is_refused = outcome.stdout.starts_with('E') || outcome.stdout.contains("from inside");
        outcome.assert_that(is_refused, "a refusal");
    }
    let as_user = |call: &[&str]| lab.bare(["egress"]).args(call).user(User::Ordinary).run();
    as_user(&["log", &id]).assert_code(2).assert_stderr_has("another user");
    as_user(&["detach", &id]).assert_code(2).assert_stderr_has("only root");
    let listed = as_user(&["ps"]);
    listed.assert_success().assert_that(!listed.stdout.contains(&id), "no sandbox of root's");
    probe.expect("echo unlisted.example:7000", "unresolved");

    lab.bare(widen).run().assert_stdout_has("Changed");
    probe.expect("echo unlisted.example:7000", "ok");
}

#[test]
fn a_denials_flag_can_be_pasted_into_a_running_sandbox() {
    let lab = Lab::new();
    let mut probe = lab.guarded(["--allow", LISTED], ["probe"]).probe();
    assert_ne!(probe.ask(format!("get {INTRANET}:80")), "200");
    let paste = ["egress", "allow", "probe", "--allow-private", INTRANET, "--allow", UNLISTED];
    lab.bare(paste).run().assert_success();
    for name in [INTRANET, UNLISTED, LISTED] {
        probe.expect(format!("get {name}:80"), "200");
    }
}
