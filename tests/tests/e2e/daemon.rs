//! The daemon: sandboxes for ordinary users, new keepers for attached ones, and metrics.

use egress_tests::plan::*;
use egress_tests::{Job, Lab, Probe, Running, User, wait_until};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::support::live::*;
use crate::support::*;

const SOCKET: &str = "/run/egress/daemon.sock";
const RULES: &str = "listed.example,listed.example:7000,*.wild.example:7000";

pub fn start_daemon(lab: &Lab, flags: &[&str]) -> Running {
    let daemon = lab.bare(["egress", "daemon"]).args(flags).spawn();
    wait_until("the daemon answers", || say(lab, User::Root, &[json!(null)]).contains("Failed"));
    daemon
}

fn kill(mut daemon: Running) {
    daemon.signal(Signal::SIGKILL);
    daemon.wait();
}

/// The daemon's answers to messages that `egress-run` would never send.
fn say(lab: &Lab, user: User, messages: &[Value]) -> String {
    let probe = lab.bare(["probe", "unix-say", SOCKET]).args(messages.iter().map(Value::to_string));
    probe.user(user).run().stdout
}

/// A request that claims to come from root.
fn start_message(target: Value) -> Value {
    let spec = json!({
        "target": target, "label": "forged", "owner": 0, "resolv_conf": "", "hosts": "",
        "unix_servers": [], "grace": 1,
    });
    json!({"Start": [spec, {}]})
}

/// Plain `egress-run`, typed by the ordinary user, who has no sudo.
fn users_run(lab: &Lab, command: &[&str]) -> Job {
    lab.bare(["egress-run", "--allow", RULES, "--"]).args(command).user(User::Ordinary)
}

/// The probe's open connection has lasted, a new name can be looked up, and nothing has opened.
#[track_caller]
fn assert_as_before(probe: &mut Probe, new_label: &str) {
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    assert!(still_echoes(probe));
    wait_until("lookups work", || probe.ask(format!("echo {new_label}.{WILD}:7000")) == "ok");
    probe.expect("get listed.example:80", "200");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    assert!(still_echoes(probe));
}

#[test]
fn an_ordinary_user_runs_a_command_with_no_sudo() {
    let lab = Lab::new();
    let script = "id -u; curl -sS https://listed.example/ && ! curl -s https://unlisted.example/";
    lab.bare(["curl", "https://unlisted.example/"]).user(User::Ordinary).run().assert_success();
    assert_eq!(lab.take_received().hosts(), [UNLISTED]);
    users_run(&lab, &["sh", "-c", script]).run().assert_code(125);

    let _daemon = start_daemon(&lab, &[]);
    let outcome = users_run(&lab, &["sh", "-c", script]).run();
    outcome.assert_success().assert_stdout_has(&format!("{USER_ID}\nhello from {LISTED}"));
    outcome.assert_stderr_has("--allow unlisted.example");
    assert_eq!(lab.take_received().hosts(), [LISTED]);
    assert_nothing_left(&lab);
}

#[test]
fn in_a_cgroup_of_the_users_own_the_command_is_held_as_well() {
    let lab = Lab::new();
    lab.delegate_cgroup();
    let _daemon = start_daemon(&lab, &[]);
    let mut probe = users_run(&lab, &["probe"]).probe();
    let leave = format!("append-file {}/cgroup.procs 0", lab.cgroup().display());
    lab.bare(["probe"]).user(User::Ordinary).probe().expect(&leave, "ok");
    probe.expect_refusal(&leave);
    probe.expect("get listed.example:80", "200");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    probe.finish().assert_success();
    assert_nothing_left(&lab);
}

#[test]
fn a_user_controls_their_own_sandbox_and_nobody_elses() {
    let lab = Lab::new();
    let _daemon = start_daemon(&lab, &[]);
    let mut probe = users_run(&lab, &["probe"]).probe();
    let widen = ["egress", "allow", &only_id(&lab), "unlisted.example:7000"];

    let stranger = lab.bare(["setpriv", "--clear-groups", "--reuid=4243", "--regid=4243"]);
    stranger.args(widen).run().assert_code(2).assert_stderr_has("another user");
    users_run(&lab, &["env", "-u", "EGRESS_SANDBOX"]).args(widen).run().assert_code(2);
    probe.expect_refusal(format!("unix-hold {SOCKET}"));
    probe.expect("echo unlisted.example:7000", "unresolved");

    lab.bare(widen).user(User::Ordinary).run().assert_success();
    probe.expect("echo unlisted.example:7000", "ok");
}

#[test]
fn a_user_gains_no_file_and_no_privilege() {
    let lab = Lab::new();
    let _daemon = start_daemon(&lab, &[]);
    lab.bare(["sh", "-c", "umask 077; echo roots-secret >/srv/private"]).run().assert_success();
    for flag in ["--policy", "--allow-file", "--log"] {
        let run = lab.bare(["egress-run", flag, "/srv/private", "--", "true"]);
        run.user(User::Ordinary).run().assert_code(125).assert_stderr_has("Permission denied");
    }
    assert_eq!(lab.read("/srv/private"), "roots-secret\n");
    let as_root = lab.bare(["egress-run", "--user", "root", "--", "true"]).user(User::Ordinary);
    as_root.run().assert_code(125);

    let mut probe = users_run(&lab, &["probe"]).probe();
    probe.expect("read-file /srv/private", "EACCES");
    let worker = only_sandbox(&lab)["worker_pid"].to_string();
    let status = lab.read(&format!("/proc/{worker}/status"));
    assert!(status.contains(&format!("\nUid:\t{USER_ID}\t{USER_ID}\t")), "{status}");
    // The worker runs as the user and holds capabilities, so it must be out of their reach.
    let mut outside = lab.bare(["probe"]).user(User::Ordinary).probe();
    outside.expect(format!("trace {worker}"), "EPERM");
    outside.expect(format!("read-file /proc/{worker}/environ"), "EACCES");
}

#[test]
fn a_user_who_speaks_the_protocol_cannot_restrict_anybody_elses_process() {
    let lab = Lab::new();
    let _daemon = start_daemon(&lab, &[]);
    let target = Target::new(&lab, "victim");
    let mut victims = [
        target.probe(),
        lab.bare(["probe"]).probe(),
        lab.bare(["probe"]).user(User::Ordinary).probe(),
    ];
    let attach = start_message(
        json!({"Running": {"cgroup": target.cgroup, "vetting": "Partial", "gaps": []}}),
    );
    let command = start_message(json!("Command"));
    let enter = |victim: &Probe| json!({"Enter": victim.0.pid().as_raw()});

    for (messages, refusal) in [
        (vec![attach.clone()], "only root can attach"),
        (vec![command.clone(), enter(&victims[1])], "does not belong to the caller"),
        (vec![command.clone(), enter(&victims[2])], "not a child of the caller"),
        (vec![command.clone(), json!({"Enter": 0})], "no such process"),
        (vec![command, json!({"Freeze": true})], "no process was given"),
        (vec![enter(&victims[1])], "no sandbox was asked for"),
        (vec![json!("nonsense")], "unreadable message"),
    ] {
        let answer = say(&lab, User::Ordinary, &messages);
        assert!(answer.contains(refusal), "{messages:?} got {answer}");
    }
    for victim in &mut victims {
        victim.expect(format!("echo {UNLISTED_V4}:7000"), "ok");
    }
    assert_eq!(sandboxes(&lab), [] as [Value; 0]);
    assert_eq!(lab.inner_cgroups(), [std::path::Path::new(&target.cgroup)]);

    assert!(say(&lab, User::Root, &[attach]).contains("Attached"));
    victims[0].expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
}

#[test]
fn a_users_sandbox_outlives_the_daemon_and_its_worker() {
    let lab = Lab::new();
    let daemon = start_daemon(&lab, &[]);
    egress(&lab, &["daemon"]).assert_code(2).assert_stderr_has("another egress daemon");
    let mut probe = users_run(&lab, &["probe"]).probe();
    probe.open("listed.example:7000");

    kill(daemon);
    assert_as_before(&mut probe, "with-no-daemon");
    let _daemon = start_daemon(&lab, &[]);
    kill_supervisor(&lab, "worker");
    assert_as_before(&mut probe, "with-a-new-worker");
    users_run(&lab, &["true"]).run().assert_success();
    probe.finish().assert_success();
    assert_nothing_left(&lab);
}

#[test]
fn an_attached_sandbox_gets_a_new_keeper_and_keeps_its_live_policy() {
    let lab = Lab::new();
    let target = Target::new(&lab, "agent");
    let mut probe = target.probe();
    let id = target.attach(&["--allow", "unlisted.example:7000"]);
    egress(&lab, &["reload", &id, "--allow", RULES]).assert_success();
    probe.open("listed.example:7000");

    kill_supervisor(&lab, "worker");
    assert_as_before(&mut probe, "with-a-new-worker");

    kill_supervisor(&lab, "keeper");
    wait_until("the worker has gone too", || lab.processes("egress").is_empty());
    egress(&lab, &["ps"]).assert_stdout_has("unsupervised");
    probe.expect(format!("echo {UNLISTED_V4}:7000"), "EPERM");
    probe.expect(format!("echo {LISTED_V4}:7000"), "ok");

    let daemon = start_daemon(&lab, &[]);
    assert_as_before(&mut probe, "with-a-new-keeper");
    kill_supervisor(&lab, "keeper");
    assert_as_before(&mut probe, "with-a-third-keeper");

    kill(daemon);
    kill_supervisor(&lab, "keeper");
    wait_until("no supervisor is left", || lab.processes("egress").is_empty());
    egress(&lab, &["detach", "agent"]).assert_success();
    probe.expect("echo unlisted.example:7000", "ok");
}

#[test]
fn metrics_are_served_on_loopback_and_only_when_asked_for() {
    let lab = Lab::new();
    let listening = || lab.bare(["ss", "-Hltnp"]).run().stdout.contains("egress");
    let silent = start_daemon(&lab, &[]);
    assert!(!listening());
    kill(silent);
    let everywhere = egress(&lab, &["daemon", "--metrics", "0.0.0.0:9477"]);
    everywhere.assert_code(2).assert_stderr_has("loopback only");

    let _daemon = start_daemon(&lab, &["--metrics", "127.0.0.1:9477"]);
    assert!(listening());
    let mut probe = users_run(&lab, &["probe"]).probe();
    probe.expect(format!("connect {METADATA_V4}:80"), "EPERM");
    probe.expect(format!("resolve {MARKER}.example"), "unresolved");
    let scrape = || lab.bare(["curl", "-fsS", "http://127.0.0.1:9477/metrics"]).run().stdout;
    let id = only_id(&lab);
    let counted = format!(r#"_total{{sandbox="{id}",verdict="deny",reason="metadata"}} 1"#);
    wait_until("the denial is counted", || scrape().contains(&counted));
    let metrics = scrape();
    assert!(metrics.contains("\negress_sandboxes 1\n") && !metrics.contains(MARKER), "{metrics}");
}
