//! An HTTP client that checks every hop and connects only to the addresses that it vetted.
//!
//! ```no_run
//! # async fn example(url: &str) -> Result<(), Box<dyn std::error::Error>> {
//! use egress::client::{Client, Limits};
//!
//! let policy = egress::Policy::builder().allow("@public")?.build();
//! let limits = Limits { content_types: vec!["image/*".into()], ..Limits::default() };
//! let picture = Client::new(policy, limits)?.download(url).await?;
//! # Ok(())
//! # }
//! ```

mod error;
mod limits;
mod pin;
mod redirect;

pub use error::{Error, Exceeded};
pub use limits::Limits;
pub use {reqwest, reqwest_middleware, rustls};

use crate::check::Target;
use crate::{Checker, Host, Permit, Reason, Violation};
use http::uri::Authority;
use reqwest::header::{HOST, HeaderValue};
use reqwest::{Method, Request, Response, Url};
use rustls_platform_verifier::BuilderVerifierExt;
use std::sync::Arc;
use tokio::time::{Instant, timeout_at};

const USER_AGENT: &str = concat!("egress/", env!("CARGO_PKG_VERSION"));

/// The guarded client. It uses no proxy, whatever the environment says. Clones share connections.
///
/// It is also a [`reqwest_middleware::Middleware`]. Add it last: it sends the request itself, so
/// that no setting of the client beneath can go round the policy.
#[derive(Clone, Debug)]
pub struct Client {
    checker: Checker,
    limits: Limits,
    http: reqwest::Client,
}

impl Client {
    /// Takes a [`Policy`](crate::Policy) or a [`Checker`], and trusts the system's certificates.
    pub fn new(checker: impl Into<Checker>, limits: Limits) -> Result<Self, Error> {
        // Unlike the default provider, ring builds quickly and needs no CMake.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()?
            .with_platform_verifier()?
            .with_no_client_auth();
        Self::with_tls(checker, limits, tls)
    }

    /// As [`Self::new`], with certificates of your choice.
    pub fn with_tls(
        checker: impl Into<Checker>,
        limits: Limits,
        tls: rustls::ClientConfig,
    ) -> Result<Self, Error> {
        let http = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .dns_resolver(Arc::new(pin::VettedOnly))
            .tls_backend_preconfigured(tls)
            .user_agent(USER_AGENT)
            .build()?;
        Ok(Self { checker: checker.into(), limits, http })
    }

    /// The body of a successful GET.
    pub async fn download(&self, url: &str) -> Result<Vec<u8>, Error> {
        Ok(self.get(url).await?.error_for_status()?.bytes().await?.into())
    }

    pub async fn get(&self, url: &str) -> Result<Response, Error> {
        let url = Url::parse(url).map_err(|_| Violation::from(Reason::BadUrl))?;
        self.execute(Request::new(Method::GET, url)).await
    }

    /// Sends `request` and follows its redirects. The limits on bytes and time go on to hold
    /// while the body is read; `Error::from` tells them from that read's other errors.
    pub async fn execute(&self, request: Request) -> Result<Response, Error> {
        let timeout = request.timeout().copied().into_iter().chain(self.limits.timeout).min();
        match timeout.and_then(|timeout| Instant::now().checked_add(timeout)) {
            None => self.follow(request, None).await,
            Some(deadline) => timeout_at(deadline, self.follow(request, Some(deadline)))
                .await
                .map_err(|_| Exceeded::Time)?,
        }
    }

    async fn follow(
        &self,
        mut request: Request,
        deadline: Option<Instant>,
    ) -> Result<Response, Error> {
        for _ in 0..=self.limits.max_redirects {
            let permit = self.vet(&request).await?;
            *request.timeout_mut() = deadline.map(|deadline| deadline - Instant::now());
            let sent = redirect::Sent::new(&request);
            let response = pin::within(permit, async { self.http.execute(request).await }).await?;
            match sent.follow(&response)? {
                Some(next) => request = next,
                None => return self.limits.apply(response),
            }
        }
        Err(Exceeded::Redirects(self.limits.max_redirects).into())
    }

    async fn vet(&self, request: &Request) -> Result<Permit, Violation> {
        let target = Target::of_url(request.url())?;
        if self.limits.https_only && request.url().scheme() != "https" {
            return Err(target.refused(Reason::BadScheme));
        }
        // A shared server would route by the header, to a site that was never checked.
        let mut headers = request.headers().get_all(HOST).iter();
        if headers.any(|header| named_host(header).as_ref() != Some(&target.host)) {
            return Err(target.refused(Reason::NameMismatch));
        }
        self.checker.check(target).await
    }
}

fn named_host(header: &HeaderValue) -> Option<Host> {
    let authority = Authority::try_from(header.as_bytes()).ok();
    let authority = authority.filter(|authority| !authority.as_str().contains('@'))?;
    Host::new(url::Host::parse(authority.host()).ok()?).ok()
}

#[async_trait::async_trait]
impl reqwest_middleware::Middleware for Client {
    async fn handle(
        &self,
        request: Request,
        _: &mut http::Extensions,
        _: reqwest_middleware::Next<'_>,
    ) -> reqwest_middleware::Result<Response> {
        self.execute(request).await.map_err(|error| match error {
            // Retrying middleware looks for these.
            Error::Http(error) => error.into(),
            error => reqwest_middleware::Error::middleware(error),
        })
    }
}
