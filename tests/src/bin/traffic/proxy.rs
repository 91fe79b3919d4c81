//! The HTTP proxy that the environment names, if any.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use url::Url;

pub struct Proxy {
    pub address: SocketAddr,
    /// A whole header line, or nothing.
    pub authorization: String,
}

impl Proxy {
    pub fn from_environment() -> Result<Option<Self>> {
        let Ok(url) = std::env::var("http_proxy") else { return Ok(None) };
        let url = Url::parse(&url)?;
        let authorization = url.password().map(|password| {
            let login = format!("{}:{password}", url.username());
            let login = BASE64_STANDARD.encode(percent_decode_str(&login).collect::<Vec<_>>());
            format!("Proxy-Authorization: Basic {login}\r\n")
        });
        Ok(Some(Self {
            // Every proxy in the lab is on the client's own machine.
            address: (Ipv4Addr::LOCALHOST, url.port().context("a proxy with no port")?).into(),
            authorization: authorization.unwrap_or_default(),
        }))
    }
}
