//! `egress learn` on a whole job.

use egress_tests::Lab;
use egress_tests::plan::*;

use super::tools::{publish_package, publish_repository};
use crate::learn::{POLICY, learn, rules_in_force, under_the_policy};

#[test]
fn a_clone_and_an_install_run_under_what_was_learned_and_nothing_else_does() {
    let lab = Lab::new();
    publish_repository(&lab);
    let install = publish_package(&lab, ALIAS);
    let job = format!(
        "cd $(mktemp -d) && git clone https://{LISTED}/files/repository.git && {install} && \
         cat repository/file installed/sample.py"
    );
    learn(&lab, &["-o", POLICY], &job).run().assert_success();
    let policy = lab.read(POLICY);
    assert!(policy.starts_with("# Learned from: sh\n"), "{policy}");
    for (site, program) in [(LISTED, "git-remote-http"), (ALIAS, "python3")] {
        let is_credited =
            |line: &str| line.contains(site) && line.ends_with(&format!("# {program}"));
        assert!(policy.lines().any(is_credited), "{policy}");
    }

    let outcome = under_the_policy(&lab, &job);
    outcome.assert_success().assert_stdout_has("content\nANSWER = 42").assert_no_denial();
    assert_eq!(rules_in_force(&outcome), ["allow alias.example:443", "allow listed.example:443"]);

    lab.take_received();
    for other in [
        format!("https://{UNLISTED}/"),
        format!("http://{LISTED}/"),
        format!("https://{LISTED}:8443/"),
        format!("--connect-to ::{LISTED}: https://{NEIGHBOUR}/"),
        "https://edge.cdn.example/".to_owned(),
        "http://localhost:8080/".to_owned(),
    ] {
        under_the_policy(&lab, &format!("curl -sS {other}")).assert_failure();
    }
    assert_eq!(lab.take_received().hosts(), [""; 0]);
}
