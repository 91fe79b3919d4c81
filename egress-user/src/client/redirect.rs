//! Works out the request that follows a redirect.

use crate::{Reason, Violation};
use reqwest::header::{self, HeaderMap, HeaderName};
use reqwest::{Method, Request, Response, StatusCode};

/// The headers that follow a redirect to another origin. Any other may be a credential.
const HARMLESS: [HeaderName; 6] = [
    header::ACCEPT,
    header::ACCEPT_ENCODING,
    header::ACCEPT_LANGUAGE,
    header::CONTENT_TYPE,
    header::RANGE,
    header::USER_AGENT,
];

const ABOUT_THE_BODY: [HeaderName; 4] = [
    header::CONTENT_ENCODING,
    header::CONTENT_LENGTH,
    header::CONTENT_TYPE,
    header::TRANSFER_ENCODING,
];

/// What is kept of a request while it is being sent.
pub struct Sent {
    method: Method,
    headers: HeaderMap,
    /// There is none if the body is a stream.
    copy: Option<Request>,
}

impl Sent {
    pub fn new(request: &Request) -> Self {
        let (method, headers) = (request.method().clone(), request.headers().clone());
        Self { method, headers, copy: request.try_clone() }
    }

    /// The next request, or `None` if `response` is the last.
    pub fn follow(mut self, response: &Response) -> Result<Option<Request>, Violation> {
        let becomes_get = match response.status() {
            StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => self.method == Method::POST,
            StatusCode::SEE_OTHER => self.method != Method::HEAD,
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => false,
            _ => return Ok(None),
        };
        let Some(location) = response.headers().get(header::LOCATION) else { return Ok(None) };
        let location = str::from_utf8(location.as_bytes()).ok();
        let url = location.and_then(|text| response.url().join(text).ok()).ok_or(Reason::BadUrl)?;
        let mut next = match self.copy {
            _ if becomes_get => {
                for name in ABOUT_THE_BODY {
                    self.headers.remove(name);
                }
                Request::new(Method::GET, url.clone())
            }
            Some(copy) => copy,
            None => return Ok(None),
        };
        let same_origin = url.origin() == response.url().origin();
        let kept = self.headers.iter().filter(|(name, _)| same_origin || HARMLESS.contains(name));
        *next.headers_mut() = kept.map(|(name, value)| (name.clone(), value.clone())).collect();
        *next.url_mut() = url;
        Ok(Some(next))
    }
}
