use crate::{policy, with};
use egress::policy::{PRESETS, PolicyText, Problem};
use egress::{Name, Policy};

#[test]
fn rules_have_one_spelling() {
    for (key, typed, canonical) in [
        ("allow", " GitHub.com. ", "github.com"),
        ("allow", "Bücher.example", "xn--bcher-kva.example"),
        ("allow", "*.Example.com.:443", "*.example.com:443"),
        ("allow", "**.example.com:8000-8100", "**.example.com:8000-8100"),
        ("allow", ".example.com:*", ".example.com:*"),
        ("allow", "_srv.example.com:22/TCP", "_srv.example.com:22"),
        ("allow", "example.com:123-123/udp", "example.com:123/udp"),
        ("allow", "example.com:443/raw", "example.com:443/raw"),
        ("allow", "HTTPS://Example.com/", "example.com:443"),
        ("allow", "http://example.com:8080", "example.com:8080"),
        ("allow", "http://[::1]/", "[::1]:80"),
        ("allow", "LocalHost.:5432", "localhost:5432"),
        ("allow", "192.0.2.7/32:443/raw", "192.0.2.7:443"),
        ("allow", "10.1.0.0/16:53/udp", "10.1.0.0/16:53/udp"),
        ("allow", "FD00:0::1", "[fd00::1]"),
        ("allow", "fd00::/8:443", "[fd00::]/8:443"),
        ("allow", "[fd00::/8]:443", "[fd00::]/8:443"),
        ("allow", "[::ffff:10.0.0.0]/104", "10.0.0.0/8"),
        ("allow", "[64:ff9b::808:808]", "8.8.8.8"),
        ("allow", "0.0.0.0:8000", "127.0.0.1:8000"),
        ("allow", "@Public:*", "@public:*"),
        ("allow", "@self:*", "@self"),
        ("allow", "a.example,, a.example ,", "a.example"),
        ("deny", "example.com:*", "example.com"),
        ("deny", "example.com:*/tcp", "example.com:*/tcp"),
        ("deny", ".zip", ".zip"),
        ("deny", "@anthropic", "api.anthropic.com"),
        ("allow_private", "db:5432", "db:5432"),
        ("listen", "3000", "3000"),
        ("listen", "localhost:*", "localhost:*"),
        ("listen", "[fd00::]/8:5000-5010/udp", "[fd00::]/8:5000-5010/udp"),
    ] {
        let policy = with(Policy::builder(), key, typed).expect(typed).build();
        let text = serde_json::to_value(policy.text()).unwrap();
        assert_eq!(text[key], serde_json::json!([canonical]), "{typed}");
    }
}

#[test]
fn a_bad_rule_names_its_cause() {
    use Problem::*;
    let long_label = format!("{}.example", "a".repeat(64));
    let long_name = ["a"; 128].join(".");
    for (key, typed, problem) in [
        ("allow", "", Empty),
        ("allow", "a.example b.example", Spaces),
        ("allow", "a..example", BadName),
        ("allow", "a\0.example", BadName),
        ("allow", "example.com;", BadName),
        ("allow", &long_label, BadName),
        ("allow", &long_name, BadName),
        ("allow", "*", TopLevelWildcard),
        ("allow", "*.com", TopLevelWildcard),
        ("allow", ".com.", TopLevelWildcard),
        ("allow_private", "**.internal", TopLevelWildcard),
        ("allow", "*example.com", BadWildcard),
        ("allow", "a.*.example.com", BadWildcard),
        ("allow", "2130706433", BadAddress),
        ("allow", "0x7f.1", BadAddress),
        ("allow", "010.0.0.1", BadAddress),
        ("allow", "10.0.0.1-9", BadAddress),
        ("allow", "10.0.0.0/33", BadAddress),
        ("allow", "[fe80::1%eth0]", BadAddress),
        ("allow", "[::1", BadAddress),
        ("allow", "::1:8080", NeedsBrackets),
        ("allow", "10.1.2.3/16", HostBits("10.1.0.0/16".into())),
        ("deny", "64:ff9b::/96", TranslatedRange),
        ("allow", "example.com:", BadPorts),
        ("allow", "example.com:0", BadPorts),
        ("allow", "example.com:65536", BadPorts),
        ("allow", "example.com:90-80", BadPorts),
        ("allow", "example.com:80:443", BadPorts),
        ("allow", "example.com:443/sctp", BadPorts),
        ("allow", "example.com:80,443", BadAddress),
        ("allow", "example.com/api", UrlPath),
        ("allow", "https://example.com/api", UrlPath),
        ("allow", "https://example.com?q", UrlPath),
        ("allow", "https://example.com@evil.net/", UrlUser),
        ("allow", "git@example.com:22", UrlUser),
        ("allow", "ftp://example.com", UrlScheme),
        ("allow", "@nothing", UnknownPreset),
        ("allow", "@github:22", PresetPorts),
        ("deny", "@public", NotDeniable),
        ("deny", "example.com:443/raw", NotDeniable),
        ("allow_private", "10.0.0.1", NotAName),
        ("allow_private", "@github", NotAName),
        ("listen", "example.com:80", BadListen),
        ("listen", "0.0.0.0:8080", BadListen),
        ("listen", "10.0.0.0/8", BadListen),
        ("hide", "$HOME/.ssh", BadPath),
        ("hide", "@secret", BadPath),
        ("write", "~/work", Unset("HOME")),
    ] {
        let error = with(Policy::builder(), key, typed).expect_err(typed);
        assert_eq!(error.problem, problem, "{typed}");
    }
}

#[test]
fn a_message_keeps_the_rule_as_text() {
    let message = Policy::builder().allow("a\u{1b}[2J\u{202e}.example").unwrap_err().to_string();
    assert!(message.starts_with(r"`a\u{1b}[2J\u{202e}.example`: "), "{message}");
}

#[test]
fn a_label_cannot_pass_for_two() {
    let name = |labels: &[&[u8]]| Name::from_labels(labels.iter().copied());
    assert_eq!(name(&[b"API", b"Example", b"com"]).unwrap().as_str(), "api.example.com");
    for labels in
        [&[&b"example.com"[..]][..], &[b"example\0", b"com"], &[b"", b"com"], &[b"\xff"], &[]]
    {
        assert_eq!(name(labels), None);
    }
}

#[test]
fn a_wildcard_that_strangers_share_draws_a_warning() {
    for (rule, suffix) in [
        ("*.github.io", Some("github.io")),
        ("*.co.uk", Some("co.uk")),
        (".workers.dev:443", Some("workers.dev")),
        ("**.amazonaws.com", Some("s3.amazonaws.com")),
        (".windows.net", Some("blob.core.windows.net")),
        ("github.io", None),
        ("*.me.github.io", None),
        (".example.com", None),
        ("*.corp.internal", None),
    ] {
        let builder = Policy::builder().allow(rule).unwrap().deny(".pages.dev").unwrap();
        let concerns = builder.warnings().iter().map(|warning| &warning.concern);
        let found: Vec<_> =
            concerns.filter_map(|text| text.split(" under ").nth(1)?.split(',').next()).collect();
        assert_eq!(found, suffix.as_slice(), "{rule}");
    }
}

#[test]
fn presets_expand_to_exact_names() {
    for preset in PRESETS.iter().filter(|preset| preset.allow_unix.is_empty()) {
        let policy = policy(&format!("@{}", preset.name));
        assert_eq!(policy.text().allow, preset.allow);
        assert_eq!(policy.text().listen, preset.listen);
        assert!(preset.allow.iter().all(|rule| !rule.starts_with(['*', '.'])));
    }
}

#[test]
fn live_changes_go_by_meaning() {
    let mut text =
        policy("a.example:22 a.example b.example:22 allow_private=db:5432").text().clone();
    text.add_allow("B.example:22, @anthropic").unwrap();
    assert_eq!(text.allow, ["a.example:22", "a.example", "b.example:22", "api.anthropic.com:443"]);

    let before = text.clone();
    assert_eq!(text.add_allow("c.example,*.com").unwrap_err().problem, Problem::TopLevelWildcard);
    assert_eq!(text.add_allow("@ssh-agent").unwrap_err().problem, Problem::NotLive);
    assert!(!text.remove_allow("b.example:443, .a.example").unwrap());
    assert_eq!(text, before);

    assert!(text.remove_allow("A.example., db, @anthropic").unwrap());
    assert_eq!(text, PolicyText { allow: vec!["b.example:22".into()], ..PolicyText::default() });
}

#[test]
fn text_from_another_process_is_checked_again() {
    for json in [r#"{"allow":["*.com"]}"#, r#"{"allow":["@github"]}"#, r#"{"hide":["~/.ssh"]}"#] {
        assert!(Policy::from_text(serde_json::from_str(json).unwrap()).is_err(), "{json}");
    }
}

#[test]
fn the_unspecified_address_inside_ipv6_is_no_rule_for_loopback() {
    for rule in ["[2002::1]", "[64:ff9b::]:80"] {
        let problem = egress::Policy::builder().allow(rule).unwrap_err().problem;
        assert_eq!(problem, egress::policy::Problem::BadAddress, "{rule}");
    }
}
