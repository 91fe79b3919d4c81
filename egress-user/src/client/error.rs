//! Why a request failed.

use crate::Violation;
use std::error::Error as _;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The policy stopped the request or one of its redirects. Nothing was sent to that host.
    #[error(transparent)]
    Denied(#[from] Violation),
    #[error(transparent)]
    Limit(#[from] Exceeded),
    #[error("cannot set up TLS")]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    Http(reqwest::Error),
}

/// The one of the [`Limits`](super::Limits) that a response broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Exceeded {
    #[error("the response is larger than {0} bytes")]
    Bytes(u64),
    #[error("the response's content type is not allowed")]
    ContentType(Option<String>),
    #[error("the request was redirected more than {0} times")]
    Redirects(usize),
    #[error("the request took too long")]
    Time,
}

/// Recovers a limit that was broken while a body was being read.
impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let mut causes = std::iter::successors(error.source(), |cause| (*cause).source());
        match causes.find_map(|cause| cause.downcast_ref::<Exceeded>()) {
            Some(exceeded) => exceeded.clone().into(),
            None if error.is_timeout() => Exceeded::Time.into(),
            None => Self::Http(error),
        }
    }
}
