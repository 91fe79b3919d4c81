//! The check that needs no network, no runtime and no feature.

use egress::{Policy, PolicyError, Reason};

fn main() -> Result<(), PolicyError> {
    let policy = Policy::builder().allow(".example.com")?.deny("admin.example.com")?.build();
    for (url, expected) in [
        ("https://docs.example.com/guide", Reason::Allowed),
        ("https://admin.example.com/", Reason::DeniedByRule),
        ("https://example.com@evil.net/", Reason::NotListed),
        ("http://0x7f.1/", Reason::Loopback),
        ("file:///etc/passwd", Reason::BadScheme),
    ] {
        let outcome = policy.check_url(url);
        match &outcome {
            Ok(_) => println!("{url}: allowed"),
            Err(violation) => println!("{url}: {violation}"),
        }
        assert_eq!(
            outcome.map_or_else(|violation| violation.reason, |permit| permit.reason),
            expected
        );
    }
    Ok(())
}
