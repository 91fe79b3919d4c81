//! A request's link, as plain HTTP. `clients::gate_page` opens it in a browser.

use super::*;

const ALLOW: [&str; 2] = ["-d", "answer=allow"];

/// The response, with its head.
fn fetch(lab: &Lab, link: &str, options: &[&str]) -> Outcome {
    lab.bare(["curl", "-sSi", link]).args(options).run()
}

#[track_caller]
fn assert_not_valid(response: &Outcome) {
    response.assert_stdout_has("404 Not Found").assert_stdout_has("not valid");
    response.assert_that(!response.stdout.contains(UNLISTED), "no evidence");
}

#[test]
fn opening_a_link_approves_nothing_and_its_button_does() {
    let lab = Lab::new();
    let (curl, request) = waiting_curl(&lab);
    let page = fetch(&lab, &request.link, &[]);
    page.assert_stdout_has("200 OK").assert_stdout_has(UNLISTED);
    page.assert_stdout_has("frame-ancestors 'none'").assert_stdout_has("x-frame-options: DENY");
    for options in [
        &["-G", "-d", "answer=allow"][..],
        &["-X", "GET", "-d", "answer=allow"],
        &["--head"],
        &["-d", ""],
        &["-d", "answer=allow&answer=refuse"],
    ] {
        fetch(&lab, &request.link, options).assert_success();
    }
    assert_unanswered(&lab, &request);
    fetch(&lab, &request.link, &ALLOW).assert_stdout_has("200 OK");
    curl.finish().assert_success().assert_stdout_has(GREETING);
}

#[test]
fn an_altered_link_or_another_site_approves_nothing() {
    let lab = Lab::new();
    let script = format!("probe resolve {UNLISTED} & probe resolve {NEIGHBOUR}; wait");
    let _sandbox = asking(&lab, &[], &["sh", "-c", &script]).spawn();
    let (request, other) = (request_for(&lab, UNLISTED), request_for(&lab, NEIGHBOUR));
    let (unsigned, signature) = request.link.rsplit_once('/').expect("a signature");
    let flipped = if signature.starts_with('0') { '1' } else { '0' };
    for altered in [
        unsigned.to_owned(),
        format!("{unsigned}/"),
        format!("{unsigned}/{flipped}{}", &signature[1..]),
        format!("{unsigned}/{}", &signature[..signature.len() - 2]),
        format!("{unsigned}/{signature}00"),
        format!("{unsigned}/{}", signature.to_uppercase()),
        request.link.replace(&request.code, &other.code),
    ] {
        assert_not_valid(&fetch(&lab, &altered, &ALLOW));
    }
    for header in ["Origin: http://evil.example", "Origin: null", "Host: evil.example"] {
        assert_not_valid(&fetch(&lab, &request.link, &["-d", "answer=allow", "-H", header]));
    }
    assert_unanswered(&lab, &request);
    assert_unanswered(&lab, &other);
}

#[test]
fn a_replayed_link_approves_nothing() {
    let lab = Lab::new();
    let mut probe = asking(&lab, &[], &["probe"]).probe();
    probe.0.write_line(&format!("get {UNLISTED}:80"));
    let first = request_for(&lab, UNLISTED);
    fetch(&lab, &first.link, &ALLOW).assert_stdout_has("200 OK");
    assert_eq!(probe.0.read_line(), "200");

    probe.0.write_line(&format!("get {UNLISTED}:80"));
    let second = request_for(&lab, UNLISTED);
    assert_not_valid(&fetch(&lab, &first.link, &ALLOW));
    fetch(&lab, &second.link, &["-d", "answer=refuse"]).assert_stdout_has("200 OK");
    assert_not_valid(&fetch(&lab, &second.link, &ALLOW));
    assert_eq!(probe.0.read_line(), "unresolved");
    assert_eq!(lab.take_received().hosts(), [UNLISTED]);
}

#[test]
fn no_answer_denies_and_the_link_and_the_code_expire() {
    let lab = Lab::new();
    let mut probe = lab.guarded(["--ask", "--ask-timeout", "1"], ["probe"]).probe();
    probe.expect(format!("resolve {UNLISTED}"), "unresolved");
    probe.0.wait_for_stderr("egress approve ");
    let notice = probe.0.wait_for_stderr("\n");
    let (code, link) = notice.split_once(", or open ").expect("a code and a link");

    assert_not_valid(&fetch(&lab, link, &ALLOW));
    egress(&lab, &["approve", code]).assert_failure();
    probe.expect(format!("resolve {UNLISTED}"), "unresolved");
    probe.finish().assert_denied("not-listed");
    assert_eq!(lab.dns_queries(), [""; 0]);
}
