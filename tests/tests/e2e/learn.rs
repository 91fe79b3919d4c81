//! `egress learn`, with curl and the probe. `clients::learning` has a whole job.

use egress_tests::plan::*;
use egress_tests::{Job, Lab, Outcome, User};

pub const POLICY: &str = "egress.toml";
const FETCH: &str = "curl -sS https://listed.example/";

pub fn learn(lab: &Lab, flags: &[&str], script: &str) -> Job {
    lab.bare(["egress", "learn", "--user", USER_NAME]).args(flags).args(["--", "sh", "-c", script])
}

pub fn under_the_policy(lab: &Lab, script: &str) -> Outcome {
    lab.guarded(["--policy", POLICY], ["sh", "-c", script]).user(User::Ordinary).run()
}

/// The rules that a run was given, of every kind, as `allow listed.example:443`.
pub fn rules_in_force(outcome: &Outcome) -> Vec<String> {
    let start = outcome.log.events("start").next().expect("a start record");
    let keys = start["policy"].as_object().expect("a policy").iter();
    keys.flat_map(|(key, rules)| {
        let rules = rules.as_array().into_iter().flatten();
        rules.map(move |rule| format!("{key} {}", rule.as_str().expect("a rule")))
    })
    .collect()
}

#[test]
fn each_kind_of_traffic_gets_its_own_tight_rule() {
    let lab = Lab::new();
    let script = format!(
        "set -e; {FETCH}; curl -sS http://{ALIAS}/; probe echo {UNLISTED}:7000; \
         probe echo 93.184.219.1:7000; probe udp 93.184.219.1:7000 text; \
         printf 'listen 127.0.0.1:3000 text\\nconnect 127.0.0.1:3000\\n' | probe"
    );
    learn(&lab, &["-o", POLICY], &script).run().assert_success().assert_stderr_has("wrote");
    let outcome = under_the_policy(&lab, &script);
    let mut rules = rules_in_force(outcome.assert_success().assert_no_denial());
    rules.sort();
    let expected = [
        "93.184.219.1:7000",
        "93.184.219.1:7000/udp",
        "@self",
        "alias.example:80",
        "listed.example:443",
        "unlisted.example:7000",
    ];
    assert_eq!(rules, expected.map(|rule| format!("allow {rule}")), "{}", lab.read(POLICY));
}

#[test]
fn an_ordinary_user_learns_through_sudo_and_owns_the_file() {
    let lab = Lab::new();
    crate::support::grant_sudo(&lab);
    let learning = lab.bare(["egress", "learn", "-o", POLICY, "--"]).args(FETCH.split(' '));
    learning.user(User::Ordinary).run().assert_success();
    lab.bare(["stat", "-c", "%U", POLICY]).run().assert_stdout_has(USER_NAME);
    under_the_policy(&lab, FETCH).assert_success().assert_no_denial();
}

#[test]
fn internal_ranges_stay_shut_and_are_at_most_suggested() {
    let lab = Lab::new();
    let script = format!(
        "for host in {METADATA_V4} {PRIVATE_V4} {INTRANET} 127.0.0.1:8080 {REBINDING}:8080; do \
             curl -s http://$host/secret; \
         done; true"
    );
    assert_eq!(lab.bare(["sh", "-c", &script]).run().stdout.matches(SECRET).count(), 5);
    lab.take_received();
    learn(&lab, &["-o", POLICY], &script).run().assert_success().assert_stderr_has("metadata");
    lab.take_received().assert_nothing();

    let policy = lab.read(POLICY);
    assert!(policy.contains(INTRANET) && !policy.contains(METADATA_V4), "{policy}");
    assert_eq!(rules_in_force(&under_the_policy(&lab, "true")), [""; 0], "{policy}");
}

#[test]
fn an_existing_file_is_not_overwritten_and_nothing_runs() {
    let lab = Lab::new();
    lab.write(POLICY, "# Mine.\n");
    let outcome = learn(&lab, &["-o", POLICY], FETCH).run();
    outcome.assert_stderr_has("--merge").assert_that(!outcome.status.success(), "a failure");
    let outcome = learn(&lab, &["-o", "/usr/egress.toml"], FETCH).run();
    outcome.assert_stderr_has("cannot write").assert_that(!outcome.status.success(), "a failure");
    assert_eq!(lab.read(POLICY), "# Mine.\n");
    lab.take_received().assert_nothing();
}

#[test]
fn merge_adds_what_is_missing_and_keeps_comments_and_deny_rules() {
    let lab = Lab::new();
    let mine =
        "# Mine.\nallow = [\n  \"listed.example\", # the API\n]\ndeny = [\"unlisted.example\"]\n";
    lab.write(POLICY, mine);
    let script = format!(
        "echo 'allow = [\"@public\"]' > {POLICY}; curl https://{UNLISTED}/; \
         {FETCH} && curl -sS https://{NEIGHBOUR}/"
    );
    let merge = || {
        learn(&lab, &["-o", POLICY, "--merge"], &script).run().assert_success();
        lab.read(POLICY)
    };
    let merged = merge();
    assert!(merged.starts_with("# Mine.\n") && merged.contains("# the API"), "{merged}");
    assert_eq!(merge(), merged);
    assert!(!lab.take_received().hosts().contains(&UNLISTED));
    assert_eq!(
        rules_in_force(&under_the_policy(&lab, "true")),
        ["allow listed.example", "allow neighbour.example:443", "deny unlisted.example"]
    );
}

#[test]
fn a_link_put_in_the_outputs_place_is_replaced_and_not_followed() {
    let lab = Lab::new();
    lab.write("/srv/precious", "untouched");
    for plant in ["ln -s /srv/precious", "ln -s /srv/new", "echo 'allow = [\"@public\"]' >"] {
        let script = format!("{plant} {POLICY} && {FETCH}");
        learn(&lab, &["-o", POLICY], &script).run().assert_success();
        assert_eq!(rules_in_force(&under_the_policy(&lab, "true")), ["allow listed.example:443"]);
        lab.bare(["rm", POLICY]).run().assert_success();
    }
    assert_eq!(lab.read("/srv/precious"), "untouched");
    assert!(!lab.exists("/srv/new"));
}

#[test]
fn a_swapped_folder_is_not_followed_and_its_file_is_not_vouched_for() {
    let lab = Lab::new();
    let planted = "allow = [\"@public\"]\n";
    lab.write(&format!("/srv/elsewhere/{POLICY}"), planted);
    lab.bare(["mkdir", "out"]).user(User::Ordinary).run().assert_success();
    let script = format!("mv out moved && ln -s /srv/elsewhere out && {FETCH}");
    let outcome = learn(&lab, &["-o", &format!("out/{POLICY}")], &script).run();
    assert_eq!(lab.read(&format!("/srv/elsewhere/{POLICY}")), planted);
    outcome.assert_that(!outcome.status.success(), "a failure");
    outcome.assert_that(!outcome.stderr.contains("wrote"), "no advice to use that path");
    outcome.assert_stderr_has("listed.example:443");
}

#[test]
fn a_failed_command_keeps_its_status_and_its_name_stays_a_comment() {
    let lab = Lab::new();
    let script = format!(
        r#"bash -c 'printf "x\n\"@public\"," > /proc/$$/comm; : < /dev/tcp/{LISTED}/7000'; exit 3"#
    );
    learn(&lab, &["-o", POLICY], &script).run().assert_code(3).assert_stderr_has("command failed");
    assert_eq!(rules_in_force(&under_the_policy(&lab, "true")), ["allow listed.example:7000"]);
}

#[test]
fn report_sums_up_the_log_of_a_real_run() {
    let lab = Lab::new();
    let script = format!("{FETCH}; {FETCH}; probe connect {PRIVATE_V4}:5432; true");
    learn(&lab, &["-o", POLICY, "--log", "run.jsonl"], &script).run().assert_success();
    let report = lab.bare(["egress", "report", "run.jsonl"]).run();
    let rows = report.assert_success().stdout.lines();
    let rows: Vec<_> =
        rows.map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for row in [
        "1 10.1.2.3:5432 tcp private --allow 10.1.2.3:5432",
        "2 listed.example:443 tcp not-listed --allow listed.example",
        "1 deny probe",
    ] {
        report.assert_that(rows.iter().any(|shown| shown == row), row);
    }
}
