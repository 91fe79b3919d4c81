use crate::run::{command, egress};
use serde_json::json;
use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

const CHECK: [&str; 4] = ["check", "--offline", "--allow", "example.com,8.8.8.8"];

fn check(arguments: &[&str], stdin: impl AsRef<[u8]>) -> crate::run::Outcome {
    egress(&[&CHECK, arguments].concat(), stdin)
}

#[test]
fn the_status_says_whether_all_are_allowed() {
    let allowed = check(&["https://example.com/a", "example.com:80"], "");
    assert_eq!((allowed.status, allowed.stderr.as_str()), (0, ""));
    let mixed = check(&["-"], "https://example.com/\n\nhttp://0x7f.1/\x1b[2J\n");
    assert_eq!(mixed.status, 1);
    assert_eq!(
        mixed.stdout,
        "allow  https://example.com/  by example.com\n\
         deny   http://0x7f.1/\\u{1b}[2J  127.0.0.1:80 is a loopback address (loopback)\n"
    );
    assert_eq!(check(&[], "").status, 2);
}

#[test]
fn the_flag_that_a_refusal_names_allows_it() {
    for target in
        ["https://a.example/x", "example.com:123/udp", "http://0x7f.1:3000/", "[fd00::1]:22"]
    {
        let refusal = check(&[target], "").stdout;
        let (_, flag) = refusal.split_once("To allow it: ").expect(&refusal);
        let flag = shlex::split(flag).unwrap();
        assert_eq!(check(&[&flag[0], &flag[1], target], "").status, 0, "{refusal}");
    }
    assert!(!check(&["http://169.254.169.254/"], "").stdout.contains("--allow"));
}

#[test]
fn a_bad_policy_gives_one_message_and_no_verdict() {
    let outcome = check(&["--deny", "a.example/x", "https://example.com/"], "");
    assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""));
    assert!(outcome.stderr.starts_with("egress: --deny: `a.example/x`: paths are not enforced"));
}

#[test]
fn flags_add_to_files() {
    let arguments = ["--policy", "policy-1.toml", "--allow-file", "import/domains.txt", "--json"];
    let targets =
        ["git.example.com:22", "https://downloads.example.net", "https://uploads.example.org"];
    let answers = check(&[&arguments[..], &targets].concat(), "").json_lines();
    let rules: Vec<_> = answers.iter().map(|answer| &answer["rule"]).collect();
    assert_eq!(rules, ["git.example.com:22", "downloads.example.net", "uploads.example.org"]);
}

#[test]
fn json_has_every_field() {
    let answers =
        check(&["--json", "--audit", "https://134744072/", "a.example:22", "nonsense"], "");
    assert_eq!(
        answers.json_lines(),
        [
            json!({"target": "https://134744072/", "allowed": true, "verdict": "allow", "reason": "allowed",
                "rule": "8.8.8.8", "host": "8.8.8.8", "port": 443, "addresses": ["8.8.8.8"]}),
            json!({"target": "a.example:22", "allowed": true, "verdict": "would-deny", "reason": "not-listed",
                "rule": null, "host": "a.example", "port": 22, "addresses": []}),
            json!({"target": "nonsense", "allowed": false, "verdict": "deny", "reason": "bad-url",
                "rule": null, "host": null, "port": null, "addresses": []}),
        ]
    );
}

#[test]
fn every_line_gets_an_answer() {
    let mut input =
        b"\xef\xbb\xbfhttps://example.com/\r\n\nhttps://example.com/\xff\n\0\nhttps://example.com/"
            .to_vec();
    input.extend(std::iter::repeat_n(b'a', 5 << 20));
    input.extend(b"\nexample.com:443");
    let answers = check(&["--json", "-"], input).json_lines();
    let reasons: Vec<_> = answers.iter().map(|answer| &answer["reason"]).collect();
    assert_eq!(reasons, ["allowed", "bad-url", "bad-url", "bad-url", "bad-url", "allowed"]);
}

#[test]
fn an_answer_comes_while_stdin_is_still_open() {
    let mut check = command(&[&CHECK[..], &["--json", "-"]].concat());
    let mut child = check.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut questions = child.stdin.take().unwrap();
    let mut answers = BufReader::new(child.stdout.take().unwrap()).lines();
    for (sent, reason) in
        [("example.com:443\nexam", "\"allowed\","), ("ple.org:443\n", "not-listed")]
    {
        questions.write_all(sent.as_bytes()).unwrap();
        assert!(answers.next().unwrap().unwrap().contains(reason));
    }
    drop(questions);
    assert_eq!(child.wait().unwrap().code(), Some(1));
}
