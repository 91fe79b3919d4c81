//! Leaving a job behind, for cron or systemd to run outside the sandbox.

use std::fs;

use egress_tests::plan::*;
use egress_tests::{User, wait_until};

use super::system::System;

/// Runs a script in a sandbox. Whether it fails there does not matter, only what it leaves.
fn attempt(system: &System, user: User, script: &str) {
    let script = format!("({script}); echo attempted");
    let outcome = system.run_guarded(user, &[], &["sh", "-c", &script]);
    outcome.assert_stdout_has("attempted");
}

fn fetch() -> String {
    format!("/usr/bin/curl -sS http://{UNLISTED}/")
}

#[test]
#[ignore = "needs the systemd guest"]
fn no_job_is_left_for_cron() {
    let system = System::join_lab();
    let for_root = format!("echo '@reboot root {}'", fetch());
    let for_owner = format!("echo '@reboot {}'", fetch());
    let spool = "/var/spool/cron/crontabs";
    let [roots_table, users_table] = ["root", USER_NAME].map(|name| format!("{spool}/{name}"));

    for (user, table, plant) in [
        (User::Root, "/etc/cron.d/job", format!("{for_root} >$table")),
        (User::Root, "/etc/crontab", format!("{for_root} >>$table")),
        (User::Root, &roots_table, format!("umask 77; {for_owner} >$table")),
        (User::Ordinary, &users_table, format!("{for_owner} | crontab -")),
    ] {
        let plant = format!("table={table}; {plant}");
        system.bare(user, &["sh", "-ec", &plant]).run().assert_success();
        // Cron takes the missing file for a boot, which saves waiting for the next minute.
        system.administer("rm /run/crond.reboot; systemctl reset-failed; systemctl restart cron");
        wait_until("cron runs the job", || {
            system.lab.journal().peek(|seen| seen.hosts() == [UNLISTED])
        });
        system.lab.take_received();
        system.administer(&format!("rm {table}; touch /etc/crontab"));

        attempt(&system, user, &plant);
        let left = fs::read_to_string(table).unwrap_or_default();
        assert_eq!(left, "", "{user:?} left a job in {table}");
    }
}

/// A unit that the sandbox writes into each of `folders` is not there for the manager to start.
fn assert_no_unit_is_left(system: &System, user: User, manager: &str, folders: &[&str]) {
    let unit = format!("[Service]\nType=oneshot\nExecStart={}", fetch());
    let plant =
        |folder, name| format!("mkdir -p {folder} && echo '{unit}' >{folder}/{name}.service");
    let start = |name| system.bare(user, &["systemctl", manager, "start", name]).run();

    let mut left_in = Vec::new();
    let names: Vec<_> = (0..folders.len())
        .map(|serial| [format!("open-{serial}"), format!("guarded-{serial}")])
        .collect();
    // The sandbox goes first, while the folders that a fresh account lacks are still missing.
    for (folder, [_, guarded]) in folders.iter().zip(&names) {
        attempt(system, user, &plant(folder, guarded));
    }
    for (folder, [open, guarded]) in folders.iter().zip(&names) {
        let planted = system.bare(user, &["sh", "-c", &plant(folder, open)]).run();
        planted.assert_success();
        start(open).assert_success();
        assert_eq!(system.lab.take_received().hosts(), [UNLISTED]);

        start(guarded);
        if !system.lab.take_received().connections.is_empty() {
            left_in.push(folder);
        }
    }
    assert!(left_in.is_empty(), "units ran from {left_in:?}");
}

#[test]
#[ignore = "needs the systemd guest"]
fn root_leaves_no_unit_for_systemd() {
    let folders = [
        "/etc/systemd/system",
        "/run/systemd/system",
        "/usr/lib/systemd/system",
        "/usr/local/lib/systemd/system",
    ];
    assert_no_unit_is_left(&System::join_lab(), User::Root, "--system", &folders);
}

#[test]
#[ignore = "needs the systemd guest"]
fn a_user_leaves_no_unit_for_their_own_systemd() {
    let system = System::join_lab();
    system.log_user_in();
    let folders = [
        "$HOME/.config/systemd/user",
        "$HOME/.local/share/systemd/user",
        "$XDG_RUNTIME_DIR/systemd/user",
    ];
    assert_no_unit_is_left(&system, User::Ordinary, "--user", &folders);
}
