//! `egress why`.

use egress_tests::plan::*;
use egress_tests::servers::mock_dns::Reply;
use egress_tests::{Lab, User};

use crate::gate::{HOSTILE_NAME, HOSTILE_NAME_AS_TEXT};
use crate::support::*;

#[test]
fn it_lists_each_denial_up_to_the_last_with_its_flag() {
    let lab = Lab::new();
    let script = format!(
        "{{ curl https://{UNLISTED}/; curl https://{UNLISTED}/; curl https://{LISTED}/; \
            probe connect {METADATA_V4}:80; probe connect {PRIVATE_V4}:5432; }} > /dev/null 2>&1; \
         egress why"
    );
    for user in User::BOTH {
        let outcome = lab.guarded(ALLOW_LISTED, ["sh", "-c", &script]).user(user).run();
        assert_eq!(
            outcome.assert_success().stdout,
            "denied the lookup of unlisted.example for curl: not-listed. \
             To allow it: --allow unlisted.example\n\
             denied 169.254.169.254:80 for probe: metadata \
             (it hands out this machine's cloud credentials)\n\
             denied 10.1.2.3:5432 for probe: private. To allow it: --allow 10.1.2.3:5432\n"
        );
    }
}

#[test]
fn asking_is_no_denial_and_does_not_leave_the_machine() {
    let lab = Lab::with_dns_only();
    let outcome = lab.guarded(NO_FLAGS, ["egress", "why"]).run();
    outcome.assert_success().assert_stdout_has("Nothing has been denied").assert_no_denial();
    assert_eq!(lab.dns_queries(), [""; 0]);
}

#[test]
fn it_keeps_the_latest_of_many_long_denials() {
    let lab = Lab::with_dns_only();
    let long = vec!["x".repeat(60); 3].join(".");
    let script = format!("seq -f 'resolve n%g.{long}.example' 40 | probe > /dev/null; egress why");
    let outcome = lab.guarded(NO_FLAGS, ["sh", "-c", &script]).run();
    let lines: Vec<_> = outcome.assert_success().stdout.lines().collect();
    assert_eq!(lines.len(), 32);
    assert!(lines[31].ends_with(&format!("--allow n40.{long}.example")), "{outcome}");
}

#[test]
fn a_process_name_stays_text() {
    let lab = Lab::with_dns_only();
    let script = format!("{}; egress why", HOSTILE_NAME[2]);
    lab.guarded(NO_FLAGS, ["bash", "-c", &script]).run().assert_stdout_has(HOSTILE_NAME_AS_TEXT);
}

#[test]
fn outside_it_says_where_to_look_whatever_a_local_resolver_answers() {
    let lab = Lab::with_dns_only();
    let assert_outside = || {
        let outcome = lab.bare(["egress", "why"]).run();
        outcome.assert_failure().assert_stderr_has("not inside a sandbox");
    };
    assert_outside();
    lab.mock_dns(|_| Reply::Records(Vec::new()));
    let forward = format!("dnsmasq -C /dev/null --pid-file= -u root -z -a 127.0.0.1 -S {MOCK_DNS}");
    lab.bare(forward.split(' ')).run().assert_success();
    assert_outside();
}
