//! Hands reqwest the addresses that were vetted, in place of a lookup of its own.
//!
//! reqwest asks its resolver for a name but not for a port, and rules depend on both. So each hop
//! is vetted first, and its permit rides along in the task that sends it.

use crate::{Host, Name, Permit};
use reqwest::dns::{self, Addrs, Resolve, Resolving};

tokio::task_local! {
    static PERMIT: Permit;
}

/// Runs `send` so that it can connect only to the addresses of `permit`.
pub async fn within<T>(permit: Permit, send: impl Future<Output = T>) -> T {
    PERMIT.scope(permit, send).await
}

pub struct VettedOnly;

impl Resolve for VettedOnly {
    fn resolve(&self, name: dns::Name) -> Resolving {
        let asked = name.as_str().parse::<Name>().ok().map(Host::Name);
        let vetted = PERMIT.try_with(|permit| {
            (asked.as_ref() == Some(&permit.host)).then(|| permit.socket_addresses().collect())
        });
        let answer = match vetted {
            Ok(Some(addresses)) => Ok(Box::new(Vec::into_iter(addresses)) as Addrs),
            _ => Err("the name was not vetted".into()),
        };
        Box::pin(std::future::ready(answer))
    }
}
