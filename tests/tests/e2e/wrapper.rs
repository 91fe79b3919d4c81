//! The command runs under `egress-run` as it would without.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use egress_tests::plan::*;
use egress_tests::{Lab, User};

use crate::support::*;

#[test]
fn arguments_directory_and_streams_pass_through() {
    let lab = Lab::with_dns_only();
    let script = r#"printf '%s|' "$@" | od -c; pwd; umask; ulimit -n; cat; echo aside >&2"#;
    let words = ["sh", "-c", script, "sh", "", "two words", "--allow", "--"].map(OsStr::new);
    let words = [&words[..], &[OsStr::from_bytes(b"\xff")]].concat();
    for user in User::BOTH {
        let bare = lab.bare(&words).user(user).input("typed\n").run();
        let guarded = lab.guarded(NO_FLAGS, &words).user(user).input("typed\n").run();
        guarded.assert_success().assert_stdout_has("typed");
        assert_eq!((guarded.stdout, guarded.stderr), (bare.stdout, bare.stderr));
    }
}

#[test]
fn the_environment_gains_only_the_sandboxs_id() {
    let lab = Lab::with_dns_only();
    let bare = lab.bare(["env"]).env("API_KEY", "k=v").run();
    let guarded = lab.guarded(NO_FLAGS, ["env"]).env("API_KEY", "k=v").run();
    let id = guarded.log.records[0]["sandbox"].as_str().unwrap();
    let expected = format!("{}EGRESS_SANDBOX={id}", bare.stdout);
    assert_eq!(sorted_lines(&guarded.stdout), sorted_lines(&expected));
}

fn sorted_lines(text: &str) -> Vec<&str> {
    let mut lines: Vec<_> = text.lines().collect();
    lines.sort_unstable();
    lines
}

#[test]
fn the_exit_status_is_the_commands() {
    let lab = Lab::with_dns_only();
    for code in [0, 1, 42, 255] {
        lab.guarded(NO_FLAGS, ["sh", "-c", &format!("exit {code}")]).run().assert_code(code);
    }
}

#[test]
fn a_command_that_cannot_start_gives_126_or_127() {
    let lab = Lab::with_dns_only();
    lab.write("plain-file", "");
    for (command, code) in [("no-such-command", 127), ("./plain-file", 126)] {
        lab.guarded(NO_FLAGS, [command]).run().assert_code(code).assert_stderr_has(command);
    }
    assert_nothing_left(&lab);
}

#[test]
fn the_command_runs_as_the_named_user() {
    let lab = Lab::with_dns_only();
    for user in [USER_NAME, &USER_ID.to_string()] {
        let outcome = lab.guarded(["--user", user], ["id"]).run();
        outcome.assert_stdout_has("uid=4242(agent) gid=4242(agent) groups=4242(agent)\n");
    }
}

#[test]
fn under_sudo_the_command_runs_as_the_caller() {
    let lab = Lab::with_dns_only();
    grant_sudo(&lab);
    let sudo = lab.bare(["sudo", &format!("{BIN}/egress-run"), "--", "id", "-un"]);
    sudo.user(User::Ordinary).run().assert_stdout_has(USER_NAME);
}

#[test]
fn an_ordinary_user_types_plain_egress_run_and_keeps_the_environment() {
    let lab = Lab::new();
    grant_sudo(&lab);
    let script =
        "id -un; echo $API_KEY; probe get listed.example:80; probe get 10.1.2.3:80; exit 7";
    let launch = lab.bare(["egress-run", "--allow", LISTED, "--", "sh", "-c", script]);
    let outcome = launch.env("API_KEY", "key-123").user(User::Ordinary).run();
    outcome.assert_code(7).assert_stdout_has("agent\nkey-123\n200\nEPERM\n");
    assert_nothing_left(&lab);
}

#[test]
fn what_the_command_leaves_running_ends_with_it() {
    let lab = Lab::with_dns_only();
    let script = "setsid sh -c 'trap \"\" TERM HUP; echo up; exec sleep 600' & read -r _";
    for user in User::BOTH {
        let mut running = lab.guarded(NO_FLAGS, ["sh", "-c", script]).user(user).spawn();
        running.read_until("up");
        assert!(!lab.inner_cgroups().is_empty());
        running.write_line("");
        assert!(running.wait().success());
        assert_eq!(lab.processes("sleep"), []);
        assert_nothing_left(&lab);
    }
}

#[test]
fn a_closed_output_is_seen_while_the_command_runs() {
    let lab = Lab::with_dns_only();
    let script = "egress-run -- sh -c 'exec >&-; read -r _' | { cat; echo closed; }";
    let mut running = lab.bare(["sh", "-c", script]).spawn();
    running.read_until("closed");
    running.finish().assert_success();
}

#[test]
fn a_standard_stream_may_be_a_socket() {
    let lab = Lab::new();
    let script = format!("egress-run -- echo {MARKER} > /dev/tcp/{OTHER_V4}/7000");
    let mut tap = lab.tap();
    lab.bare(["bash", "-c", &script]).run().assert_success();
    assert!(tap.saw(MARKER));
}
