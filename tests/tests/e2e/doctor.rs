//! `egress doctor`.

use egress_tests::{Lab, User};

#[test]
fn every_layer_is_tried_and_holds() {
    let lab = Lab::new();
    let mut tap = lab.tap();
    let outcome = lab.bare(["egress", "doctor"]).run();
    outcome.assert_success().assert_stdout_has("This machine enforces.");
    let passed = outcome.stdout.lines().filter(|line| line.starts_with("ok ")).count();
    assert_eq!(passed, 13, "{outcome}");
    assert!(!tap.saw("doctor"));
}

#[test]
fn a_kernel_that_refuses_the_programs_is_named_with_the_fix() {
    let outcome = Lab::new().bare(["probe", "rejecting-programs", "egress", "doctor"]).run();
    outcome.assert_failure().assert_stdout_has("FAIL").assert_stdout_has("Linux 6.1 or later");
}

#[test]
fn a_user_who_cannot_become_root_is_told_so() {
    let outcome = Lab::new().bare(["egress", "doctor"]).user(User::Ordinary).run();
    outcome.assert_failure().assert_stdout_has("needs root");
}
