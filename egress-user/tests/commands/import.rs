use crate::run::{Outcome, egress};
use egress::Policy;
use egress::policy::PolicyText;
use std::path::Path;

fn import(arguments: &[&str], stdin: &str) -> (PolicyText, Outcome) {
    let outcome = egress(&[&["import"], arguments].concat(), stdin);
    let policy = Policy::builder().toml(&outcome.stdout).expect(&outcome.stdout).build();
    (policy.text().clone(), outcome)
}

fn cilium(spec: &str) -> String {
    format!("apiVersion: cilium.io/v2\nkind: CiliumNetworkPolicy\nspec: {{{spec}}}\n")
}

#[test]
fn sandbox_runtime_settings() {
    let (policy, outcome) = import(&["import/srt-settings.json"], "");
    assert_eq!(outcome.status, 0, "{outcome:?}");
    assert_eq!(
        policy.allow,
        ["github.com:*", "**.example.com:*", "api.example.org:443", "[::1]:3000", "@self"]
    );
    assert_eq!(policy.deny, ["uploads.example.com", "0.0.0.0/0:22", "[::]/0:22", "10.0.0.0/8"]);
    assert_eq!(policy.allow_unix, [Path::new("/run/app.sock")]);
    assert_eq!(policy.write, ["/srv/work", "/tmp"].map(Path::new));
    assert_eq!(policy.hide, ["/srv/keys", "/srv/work/.env"].map(Path::new));
}

#[test]
fn a_path_that_no_policy_can_hold_is_left_out() {
    let settings = r#"{"filesystem": {"allowWrite": ["~other/work", "/srv/a\u0000", "/srv/b"]}}"#;
    let (policy, outcome) = import(&["-"], settings);
    assert_eq!(policy.write, [Path::new("/srv/b")]);
    assert!(outcome.stderr.contains("`~other/work`: not a plain path"), "{outcome:?}");
}

#[test]
fn claude_code_settings() {
    let settings = r#"{"model": "x", "sandbox": {"enabled": true, "network": {"allowedDomains": ["a.example"]}},
        "permissions": {"allow": ["Bash(ls)", "WebFetch(domain:b.example)"], 
        "deny": ["WebFetch(domain:c.example)", "Read(//srv/keys/**)"]}}"#;
    let (policy, outcome) = import(&["-"], settings);
    assert_eq!(outcome.status, 0, "{outcome:?}");
    assert_eq!(policy.allow, ["a.example:*", "b.example:*"]);
    assert_eq!(policy.deny, ["c.example"]);
    assert_eq!(policy.write, [std::env::current_dir().unwrap()]);
    assert_eq!(policy.hide, [Path::new("/srv/keys")]);
}

#[test]
fn squid_list_and_configuration() {
    let listed = [".example.com", "api.example.org", "downloads.example.net", "203.0.113.7"];
    let (policy, outcome) = import(&["import/domains.txt"], "");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    assert_eq!(policy.allow, listed);

    let (policy, outcome) = import(&["import/squid.conf"], "");
    assert_eq!((outcome.status, outcome.stderr.as_str()), (0, ""));
    assert_eq!(policy.allow[..4], listed);
    assert_eq!(policy.allow[4..], [".example.edu", "status.example.io", "mirror.example.io:443"]);
    assert_eq!(policy.deny, ["uploads.example.com"]);

    let negated = "acl ok dstdomain a.example\nacl lan src 10.0.0.0/8\n\
        http_access deny !ok\nhttp_access allow lan\n";
    assert_eq!(import(&["-"], negated).0.allow, ["a.example"]);
}

#[test]
fn harden_runner_workflow_and_list() {
    let (_, both) = import(&["import/workflow.yml"], "");
    assert_eq!(both.status, 2);
    assert!(both.stderr.contains("pick one with --only: build, deploy"), "{both:?}");

    let (policy, outcome) = import(&["import/workflow.yml", "--only", "build"], "");
    assert_eq!(outcome.status, 0, "{outcome:?}");
    let expected = [
        "api.github.com:443",
        "github.com:22",
        "**.example.com:443",
        "mirror.example.org:80",
        "example.net:443",
    ];
    assert_eq!(policy.allow, expected);

    let (policy, outcome) = import(&["import/workflow.yml", "--only", "deploy"], "");
    assert_eq!((outcome.status, policy.audit), (1, false));
    assert_eq!(policy.allow, ["deploy.example.com:443"]);

    let (policy, _) = import(&["-"], "\u{feff}  a.example:443 b.example:80\r\n\r\n*.c.example\r\n");
    assert_eq!(policy.allow, ["a.example:443", "b.example:80", "**.c.example:443"]);
}

#[test]
fn cilium_policies() {
    let (policy, outcome) = import(&["import/cilium.yaml"], "");
    assert_eq!(outcome.status, 0, "{outcome:?}");
    assert_eq!(
        policy.allow,
        [
            "api.example.com:443",
            "*.example.org:443",
            "**.example.net:443",
            "time.example.com:*",
            "time.example.com:*/udp",
            "10.1.0.0/16:9000-9010",
        ]
    );
    assert_eq!(policy.deny, ["10.1.9.0/24:9000-9010/tcp", "203.0.113.0/24"]);
}

#[test]
fn what_cannot_be_translated_is_reported_and_opens_nothing() {
    let srt =
        |entry| format!(r#"{{"network": {{"allowedDomains": ["ok.example:443", "{entry}"]}}}}"#);
    let squid = |lines| {
        format!(
            "acl ok dstdomain ok.example\nacl x dstdomain x.example\nhttp_access allow CONNECT ok\n{lines}\nhttp_access deny all"
        )
    };
    let https = "toPorts: [{ports: [{port: '443', protocol: TCP}]}]";
    let fqdn = |rule: &str| {
        cilium(&format!("egress: [{{toFQDNs: [{{matchName: ok.example}}], {https}}}, {{{rule}}}]"))
    };
    for (text, mention) in [
        (srt("@public"), "@public"),
        (srt(".x.example"), ".x.example"),
        (srt("a.example,b.example"), "a.example,b.example"),
        (srt("10.0.0.0/8"), "10.0.0.0/8"),
        (srt("*.com"), "*.com"),
        (srt(r"x\n\u001b[2J"), r"x\n\u{1b}[2J"),
        ("ok.example:443 cache*.x.example:443".to_owned(), "cache*"),
        ("ok.example:443 x.example:*".to_owned(), "x.example:*"),
        (squid("acl day time 08:00-17:00\nhttp_access allow x day"), "type time"),
        (squid("http_access allow localhost"), "no destination"),
        (squid("http_access allow x ok"), "overlap"),
        (fqdn("toFQDNs: [{matchPattern: '*x.example'}]"), "*x.example"),
        (fqdn("toFQDNs: [{matchPattern: 'a.*.example'}]"), "a.*.example"),
        (fqdn("toFQDNs: [{matchName: x.example}], toPorts: [{ports: [{port: https}]}]"), "https"),
        (
            fqdn("toFQDNs: [{matchName: x.example}], toPorts: [{rules: {http: [{path: /a}]}}]"),
            "rules",
        ),
        (fqdn("toFQDNs: [{matchName: x.example}], toports: [{ports: [{port: '1'}]}]"), "toports"),
        (fqdn("toEntities: [cluster]"), "cluster"),
        (fqdn("toEndpoints: [{}]"), "toEndpoints"),
    ] {
        let (policy, outcome) = import(&["-"], &text);
        assert_eq!(
            (outcome.status, policy.allow),
            (1, vec!["ok.example:443".to_owned()]),
            "{text}"
        );
        assert!(
            outcome.stderr.contains(mention) && outcome.stdout.contains(mention),
            "{outcome:?}"
        );
    }
}

#[test]
fn a_restriction_that_is_lost_holds_the_allow_rules_back() {
    for text in [
        r#"{"network": {"allowedDomains": ["*.a.example"], "deniedDomains": ["up*.a.example"]}}"#,
        r#"{"network": {"allowedDomains": ["a.example"]}, "filesystem": {"denyRead": ["**/.env"]}}"#,
        "acl a dstdomain a.example\nacl up urlpath_regex ^/up\nhttp_access deny up\nhttp_access allow a",
        "acl a dstdomain a.example\nacl b dstdomain \"absent\"\nhttp_access deny b\nhttp_access allow a",
        &cilium(
            "egress: [{toFQDNs: [{matchName: a.example}]}], egressDeny: [{toEntities: [host]}]",
        ),
    ] {
        let (policy, outcome) = import(&["-"], text);
        assert_eq!((outcome.status, policy.allow), (1, vec![]), "{text}");
        assert!(
            outcome
                .stdout
                .lines()
                .any(|line| line.starts_with("    # \"") && line.contains("a.example"))
        );
    }
}

#[test]
fn a_file_of_another_kind_is_refused() {
    for text in [
        "{\"name\": \"a package\"}",
        "{\"network\": {\"allowedDomains\": \"a.example\"}}",
        "{\"network\": ",
        "\n",
        "Dear reader,\nthis is a letter.\n",
        "*.a.example\n",
        "apiVersion: cilium.io/v2\nkind: [",
        "jobs:\n  build: {steps: []}\n",
    ] {
        let outcome = egress(&["import", "-"], text);
        assert_eq!((outcome.status, outcome.stdout.as_str()), (2, ""), "{text}");
    }
}
