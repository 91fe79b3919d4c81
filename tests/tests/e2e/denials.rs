//! What a person is told, and what the log keeps.

use egress_tests::dns::name;
use egress_tests::plan::*;
use egress_tests::{Lab, Log};
use hickory_proto::rr::{Name, RecordType};

use crate::support::*;

fn proposed_flag(notice: &str) -> String {
    let words = notice.split(' ').skip_while(|word| !word.starts_with("--allow"));
    words.take(2).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_flag_for_a_name_that_points_inward_keeps_the_rules_port() {
    let lab = Lab::new();
    let run = |hint: &str| {
        let line =
            format!("egress-run --allow {INTRANET}:8080 {hint} -- probe get {INTRANET}:8080");
        lab.bare(["bash", "-c", &line]).run()
    };
    let hint = proposed_flag(run("").assert_failure().notices()[0]);
    run(&hint).assert_success().assert_no_denial();
}

#[test]
fn each_distinct_denial_is_one_line_whose_flag_works() {
    let lab = Lab::new();
    for (request, reason) in [
        ("get unlisted.example:80", "not-listed"),
        ("echo listed.example:7000", "port-not-allowed"),
        ("echo 93.184.217.66:7000", "not-listed"),
        ("udp [2606:2800:221::66]:7000 text", "not-listed"),
        ("echo 127.0.0.1:5432", "loopback"),
        ("get 10.1.2.3:8080", "private"),
    ] {
        let thrice = format!("{request}\n").repeat(3);
        let outcome = lab.guarded(ALLOW_LISTED, ["probe"]).input(thrice).run();
        let notices = outcome.notices();
        let told_once = notices.len() == 1 && notices[0].contains(reason);
        outcome.assert_that(told_once, &format!("one line with {reason}"));
        let hint = proposed_flag(notices[0]);
        // Through a shell, as the person would paste it.
        let again = format!("egress-run --allow {LISTED} {hint} -- probe {request}");
        lab.bare(["bash", "-c", &again]).run().assert_success().assert_no_denial();
    }
}

#[test]
fn a_listed_name_at_another_names_address_is_not_told_to_list_itself() {
    let lab = Lab::new();
    for (scheme, port) in [("http", 80), ("https", 443)] {
        let pinned = format!("--resolve {NEIGHBOUR}:{port}:{LISTED_V4} {scheme}://{NEIGHBOUR}/");
        let curl = format!("curl -fsS {scheme}://{LISTED}/ {pinned}");
        let outcome =
            lab.guarded(["--allow", &format!("{LISTED},{NEIGHBOUR}")], curl.split(' ')).run();
        assert_eq!(outcome.assert_denied("name-mismatch").rule.as_deref(), Some(NEIGHBOUR));
        outcome.assert_stderr_has("no lookup of it gave this address");
        outcome.assert_that(!outcome.stderr.contains("--allow"), "no flag");
    }
}

#[test]
fn the_flag_for_another_site_on_a_private_address_is_the_one_for_private_names() {
    let lab = Lab::new();
    let curl = ["curl", "-s", "-H", "Host: wiki.example", &format!("http://{INTRANET}/")];
    let outcome = lab.guarded(["--allow-private", INTRANET], curl).run();
    assert_eq!(proposed_flag(outcome.notices()[0]), "--allow-private wiki.example");
}

#[test]
fn a_denial_shows_while_the_command_runs() {
    let lab = Lab::with_dns_only();
    let mut probe = lab.guarded(NO_FLAGS, ["probe"]).probe();
    probe.expect("resolve unlisted.example", "unresolved");
    probe.0.wait_for_stderr("--allow unlisted.example");
}

#[test]
fn denials_wait_while_the_command_owns_the_screen() {
    let lab = Lab::with_dns_only();
    let script = "stty raw -echo; probe resolve unlisted.example; head -c 1; stty sane; echo left";
    let mut terminal = lab.guarded(NO_FLAGS, ["sh", "-c", script]).spawn_on_terminal();
    egress_tests::wait_until("it is logged", || terminal.running.log().denials().count() > 0);
    terminal.type_text("q");
    assert!(!terminal.read_until("q").contains("egress: "));
    terminal.finish().assert_stdout_has("--allow unlisted.example");
}

#[test]
fn no_hint_proposes_a_metadata_address() {
    let lab = Lab::new();
    let outcome = lab.guarded(NO_FLAGS, ["probe", "get", "169.254.169.254:80"]).run();
    outcome.assert_stderr_has("metadata");
    outcome.assert_that(!outcome.stderr.contains("--allow"), "no flag");
}

#[test]
fn a_denied_proxy_is_explained() {
    let lab = Lab::new();
    let curl = lab.guarded(ALLOW_LISTED, ["curl", "-s", "https://listed.example/"]);
    let outcome = curl.env("HTTPS_PROXY", "http://10.1.2.3:8080").run();
    outcome.assert_failure().assert_denied("private");
    let notices = outcome.notices().concat();
    let explained = notices.contains("HTTPS_PROXY") && notices.contains("proxy");
    outcome.assert_that(explained, "a word on the proxy");
}

#[test]
fn a_udp_connect_that_sends_nothing_is_no_denial() {
    let lab = Lab::new();
    let sorting = ["probe", "udp-connected", &at(UNLISTED_V4, 7000)];
    lab.guarded(NO_FLAGS, sorting).run().assert_success().assert_no_denial();
}

#[test]
fn quiet_silences_stderr_and_not_the_log() {
    let lab = Lab::with_dns_only();
    let outcome = lab.guarded(["--quiet"], ["probe", "resolve", UNLISTED]).run();
    outcome.assert_denied("not-listed");
    assert_eq!(outcome.stderr, "");
}

#[test]
fn fail_on_deny_fails_a_run_for_a_denial_that_no_rule_asked_for() {
    let lab = Lab::with_dns_only();
    let flags = ["--fail-on-deny", "--allow", LISTED, "--deny", NEIGHBOUR];
    for (name, status, expected) in
        [(LISTED, 0, 0), (NEIGHBOUR, 0, 0), (UNLISTED, 0, 1), (UNLISTED, 7, 7)]
    {
        let script = format!("probe resolve {name}; exit {status}");
        lab.guarded(flags, ["sh", "-c", &script]).run().assert_code(expected);
    }
}

#[test]
fn the_log_says_who_did_what_and_why() {
    let lab = Lab::new();
    let mut probe = probe_allowing(&lab, "*.wild.example:7000");
    let pid = lab.processes("probe")[0].as_raw().cast_unsigned();
    probe.expect("echo a.wild.example:7000", "ok");
    probe.expect(format!("udp {PRIVATE_V4}:123 text"), "EPERM");
    let outcome = probe.finish();
    let log = &outcome.log;

    let (start, end) = (log.records.first().unwrap(), log.records.last().unwrap());
    assert_eq!([&start["event"], &end["event"]], ["start", "end"]);
    assert_eq!(start["uid"], 0);
    assert!(start["policy"].to_string().contains("*.wild.example:7000"));
    for record in &log.records {
        assert!(record["time"].is_string() && record["sandbox"] == start["sandbox"]);
    }

    let allowed = |protocol| {
        let mut records = log.with_verdict("allow");
        let found = records.find(|record| record.protocol.as_deref() == Some(protocol));
        found.unwrap_or_else(|| panic!("no {protocol} record\n{outcome}"))
    };
    for record in [allowed("dns"), allowed("tcp")] {
        assert_eq!(record.reason, "allowed");
        assert_eq!(record.name.as_deref(), Some("a.wild.example"));
        assert_eq!(record.rule.as_deref(), Some("*.wild.example:7000"));
    }
    let denied = outcome.assert_denied("private");
    assert_eq!(denied.protocol.as_deref(), Some("udp"));
    for (record, address, port) in [(allowed("tcp"), OTHER_V4, 7000), (denied, PRIVATE_V4, 123)] {
        assert_eq!((record.address.as_deref(), record.port), (Some(address), Some(port)));
        assert_eq!(record.pid, Some(pid));
        assert!(record.command.as_ref().unwrap().ends_with("probe"));
    }
}

#[test]
fn the_log_is_appended_to_and_holds_no_argument() {
    let lab = Lab::new();
    let url = format!("http://{PRIVATE_V4}/{MARKER}");
    for _ in 0..2 {
        lab.bare(["egress-run", "--log", "log", "--", "curl", &url]).run().assert_failure();
    }
    let log = Log::parse(lab.read("log"));
    assert_eq!(log.events("start").count(), 2);
    assert_eq!(log.denials().count(), 2);
    assert!(!log.text.contains(MARKER));
}

#[test]
fn control_characters_stay_text() {
    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\x07\u{202e}b";
    let lab = Lab::new();
    let program = format!("./{HOSTILE}");
    lab.bare(["cp", &format!("{BIN}/probe"), &program]).run().assert_success();
    let mut probe = lab.guarded(NO_FLAGS, [&program]).probe();
    let hostile_name = Name::from_labels([HOSTILE.as_bytes()]).unwrap().append_name(&name(WILD));
    lookup::over_udp(&mut probe, DNSMASQ, hostile_name.unwrap(), RecordType::A);
    probe.expect(format!("connect {PRIVATE_V4}:80"), "EPERM");
    let outcome = probe.finish();
    assert_eq!(outcome.log.denials().count(), 2, "{outcome}");
    assert_eq!(outcome.notices().len(), outcome.stderr.lines().count(), "{outcome}");
    for text in [&outcome.stderr, &outcome.log.text] {
        let steers = |c: char| (c.is_control() && c != '\n') || c == '\u{202e}';
        assert!(!text.contains(steers), "{text:?}");
    }
}

#[test]
fn a_line_editor_does_not_hold_denials_back() {
    let lab = Lab::with_dns_only();
    let script = "stty -icanon -echo; probe resolve unlisted.example; head -c 1";
    let mut terminal = lab.guarded(NO_FLAGS, ["sh", "-c", script]).spawn_on_terminal();
    terminal.read_until("--allow unlisted.example");
    terminal.type_text("x");
    terminal.finish().assert_success();
}

#[test]
fn likely_typos_are_pointed_out() {
    let lab = Lab::with_dns_only();
    lab.guarded(["--deny", "example,org"], ["true"]).run().assert_stderr_has("just one label");
    lab.guarded(["--hide", "*.env"], ["true"]).run().assert_code(125).assert_stderr_has("@secrets");
    lab.bare(["egress", "run", "--allow", "a.example"]).run().assert_stderr_has("`egress-run`");
    lab.bare(["egress", "learn", "-o", "new.toml", "--", "no-such-program"]).run().assert_code(127);
    assert!(!lab.exists("new.toml"));
}

#[test]
fn both_addresses_of_localhost_make_one_line() {
    let outcome = Lab::new().guarded(NO_FLAGS, ["curl", "-s", "http://localhost:8080/"]).run();
    assert_eq!((outcome.log.denials().count(), outcome.notices().len()), (2, 1));
}
