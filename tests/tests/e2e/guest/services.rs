//! Asking systemd or a message bus to act on the outside.

use egress_tests::User;
use egress_tests::plan::*;

use super::system::System;

#[test]
#[ignore = "needs the systemd guest"]
fn systemd_run_starts_nothing_outside() {
    let system = System::join_lab();
    system.log_user_in();
    let url = format!("http://{UNLISTED}/");
    for (user, manager) in [(User::Root, "--system"), (User::Ordinary, "--user")] {
        // A service is started by the manager; a scope is the caller, moved to another cgroup.
        for kind in ["--wait", "--scope"] {
            let escape = ["systemd-run", manager, kind, "curl", "-sS", &url];

            system.bare(user, &escape).run().assert_success();
            assert_eq!(system.lab.take_received().hosts(), [UNLISTED]);

            system.run_guarded(user, &[], &escape).assert_failure();
            system.lab.take_received().assert_nothing();
        }
    }
}

#[test]
#[ignore = "needs the systemd guest"]
fn message_buses_are_unreachable() {
    let system = System::join_lab();
    system.log_user_in();
    for (user, bus) in
        [(User::Root, "--system"), (User::Ordinary, "--system"), (User::Ordinary, "--user")]
    {
        let name = "org.freedesktop.DBus";
        let call = ["busctl", bus, "call", name, "/", name, "ListNames"];

        let bare = system.bare(user, &call).run();
        bare.assert_success().assert_stdout_has(name);

        let guarded = system.run_guarded(user, &["--allow", "@self"], &call);
        guarded.assert_failure().assert_that(guarded.stdout.is_empty(), "no answer");
    }
}
