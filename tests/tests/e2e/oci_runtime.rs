//! What `egress oci-runtime` refuses before the real runtime is called. `echo` stands in for that
//! runtime here; `containers` has the real ones.

use egress_tests::{Lab, Outcome};
use serde_json::{Value, json};

fn call(lab: &Lab, words: &str) -> Outcome {
    let runtime = "egress oci-runtime --runtime /bin/echo --log /tmp/log --log-format json";
    lab.bare(runtime.split(' ')).args(words.split_whitespace()).run()
}

fn create(lab: &Lab, flags: &str, annotation: Option<&str>) -> Outcome {
    let config = json!({"process": {}, "annotations": {"egress.policy": annotation}});
    lab.write("/srv/bundle/config.json", config.to_string());
    call(lab, &format!("{flags} create --bundle /srv/bundle c1"))
}

#[track_caller]
fn assert_refused(lab: &Lab, outcome: Outcome, cause: &str) {
    outcome.assert_code(2).assert_that(outcome.stdout.is_empty(), "the runtime not to be called");
    let log = lab.read("/tmp/log");
    let last: Value = serde_json::from_str(log.lines().last().unwrap()).unwrap();
    assert!(last["level"] == "error" && last["msg"].as_str().unwrap().contains(cause), "{last}");
}

#[test]
fn a_container_is_created_only_with_a_sound_policy_that_root_alone_can_change() {
    let lab = Lab::with_dns_only();
    for file in ["/etc/egress/a.toml", "/etc/egress/b.toml", "/srv/outside.toml", "/tmp/p.toml"] {
        lab.write(file, "allow = ['listed.example']");
    }
    lab.write("/etc/egress/bad.toml", "alow = []");

    let passed_on = "--log /tmp/log --log-format json create --bundle /srv/bundle c1\n";
    assert_eq!(create(&lab, "", Some("a.toml")).assert_success().stdout, passed_on);
    assert_eq!(create(&lab, "--policy /srv/outside.toml", None).assert_success().stdout, passed_on);
    for (flags, annotation, cause) in [
        ("", None, "has no policy"),
        ("", Some("bad.toml"), "alow"),
        ("", Some("/srv/outside.toml"), "names no file in /etc/egress"),
        ("", Some("../../srv/outside.toml"), "names no file in /etc/egress"),
        ("--policy /etc/egress/a.toml", Some("b.toml"), "cannot name another"),
        ("--policy /tmp/p.toml", None, "/tmp must belong to root, and be writable by nobody else"),
    ] {
        assert_refused(&lab, create(&lab, flags, annotation), cause);
    }
}

#[test]
fn a_command_that_would_start_a_container_unenforced_is_refused() {
    let lab = Lab::with_dns_only();
    call(&lab, "--version").assert_success().assert_stdout_has("--version");
    call(&lab, "kill c1 9").assert_success().assert_stdout_has("kill c1 9");
    for words in ["run c1", "restore c1", "--unknown-flag value create c1"] {
        assert_refused(&lab, call(&lab, words), "is not supported");
    }
}
