use crate::run::egress;
use serde_json::json;

const SAMPLE: &str = include_str!("../samples/log-1.jsonl");

fn denied_lookup(name: &str, command: &str) -> String {
    let record = json!({"time": "2027-01-02T10:00:00Z", "sandbox": "s", "verdict": "deny",
        "reason": "not-listed", "name": name, "protocol": "dns", "command": command});
    format!("{record}\n")
}

/// Every later release must read this sample, unchanged.
#[test]
fn format_1_is_summed_up() {
    let outcome = egress(&["report", "log-1.jsonl"], "");
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (0, include_str!("../samples/log-1.report.txt"))
    );
    for line in SAMPLE.lines() {
        let decision = serde_json::from_str::<egress::record::Record>(line);
        let milestone = serde_json::from_str::<egress::record::Milestone>(line);
        assert_ne!(decision.is_ok(), milestone.is_ok(), "{line}");
    }
}

#[test]
fn text_from_the_log_stays_text() {
    let log = denied_lookup("a`|<img src=x>\n# [b](c)", "\u{1b}[2J\u{202e}@all");
    let markdown = egress(&["report", "--markdown", "-"], &log).stdout;
    assert!(markdown.contains(r"| 1 | `a\u{60}\u{7c}<img src=x>\n# [b](c)` | dns |"), "{markdown}");
    assert!(markdown.contains(r"| 1 | deny | `\u{1b}[2J\u{202e}@all` |"), "{markdown}");
    let plain = egress(&["report", "-"], &log).stdout;
    assert!(plain.is_ascii() && !plain.contains('\u{1b}') && !plain.contains("\n#"), "{plain}");
}

#[test]
fn a_flood_of_names_is_counted_in_full() {
    let log: String = (0..20_100).map(|n| denied_lookup(&format!("{n}.example"), "dig")).collect();
    let report = egress(&["report", "--top", "2", "-"], log + SAMPLE).stdout;
    assert!(report.starts_with("egress: 3 allowed, 20103 denied"), "{report}");
    assert!(
        report.contains("20101  (other hosts)") && report.contains("counted together"),
        "{report}"
    );
    assert!(report.contains("api.example.com:443"), "{report}");
}

#[test]
fn damage_is_reported() {
    let torn = egress(&["report", "-"], format!("{}\n{{\"time\":", SAMPLE.replace('\n', "\r\n")));
    assert!(torn.stdout.contains("Lines that could not be read: 1, from line 13."), "{torn:?}");
    assert_eq!(egress(&["report", "-"], "").stdout, "egress: 0 allowed, 0 denied\n");
    for (log, cause) in [
        ("some other text\n", "not a log"),
        (&SAMPLE.replace("\"format\":1", "\"format\":2"), "line 1: log format 2 is newer"),
    ] {
        let outcome = egress(&["report", "-"], log);
        assert!(outcome.status == 2 && outcome.stderr.contains(cause), "{outcome:?}");
    }
}
