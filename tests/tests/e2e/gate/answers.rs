//! `egress pending`, `approve` and `reject`, and what is never asked.

use super::*;
use crate::support::*;
use egress_tests::User;

#[test]
fn an_approval_lets_the_waiting_curl_finish() {
    let lab = Lab::new();
    let (curl, request) = waiting_curl(&lab);
    assert_unanswered(&lab, &request);
    let shown = egress(&lab, &["pending"]);
    for evidence in [&request.code, UNLISTED, "TCP 80 and 443", "curl (pid ", &request.link] {
        shown.assert_stdout_has(evidence);
    }
    egress(&lab, &["approve", &request.code]).assert_success();

    let outcome = curl.finish();
    outcome.assert_success().assert_stdout_has(GREETING);
    outcome.assert_stderr_has(&format!("egress approve {}", request.code));
    let change = outcome.log.events("policy").next().expect("a record of the approval");
    assert_eq!(change["policy"]["allow"], serde_json::json!([UNLISTED]));
}

#[test]
fn an_approval_is_for_that_name_and_those_ports_and_its_code_works_once() {
    let lab = Lab::new();
    let mut probe = asking(&lab, &[], &["probe"]).probe();
    probe.0.write_line(&format!("get {LISTED}:80"));
    let request = request_for(&lab, LISTED);
    egress(&lab, &["approve", &request.code]).assert_success();
    assert_eq!(probe.0.read_line(), "200");
    probe.expect(format!("get {LISTED}:80"), "200");
    probe.expect(format!("get {LISTED}:8080"), "EPERM");

    probe.0.write_line(&format!("get {NEIGHBOUR}:80"));
    let next = request_for(&lab, NEIGHBOUR);
    lab.take_received();
    egress(&lab, &["approve", &request.code]).assert_failure();
    assert_unanswered(&lab, &next);
}

#[test]
fn no_code_a_wrong_code_or_another_user_approves_nothing() {
    let lab = Lab::new();
    let (_curl, request) = waiting_curl(&lab);
    egress(&lab, &["approve"]).assert_failure();
    for wrong in ["", "000000", &request.code[..5], &format!("{}2", request.code), UNLISTED] {
        egress(&lab, &["approve", wrong]).assert_failure().assert_stderr_has("no request has");
    }
    lab.bare(["egress", "approve", &request.code]).user(User::Ordinary).run().assert_failure();
    assert_unanswered(&lab, &request);
}

#[test]
fn the_sandbox_cannot_answer_even_with_the_code_and_the_link() {
    let lab = Lab::new();
    let script = format!("curl -sS https://{UNLISTED}/ & read attempts; eval \"$attempts\"; wait");
    for user in User::BOTH {
        let open = ["--allow", "localhost:*,127.0.0.0/8:*,0.0.0.0:*,@self"];
        let mut sandbox = asking(&lab, &open, &["sh", "-c", &script]).user(user).spawn();
        let request = request_for(&lab, UNLISTED);
        let Request { code, link, .. } = &request;
        let post = "curl -s -d answer=allow --connect-to";
        sandbox.write_line(&format!(
            "egress approve {code}; env -u EGRESS_SANDBOX egress approve {code}; \
             env -u EGRESS_SANDBOX egress allow $EGRESS_SANDBOX {UNLISTED}; \
             env -u EGRESS_SANDBOX egress pending; \
             for host in 127.0.0.1 0.0.0.0 '[::ffff:127.0.0.1]' localhost; do \
                 {post} \"::$host:\" {link}; printf '%s ' $?; \
             done; echo tried"
        ));
        const COULD_NOT_CONNECT: &str = "7 ";
        assert_eq!(sandbox.read_until("tried"), COULD_NOT_CONNECT.repeat(4));
        assert_unanswered(&lab, &request);
        egress(&lab, &["reject", code]).assert_success();
        let outcome = sandbox.finish();
        outcome.assert_stderr_has("the page on which a person approves").assert_denied("loopback");
    }
}

#[test]
fn a_rejected_name_is_denied_and_not_asked_about_again() {
    let lab = Lab::new();
    let mut probe = asking(&lab, &[], &["probe"]).probe();
    probe.0.write_line(&format!("resolve {UNLISTED}"));
    egress(&lab, &["reject", &request_for(&lab, UNLISTED).code]).assert_success();
    assert_eq!(probe.0.read_line(), "unresolved");
    probe.expect(format!("resolve {UNLISTED}"), "unresolved");
    let outcome = probe.finish();
    outcome.assert_denied("not-listed");
    assert_eq!(outcome.stderr.matches("asks to reach").count(), 1);
    assert_eq!(lab.dns_queries(), [""; 0]);
}

#[test]
fn an_approved_name_opens_no_internal_address() {
    let lab = Lab::new();
    let cases = [("metadata.example", METADATA_V4), (INTRANET, PRIVATE_V4)];
    lab.mock_dns(move |question| {
        let known = cases.iter().filter(|(name, _)| *name == question.name);
        question.answer(60, known.map(|(_, address)| address))
    });
    for ((name, address), reason) in cases.into_iter().zip(["metadata", "rebinding"]) {
        lab.bare(["curl", "-sS", &format!("http://{name}/secret")]).run().assert_stdout_has(SECRET);
        lab.take_received();
        let mut probe = asking(&lab, &[], &["probe"]).probe();
        probe.0.write_line(&format!("get {name}:80"));
        egress(&lab, &["approve", &request_for(&lab, name).code]).assert_success();
        assert_eq!(probe.0.read_line(), "unresolved");
        probe.expect(format!("get {address}:80"), "EPERM");
        probe.finish().assert_denied(reason);
        lab.take_received().assert_nothing();
    }
}

#[test]
fn denied_names_listed_names_and_addresses_are_never_asked_about() {
    let lab = Lab::new();
    let flags = ["--allow", LISTED, "--deny", ".wild.example"];
    let mut probe = asking(&lab, &flags, &["probe"]).probe();
    probe.expect(format!("resolve a.{WILD}"), "unresolved");
    probe.expect(format!("get {LISTED}:80"), "200");
    probe.expect(format!("get {UNLISTED_V4}:80"), "EPERM");
    // With the dot, the C library takes it for a name.
    probe.expect(format!("resolve {METADATA_V4}."), "unresolved");
    let outcome = probe.finish();
    outcome.assert_denied("denied-by-rule");
    outcome.assert_that(!outcome.stderr.contains("asks to reach"), "no question");
}

#[test]
fn an_approval_does_not_override_a_deny_rule_for_a_port() {
    let lab = Lab::new();
    let mut probe = asking(&lab, &["--deny", &format!("{UNLISTED}:80")], &["probe"]).probe();
    probe.0.write_line(&format!("get {UNLISTED}:80"));
    egress(&lab, &["approve", &request_for(&lab, UNLISTED).code]).assert_success();
    assert_ne!(probe.0.read_line(), "200");
    probe.finish().assert_denied("denied-by-rule");
    assert_eq!(lab.take_received().hosts(), [""; 0]);
}

#[test]
fn an_approval_may_come_after_the_usual_time_out_of_a_lookup() {
    let lab = Lab::new();
    let usual = "timeout:1 attempts:1";
    lab.write("/etc/resolv.conf", format!("nameserver {DNSMASQ}\noptions {usual}\n"));
    // Twice, a lookup that keeps the machine's settings begins after curl's and runs out.
    let script = format!(
        "curl -sS https://{UNLISTED}/ & read asked; \
         for _ in 1 2; do RES_OPTIONS='{usual}' probe resolve {UNLISTED}; done; wait $!"
    );
    let mut sandbox = asking(&lab, &[], &["sh", "-c", &script]).spawn();
    let request = request_for(&lab, UNLISTED);
    sandbox.write_line("");
    sandbox.read_until("unresolved\nunresolved\n");
    egress(&lab, &["approve", &request.code]).assert_success();
    sandbox.finish().assert_success().assert_stdout_has(GREETING);
}

#[test]
fn a_flood_of_requests_is_capped() {
    const AT_ONCE: usize = 8;
    const A_MINUTE: usize = 20;
    let lab = Lab::new();
    let script = format!(
        "while read round; do for n in $(seq 12); do probe resolve $round-$n.{WILD} & done; done"
    );
    let mut sandbox = asking(&lab, &[], &["sh", "-c", &script]).spawn();
    let (started, mut asked) = (std::time::Instant::now(), 0);
    for round in ["a", "b", "c", "d"] {
        sandbox.write_line(round);
        let mut held = Vec::new();
        wait_until("each lookup is held or denied", || {
            let log = sandbox.log();
            let names = log.denials().filter_map(|denial| denial.name.clone());
            held = pending(&lab);
            let names = names.chain(held.iter().map(|request| request.name.clone()));
            let names: std::collections::HashSet<_> =
                names.filter(|name| name.starts_with(round)).collect();
            names.len() == 12
        });
        assert!(held.len() <= AT_ONCE, "{held:?}");
        asked += held.len();
        for request in held {
            egress(&lab, &["reject", &request.code]).assert_success();
        }
    }
    let minutes_begun = started.elapsed().as_secs() as usize / 60 + 1;
    assert!((A_MINUTE..=A_MINUTE * minutes_begun).contains(&asked), "{asked} were asked");
    assert_eq!(lab.dns_queries(), [""; 0]);
}

#[test]
fn control_characters_in_a_process_name_stay_text() {
    let lab = Lab::new();
    let sandbox = asking(&lab, &NO_FLAGS, &HOSTILE_NAME).spawn();
    let request = request_for(&lab, UNLISTED);
    let listed = egress(&lab, &["pending"]).stdout;
    egress(&lab, &["reject", &request.code]).assert_success();
    for shown in [listed, sandbox.finish().stderr] {
        assert!(shown.contains(HOSTILE_NAME_AS_TEXT), "{shown:?}");
        assert!(!shown.contains(['\x1b', '\r']), "{shown:?}");
    }
}

#[test]
fn something_attached_can_ask_too() {
    let lab = Lab::new();
    let target = live::Target::new(&lab, "service");
    let mut probe = target.probe();
    target.attach(&ASK);
    probe.0.write_line(&format!("get {UNLISTED}:80"));
    let request = request_for(&lab, UNLISTED);
    let page = request.link.split('/').nth(2).expect("an address");
    let post = ["curl", "-sS", "-d", "answer=allow", &request.link];
    lab.bare(post).run().assert_stdout_has("allowed once");
    assert_eq!(probe.0.read_line(), "200");
    probe.expect(format!("connect {page}"), "EPERM");
}
