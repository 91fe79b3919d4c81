use egress::Policy;
use egress::learn::Lesson;
use egress::policy::PolicyText;
use serde_json::json;

/// Each line is a verdict, reason, protocol, name, address, port and rule, with `-` for none.
fn lesson(lines: &str) -> Lesson {
    let mut lesson = Lesson::default();
    for line in lines.trim().lines() {
        let words: Vec<_> = line.split_whitespace().collect();
        let word = |index: usize| words.get(index).filter(|word| **word != "-");
        let record = json!({
            "time": "2027-01-02T10:00:00Z", "sandbox": "s", "command": "/usr/bin/tool",
            "verdict": word(0), "reason": word(1), "protocol": word(2), "name": word(3),
            "address": word(4), "port": word(5).map(|port| port.parse::<u16>().unwrap()),
            "rule": word(6), "nameless": word(7) == Some(&"nameless"),
            "inbound": word(7) == Some(&"inbound"),
        });
        lesson.observe(&serde_json::from_value(record).unwrap());
    }
    lesson
}

fn read(file: &str) -> PolicyText {
    Policy::builder().toml(file).expect(file).build().text().clone()
}

const RUN: &str = "
    would-deny not-listed dns api.example.com.corp.example
    would-deny not-listed dns api.example.com
    would-deny not-listed tcp api.example.com 93.184.216.34 443
    would-deny not-listed tcp api.example.com 93.184.216.35 443
    would-deny not-listed tcp git.example.com 93.184.216.36 22
    would-deny not-listed tcp ssh.example.com 93.184.216.36 443 - nameless
    would-deny not-listed udp time.example.com 93.184.216.37 123
    would-deny not-listed tcp - 2606:4700::1111 853
    would-deny name-mismatch tcp pinned.example.com 93.184.216.38 443
    would-deny not-listed dns probe.example.com
    allow allowed tcp - 127.0.0.1 41234 @self
    allow allowed tcp db 10.0.0.7 5432 db:*
    deny private tcp - 10.0.0.5 5432
    would-deny not-listed dns wiki.example.com
    deny rebinding dns wiki.example.com 10.0.0.6
    deny metadata tcp - 169.254.169.254 80
    would-deny not-listed dns metadata.example.com
    deny metadata dns metadata.example.com 169.254.169.254
    deny denied-by-rule dns ads.example.com - - ads.example.com
    deny unix-socket unix /var/run/docker.sock
    deny unix-socket unix /run/app.sock
";

#[test]
fn the_policy_allows_what_the_run_did_and_no_more() {
    let file = lesson(RUN).render(None, "make all").unwrap();
    let allow = [
        "@self",
        "api.example.com:443",
        "git.example.com:22",
        "ssh.example.com:443/raw",
        "time.example.com:123/udp",
        "93.184.216.38:443",
        "[2606:4700::1111]:853",
        "probe.example.com:443",
    ];
    let expected = PolicyText {
        allow: allow.map(String::from).into(),
        allow_private: vec!["db:5432".into()],
        ..PolicyText::default()
    };
    assert_eq!(read(&file), expected);
    assert!(file.starts_with("# Learned from: make all\n"), "{file}");
    for line in [
        "    \"git.example.com:22\",  # tool\n",
        "    # \"10.0.0.5:5432\",  # tool: was denied as private\n",
        "    # \"wiki.example.com",
        "    # \"/run/app.sock\",",
    ] {
        assert!(file.contains(line), "{line} is not in {file}");
    }
    for word in ["169.254", "metadata", "docker", "ads.example"] {
        assert!(!file.contains(word), "{word} is in {file}");
    }
}

#[test]
fn a_merge_keeps_comments_and_adds_only_what_is_missing() {
    let existing = "# Ours.\nallow = [\n    \"*.example.com\",  # all\n    \"@self\"  # tests\n]\n\n\
        # Never.\ndeny = [\"git.example.com\"] # really\n";
    let merged = lesson(RUN).render(Some(existing), "make").unwrap();
    assert!(
        merged.starts_with(
            "# Ours.\nallow = [\n    \"*.example.com\",  # all\n    \"@self\",  # tests\n"
        ),
        "{merged}"
    );
    assert!(merged.contains("\n# Never.\ndeny = [\"git.example.com\"] # really\n"), "{merged}");
    let added = [
        "ssh.example.com:443/raw",
        "time.example.com:123/udp",
        "93.184.216.38:443",
        "[2606:4700::1111]:853",
    ];
    assert_eq!(read(&merged).allow[2..], added);
    assert_eq!(lesson(RUN).render(Some(&merged), "make").unwrap(), merged);
    assert!(lesson(RUN).render(Some("alow = []"), "make").is_err());
}

#[test]
fn a_connection_that_came_in_opens_nothing_outward() {
    let inbound = "allow allowed tcp - 8.8.8.8 3000 3000 inbound\nallow allowed tcp - 127.0.0.1 1455 localhost:* inbound";
    let policy = read(&lesson(inbound).render(Some("listen = ['localhost:*']"), "x").unwrap());
    assert_eq!((policy.allow, policy.listen), (vec![], vec!["localhost:*".into()]));
}

#[test]
fn the_command_cannot_write_rules_of_its_own() {
    let hostile = "
        would-deny not-listed dns *.example.com
        would-deny not-listed dns @public
        would-deny not-listed dns localhost
        would-deny not-listed dns a.example,b.example
        would-deny not-listed tcp 127.0.0.1 93.184.216.34 80
        would-deny not-listed tcp .example.com 93.184.216.34 443
    ";
    let mut lesson = lesson(hostile);
    let socket = json!({"time": "2027-01-02T10:00:00Z", "sandbox": "s", "verdict": "deny", "reason": "unix-socket",
        "protocol": "unix", "name": "/a\n\"/b\",\n#", "command": "x\n\"c\","});
    lesson.observe(&serde_json::from_value(socket).unwrap());
    let policy = read(&lesson.render(None, "sh\naudit = true").unwrap());
    let allow = vec!["93.184.216.34:80".into(), "93.184.216.34:443".into()];
    assert_eq!(policy, PolicyText { allow, ..PolicyText::default() });
}

#[test]
fn a_flood_of_lookups_is_cut_off_and_crowds_out_no_connection() {
    let flood: String =
        (0..10_050).map(|n| format!("would-deny not-listed dns n{n}.example\n")).collect();
    let file = lesson(&(flood + "would-deny not-listed tcp a.example 8.8.8.8 22"))
        .render(None, "x")
        .unwrap();
    let allow = read(&file).allow;
    assert_eq!((allow.len(), allow[0].as_str()), (10_001, "a.example:22"));
    assert!(file.contains("# Incomplete"));
}
