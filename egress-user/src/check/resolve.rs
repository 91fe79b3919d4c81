//! The check that looks a name up and vets its addresses.

use super::{Host, Permit, Target, Violation, is_localhost};
use crate::policy::{Name, Policy};
use egress_common::Reason;
use std::collections::HashSet;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::{fmt, io};

type Lookup = Pin<Box<dyn Future<Output = io::Result<Vec<IpAddr>>> + Send>>;

/// A policy together with a way to resolve names. Clones share both.
#[derive(Clone)]
pub struct Checker {
    policy: Arc<Policy>,
    resolver: Arc<dyn Fn(Name) -> Lookup + Send + Sync>,
}

impl Checker {
    /// Resolves as other programs on this machine do.
    pub fn new(policy: impl Into<Arc<Policy>>) -> Self {
        Self::with_resolver(policy, |name| async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            Ok(found.map(|socket| socket.ip()).collect())
        })
    }

    /// Resolves with `resolver`, which is never asked for a name that the policy does not allow.
    pub fn with_resolver<F>(
        policy: impl Into<Arc<Policy>>,
        resolver: impl Fn(Name) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = io::Result<Vec<IpAddr>>> + Send + 'static,
    {
        Self { policy: policy.into(), resolver: Arc::new(move |name| Box::pin(resolver(name))) }
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    /// Judges an http or https URL and every address of its host. The permit holds those that
    /// passed, at least one. This machine's own addresses count as internal.
    pub async fn check_url(&self, url: &str) -> Result<Permit, Violation> {
        self.check(Target::parse_url(url)?).await
    }

    /// As [`Self::check_url`], and also for `host:port` and `host:port/udp`.
    pub async fn check_target(&self, target: &str) -> Result<Permit, Violation> {
        self.check(Target::parse(target)?).await
    }

    pub(crate) async fn check(&self, target: Target) -> Result<Permit, Violation> {
        let name = match &target.host {
            Host::Name(name) if !is_localhost(name) => name,
            _ => return self.policy.check_offline(target.clone(), &own_addresses(&target)?),
        };
        // The lookup itself would carry data to whoever serves the name.
        let mut answers = match self.policy.judge_lookup(name).decision.passes() {
            true => (self.resolver)(name.clone()).await.unwrap_or_default(),
            false => Vec::new(),
        };
        if answers.is_empty() {
            self.policy.check_offline(target.clone(), &[])?;
        }
        let mut seen = HashSet::new();
        answers.retain(|address| seen.insert(*address));
        let own = own_addresses(&target)?;
        self.policy.vet(target, &answers, &own)
    }
}

/// Read for each check, since interfaces come and go. Without them no address can be vetted.
fn own_addresses(target: &Target) -> Result<Vec<IpAddr>, Violation> {
    match if_addrs::get_if_addrs() {
        Ok(interfaces) => Ok(interfaces.iter().map(if_addrs::Interface::ip).collect()),
        Err(_) => Err(target.clone().refused(Reason::Unresolved)),
    }
}

impl From<Policy> for Checker {
    fn from(policy: Policy) -> Self {
        Self::new(policy)
    }
}

impl fmt::Debug for Checker {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Checker")
            .field("policy", self.policy.text())
            .finish_non_exhaustive()
    }
}
