//! Bounds on what a server can make the client do.

use super::{Error, Exceeded};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use reqwest::header::CONTENT_TYPE;
use reqwest::{Body, Response, ResponseBuilderExt};
use std::time::Duration;

/// Limits on one request, with all its redirects.
#[derive(Clone, Debug)]
pub struct Limits {
    /// Refuse `http` URLs, in redirects too. Off by default.
    pub https_only: bool,
    /// What a successful response may declare, such as `image/png` or `image/*`. Empty, the
    /// default, allows any.
    pub content_types: Vec<String>,
    /// The largest body, whatever length it declares. 64 MiB by default.
    pub max_bytes: Option<u64>,
    /// 10 by default.
    pub max_redirects: usize,
    /// From the first lookup to the body's last byte. A minute by default.
    pub timeout: Option<Duration>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            https_only: false,
            content_types: Vec::new(),
            max_bytes: Some(64 << 20),
            max_redirects: 10,
            timeout: Some(Duration::from_secs(60)),
        }
    }
}

impl Limits {
    /// Checks the head of the last response, and bounds its body.
    pub(super) fn apply(&self, response: Response) -> Result<Response, Error> {
        if response.status().is_success() && !self.content_types.is_empty() {
            // Readers differ on which of several types counts, so there must be only one.
            let declared: Vec<_> = response.headers().get_all(CONTENT_TYPE).iter().collect();
            let text = declared.last().and_then(|value| value.to_str().ok());
            if declared.len() != 1 || !text.is_some_and(|text| self.allows_type(text)) {
                return Err(Exceeded::ContentType(text.map(str::to_owned)).into());
            }
        }
        match (self.max_bytes, response.content_length()) {
            (None, _) => Ok(response),
            (Some(max), Some(declared)) if declared > max => Err(Exceeded::Bytes(max).into()),
            (Some(max), _) => Ok(bounded(response, max)),
        }
    }

    fn allows_type(&self, declared: &str) -> bool {
        let essence = declared.split(';').next().unwrap_or(declared).trim().to_ascii_lowercase();
        !declared.contains(',')
            && self.content_types.iter().map(|allowed| allowed.to_ascii_lowercase()).any(
                |allowed| match allowed.strip_suffix("/*") {
                    Some(kind) => essence.split_once('/').is_some_and(|(found, _)| found == kind),
                    None => essence == allowed,
                },
            )
    }
}

fn bounded(response: Response, max: u64) -> Response {
    // The URL survives the round trip through `http` only as an extension, which a builder sets.
    let with_url = http::Response::builder().url(response.url().clone());
    let (mut head, body) = http::Response::<Body>::from(response).into_parts();
    head.extensions.extend(with_url.extensions_ref().cloned().unwrap_or_default());
    let body = Limited::new(body, max.try_into().unwrap_or(usize::MAX)).map_err(move |error| {
        if error.is::<LengthLimitError>() { Exceeded::Bytes(max).into() } else { error }
    });
    http::Response::from_parts(head, Body::wrap(body)).into()
}
