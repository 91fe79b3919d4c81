//! An ordinary user who types plain `egress-run`, with Debian's sudo and its default settings.

use std::fs;

use egress_tests::User;
use egress_tests::plan::*;

use super::system::System;

const GRANT: &str = "/etc/sudoers.d/ordinary-user";
const SUDO_LOG: &str = "/var/log/sudo.log";
const API_KEY: &str = "key with spaces, 'quotes' and $dollars";

#[test]
#[ignore = "needs the systemd guest"]
fn the_callers_path_and_environment_survive_sudo() {
    let system = System::join_lab();
    let agent = format!(
        "#!/bin/sh
        id -un; pwd; printenv HOME PATH API_KEY
        curl -sS -o /dev/null https://{LISTED}/ && ! curl -s http://{UNLISTED_V4}/"
    );
    system.administer(&format!(
        "echo 'Defaults logfile={SUDO_LOG}, loglinelen=0' >{GRANT}
        echo '{USER_NAME} ALL=(ALL:ALL) NOPASSWD: ALL' >>{GRANT}
        mkdir {HOME}/bin
        echo '{agent}' >{HOME}/bin/my-agent
        chmod +x {HOME}/bin/my-agent"
    ));
    let path = format!("{HOME}/bin:/usr/bin:/bin");
    let run = |command| {
        let job = system.bare(User::Ordinary, command);
        job.env("PATH", &path).env("API_KEY", API_KEY).run()
    };

    let plain_sudo = run(&["sudo", "env"]);
    let survived = plain_sudo.stdout.contains(API_KEY) || plain_sudo.stdout.contains(&path);
    plain_sudo.assert_success().assert_that(!survived, "sudo alone to drop both");

    let outcome = run(&["egress-run", "--allow", LISTED, "--", "my-agent"]);
    fs::remove_file(GRANT).expect("take sudo away again");
    let expected = format!("{USER_NAME}\n{HOME}\n{HOME}\n{path}\n{API_KEY}\n");
    outcome
        .assert_success()
        .assert_that(outcome.stdout == expected, &expected)
        .assert_stderr_has(UNLISTED_V4);
    assert_eq!(system.lab.take_received().hosts(), [LISTED]);

    let logged = fs::read_to_string(SUDO_LOG).expect("read sudo's log");
    assert!(logged.contains("egress-run"), "sudo was not used: {logged}");
    assert!(!logged.contains("dollars"), "sudo logged the key: {logged}");
}

#[test]
#[ignore = "needs the systemd guest"]
fn a_user_whom_sudo_refuses_runs_nothing() {
    let system = System::join_lab();
    let fetch = ["curl", "-sS", &format!("http://{LISTED}/")];

    system.bare(User::Ordinary, &fetch).run().assert_success();
    assert_eq!(system.lab.take_received().hosts(), [LISTED]);

    let wrapper = system.bare(User::Ordinary, &["egress-run", "--allow", LISTED, "--"]);
    let outcome = wrapper.args(fetch).run();
    outcome.assert_code(125).assert_stderr_has("sudo");
    system.lab.take_received().assert_nothing();
}
