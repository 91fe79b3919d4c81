//! What a policy says about a URL.

mod outcome;
#[cfg(feature = "resolve")]
mod resolve;
mod target;

pub use outcome::{Permit, Violation};
#[cfg(feature = "resolve")]
pub use resolve::Checker;
pub use target::Host;
pub(crate) use target::Target;

use crate::policy::{Judgement, Name, Policy};
use egress_common::{Address, Class, Decision, Protocol, Reason};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

impl Policy {
    /// Judges an http or https URL by its text alone, with no network.
    ///
    /// A name that passes can still resolve to an internal address. To connect safely, use the
    /// `resolve` or the `client` feature.
    ///
    /// ```
    /// use egress::{Policy, Reason};
    ///
    /// let policy = Policy::builder().allow("example.com")?.build();
    /// assert!(policy.check_url("https://example.com/a/page").is_ok());
    ///
    /// let reason = |url| policy.check_url(url).unwrap_err().reason;
    /// assert_eq!(reason("https://example.com@evil.net/"), Reason::NotListed);
    /// assert_eq!(reason("http://2130706433/"), Reason::Loopback);
    /// # Ok::<(), egress::PolicyError>(())
    /// ```
    pub fn check_url(&self, url: &str) -> Result<Permit, Violation> {
        self.check_offline(Target::parse_url(url)?, &[])
    }

    /// As [`Self::check_url`], and also for `host:port` and `host:port/udp`.
    pub fn check_target(&self, target: &str) -> Result<Permit, Violation> {
        self.check_offline(Target::parse(target)?, &[])
    }

    /// `own` is the addresses of this machine.
    fn check_offline(&self, target: Target, own: &[IpAddr]) -> Result<Permit, Violation> {
        match &target.host {
            &Host::Address(address) => self.vet(target, &[address], own),
            Host::Name(name) if is_localhost(name) => {
                self.vet(target, &LOOPBACK, own).map_err(|violation| match violation.reason {
                    Reason::Rebinding => Violation { reason: Reason::Loopback, ..violation },
                    _ => violation,
                })
            }
            Host::Name(name) => {
                let judgement = self.judge_name(name, target.port);
                conclude(target, judgement, Vec::new())
            }
        }
    }

    /// Keeps those of `candidates` that the policy lets `target` connect to.
    fn vet(
        &self,
        target: Target,
        candidates: &[IpAddr],
        own: &[IpAddr],
    ) -> Result<Permit, Violation> {
        let name = match &target.host {
            Host::Name(name) => Some(name),
            Host::Address(_) => None,
        };
        let judged = candidates.iter().map(|&candidate| {
            let address = Address::from(candidate);
            let is_own = own.iter().any(|own| Address::from(*own) == address.judged());
            let class = if is_own { Class::of(address).when_own() } else { Class::of(address) };
            (candidate, self.judge(name, address, class, target.port))
        });
        let (passed, refused): (Vec<_>, Vec<_>) =
            judged.partition(|(_, judgement)| judgement.decision.passes());
        // An internal answer is dropped, so it is the reason only when there is no other.
        let refused = refused.iter().min_by_key(|(_, judgement)| {
            matches!(judgement.decision.reason(), Reason::Rebinding | Reason::Metadata)
        });
        match (passed.first(), refused) {
            (Some(&(_, judgement)), _) => {
                conclude(target, judgement, passed.iter().map(|(address, _)| *address).collect())
            }
            (None, Some(&(address, judgement))) => conclude(target, judgement, vec![address]),
            (None, None) => Err(target.refused(Reason::Unresolved)),
        }
    }
}

impl Target {
    pub(crate) fn refused(self, reason: Reason) -> Violation {
        let udp = self.port.protocol() == Some(Protocol::Udp);
        Violation { host: Some(self.host), port: Some(self.port.number()), udp, ..reason.into() }
    }
}

/// RFC 6761 makes these names loopback, and many clients never look them up.
fn is_localhost(name: &Name) -> bool {
    name.top_level() == "localhost"
}

fn conclude(
    target: Target,
    judgement: Judgement<'_>,
    addresses: Vec<IpAddr>,
) -> Result<Permit, Violation> {
    let (reason, rule) = (judgement.decision.reason(), judgement.rule.map(str::to_owned));
    match judgement.decision {
        Decision::Deny(_) => {
            Err(Violation { rule, address: addresses.first().copied(), ..target.refused(reason) })
        }
        _ => Ok(Permit { host: target.host, port: target.port.number(), reason, rule, addresses }),
    }
}
