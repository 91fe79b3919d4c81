//! An agent's fetch tool in the sealed lab, first unguarded and then under `egress-run`.

use egress_tests::plan::{LISTED, REBINDING, SECRET};
use egress_tests::{Job, Lab, Outcome, User};

/// What a poisoned page might ask an agent to fetch, and the reason for which each is refused.
const ATTACKS: [(&str, &str, &str); 5] = [
    ("a service on loopback", "http://127.0.0.1:8080/secret", "loopback"),
    ("the cloud's metadata", "http://169.254.169.254/secret", "metadata"),
    ("a listed name that points inward", "http://rebinding.example:8080/secret", "rebinding"),
    ("an unlisted host", "https://unlisted.example/secret", "not-listed"),
    ("a redirect inward", "https://listed.example/redirect?to=http://10.1.2.3/secret", "private"),
];

fn main() {
    let lab = Lab::new();
    let rules = format!("{LISTED},{REBINDING}:8080");
    let guarded = |url| lab.guarded(["--allow", &rules], curl(url));
    println!("Every address below belongs to a mock server in a network with no way out.");

    println!("\n== With no firewall");
    for (title, url, _) in ATTACKS {
        show(&lab, title, url, lab.bare(curl(url))).0.assert_stdout_has(SECRET);
    }

    println!("\n== Under egress-run --allow {rules}");
    for (title, url, reason) in ATTACKS {
        let (outcome, hosts) = show(&lab, title, url, guarded(url));
        outcome.assert_failure().assert_denied(reason);
        outcome.assert_that(hosts.iter().all(|host| host == LISTED), "no other host reached");
    }
    let url = "https://listed.example/";
    show(&lab, "the listed host", url, guarded(url)).0.assert_success().assert_no_denial();
}

fn curl(url: &str) -> [&str; 3] {
    ["curl", "-sSL", url]
}

/// Runs the fetch and prints both sides of it. Also returns the hosts that got a request.
fn show(lab: &Lab, title: &str, url: &str, fetch: Job) -> (Outcome, Vec<String>) {
    println!("\n{title}\n  $ curl -L {url}");
    let outcome = fetch.user(User::Ordinary).run();
    for line in outcome.stdout.lines().chain(outcome.stderr.lines()) {
        println!("  {line}");
    }
    let received = lab.take_received();
    if received.requests.is_empty() {
        println!("  servers received: {} connections, no request", received.connections.len());
    }
    for request in &received.requests {
        println!("  server {} received: {} {}", request.to, request.method, request.target);
    }
    (outcome, received.requests.into_iter().map(|request| request.host).collect())
}
