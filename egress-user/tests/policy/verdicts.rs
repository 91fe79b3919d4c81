use crate::policy;
use egress_common::{Access, Address, Class, Port, Reason};
use std::net::IpAddr;

fn address(text: &str) -> Address {
    text.parse::<IpAddr>().unwrap().into()
}

/// Each line is a policy, a target, the reason and the rule.
const TARGETS: &str = r"
    | https://example.com/ | not-listed |
    example.com | https://Example.COM./a?b#c | allowed | example.com
    example.com | http://example.com:443/ | allowed | example.com
    example.com | https://www.example.com/ | not-listed |
    example.com | example.com:22 | port-not-allowed |
    example.com | example.com:443/udp | port-not-allowed |
    example.com:* | example.com:53/udp | port-not-allowed |
    example.com:123/udp | example.com:123/udp | allowed | example.com:123/udp
    .example.com | https://evil-example.com/ | not-listed |
    .example.com | https://example.com.evil.test/ | not-listed |
    .example.com | https://example.com@evil.net/ | not-listed |
    .example.com | https://evil.net\@example.com/ | not-listed |
    .example.com | https://evil.net#@example.com/ | not-listed |
    .example.com | https://example.com/ | allowed | .example.com
    *.example.com | https://example.com/ | not-listed |
    *.example.com | https://a.b.example.com/ | not-listed |
    **.example.com | https://example.com/ | not-listed |
    **.example.com | https://a.b.example.com/ | allowed | **.example.com
    .example.com *.example.com a.example.com:* | https://a.example.com/ | allowed | a.example.com:*
    .example.com *.example.com | https://b.example.com/ | allowed | *.example.com
    a.example:* a.example:443 | https://a.example/ | allowed | a.example:443
    bücher.example | https://BÜCHER.example/ | allowed | xn--bcher-kva.example
    a.example.com deny=.example.com | https://a.example.com/ | denied-by-rule | .example.com
    a.example:443/udp deny=a.example:443 | a.example:443/udp | denied-by-rule | a.example:443
    @public deny=a.example:80 | https://a.example/ | allowed | @public
    @public | https://8.8.8.8/ | allowed | @public
    @public | http://2130706433/ | loopback |
    @public | http:2130706433 | loopback |
    @public | http://0x7f.1/ | loopback |
    @public | http://①②⑦.0.0.1/ | loopback |
    @public | 0177.0.0.1:80 | loopback |
    @public | http://0.0.0.0/ | loopback |
    @public | http://[::]/ | loopback |
    @public | http://localhost./ | loopback |
    @public | http://app.localhost/ | loopback |
    @public | http://[::ffff:127.0.0.1]/ | loopback |
    @public | http://[64:ff9b::7f00:1]/ | loopback |
    @public | http://[2002:7f00:1::]/ | loopback |
    @public | http://100.64.0.1/ | private |
    @public | [fe80::1]:80 | link-local |
    @public | http://224.0.0.1/ | reserved |
    @public | http://168.63.129.16/ | metadata |
    @self | http://localhost:3000/ | loopback |
    0.0.0.0/0 | http://127.0.0.1/ | loopback |
    0.0.0.0/0 | http://[64:ff9b::808:808]/ | allowed | 0.0.0.0/0
    ::/0 | http://8.8.8.8/ | not-listed |
    ::/0 | http://[fd00::1]/ | private |
    10.0.0.0/7 | http://10.0.0.1/ | private |
    10.0.0.0/7 10.1.0.0/16 | http://10.1.0.1/ | allowed | 10.1.0.0/16
    10.1.0.0/16 | http://[64:ff9b::a01:1]/ | private |
    fec0::/10 | http://[fec0::1]/ | allowed | [fec0::]/10
    169.254.0.0/16 | http://169.254.169.254/ | metadata |
    fd00::/8 | http://[fd00:ec2::254]/ | metadata |
    169.254.169.254 | http://169.254.169.254/ | allowed | 169.254.169.254
    8.8.8.8:853 | https://8.8.8.8/ | port-not-allowed |
    8.8.8.8 deny=8.0.0.0/8 | https://8.8.8.8/ | denied-by-rule | 8.0.0.0/8
    localhost:5432 | [::1]:5432 | allowed | localhost:5432
    localhost:5432 | localhost:5432 | allowed | localhost:5432
    localhost:5432 | localhost:5433 | loopback |
    localhost:5432 | 127.0.0.2:5432 | loopback |
    audit | http://10.0.0.1/ | private |
    audit deny=a.example | https://a.example/ | denied-by-rule | a.example
    @public | ftp://example.com/ | bad-scheme |
    @public | javascript:alert(1) | bad-scheme |
    @public | example.com | bad-url |
    @public | example.com:70000 | bad-url |
    @public | user@example.com:443 | bad-url |
    @public | http://a..example/ | bad-url |
    @public | http://example.com%00.evil.test/ | bad-url |
    @public | | bad-url |
";

#[test]
fn targets_get_their_reason_and_rule() {
    for line in TARGETS.trim().lines() {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let outcome = policy(cells[0]).check_target(cells[1]);
        assert_eq!(outcome.is_ok(), cells[2] == "allowed", "{line}");
        let (reason, rule) =
            outcome.map_or_else(|no| (no.reason, no.rule), |ok| (ok.reason, ok.rule));
        assert_eq!([reason.code(), &rule.unwrap_or_default()], cells[2..], "{line}");
    }
}

#[test]
fn an_audit_permits_and_gives_the_reason() {
    let permit = policy("audit").check_url("https://example.com/").unwrap();
    assert_eq!((permit.reason, permit.rule), (Reason::NotListed, None));
}

#[test]
fn a_name_is_looked_up_only_if_some_port_is_open() {
    for (rules, passes, reason, rule) in [
        ("", false, Reason::NotListed, None),
        ("0.0.0.0/0 @self", false, Reason::NotListed, None),
        ("a.example:123/udp", true, Reason::Allowed, Some("a.example:123/udp")),
        ("allow_private=a.example", true, Reason::Allowed, Some("a.example")),
        ("@public deny=a.example:80", true, Reason::Allowed, Some("@public")),
        ("a.example:22 deny=a.example:1-99", false, Reason::DeniedByRule, Some("a.example:1-99")),
        ("deny=.example", false, Reason::DeniedByRule, Some(".example")),
        ("deny=a.example:22", false, Reason::NotListed, None),
        ("audit deny=a.example:22", true, Reason::NotListed, None),
        ("audit deny=a.example", false, Reason::DeniedByRule, Some("a.example")),
    ] {
        let policy = policy(rules);
        let found = policy.judge_lookup(&"a.example".parse().unwrap());
        let found = (found.decision.passes(), found.decision.reason(), found.rule);
        assert_eq!(found, (passes, reason, rule), "{rules}");
    }
}

#[test]
fn an_internal_answer_is_dropped_unless_a_rule_opens_it() {
    let name = "a.example".parse().unwrap();
    for (rules, answer, expected) in [
        ("a.example", "8.8.8.8", Ok(())),
        ("audit", "8.8.8.8", Ok(())),
        ("a.example deny=8.8.8.0/24", "8.8.8.8", Err(Reason::DeniedByRule)),
        ("a.example", "127.0.0.1", Err(Reason::Rebinding)),
        ("@public @self audit", "127.0.0.1", Err(Reason::Rebinding)),
        ("a.example 10.0.0.0/8", "10.0.0.1", Ok(())),
        ("allow_private=a.example", "10.0.0.1", Ok(())),
        ("allow_private=a.example", "64:ff9b::a00:1", Err(Reason::Rebinding)),
        ("allow_private=a.example", "169.254.1.1", Err(Reason::Rebinding)),
        ("allow_private=a.example", "100.100.100.200", Err(Reason::Metadata)),
    ] {
        let (policy, answer) = (policy(rules), address(answer));
        assert_eq!(policy.admits(&name, answer, Class::of(answer)), expected, "{rules}");
        let decision = policy.judge(Some(&name), answer, Class::of(answer), Port::HTTPS).decision;
        assert_eq!(if decision.passes() { Ok(()) } else { Err(decision.reason()) }, expected);
    }
}

#[test]
fn listen_rules_go_by_peer_and_open_nothing_outward() {
    let policy = policy("listen=3000 listen=localhost:* listen=10.0.0.0/8:53/udp");
    for (peer, port, rule) in [
        ("8.8.8.8", Port::tcp(3000), Some("3000")),
        ("8.8.8.8", Port::udp(3000), None),
        ("127.0.0.9", Port::tcp(3000), Some("localhost:*")),
        ("::1", Port::tcp(1), Some("localhost:*")),
        ("10.1.2.3", Port::udp(53), Some("10.0.0.0/8:53/udp")),
        ("10.1.2.3", Port::tcp(53), None),
    ] {
        let peer = address(peer);
        assert_eq!(policy.rule_for(None, Some(peer), Some(port), Access::LISTEN), rule);
        let table = crate::model::longest_match(policy.listen_tables(), peer);
        assert_eq!(table.get(port) == Access::LISTEN, rule.is_some());
        assert!(policy.address_table(peer).is_empty());
    }
}
