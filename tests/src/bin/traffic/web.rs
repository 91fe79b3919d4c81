//! A small HTTP/1.1 client: plain or on TLS, direct or through a proxy.

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use egress_tests::plan::CA_BUNDLE;
use egress_tests::servers::certificates::crypto_provider;
use egress_tests::traffic::{Cut, Protocol, Resource, now};
use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::proxy::Proxy;

const BUFFER_BYTES: usize = 256 << 10;

pub struct Client {
    tls: Arc<ClientConfig>,
    proxy: Option<Proxy>,
    /// Each name is resolved once, so that a connection's time holds no lookup.
    addresses: HashMap<String, IpAddr>,
    reader: Reader,
}

impl Client {
    pub fn new() -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(CA_BUNDLE)?)?;
        // The quickest handshake in common use, so that it hides the least.
        let provider = CryptoProvider { kx_groups: vec![kx_group::X25519], ..crypto_provider() };
        let mut tls = ClientConfig::builder_with_provider(Arc::new(provider))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        tls.resumption = Resumption::disabled();
        Ok(Self {
            tls: Arc::new(tls),
            proxy: Proxy::from_environment()?,
            addresses: HashMap::new(),
            reader: Reader { buffer: vec![0; BUFFER_BYTES], body_bytes: 0 },
        })
    }

    pub fn fetch(&mut self, resource: &Resource, repeat_for: Duration) -> Result<Vec<Duration>> {
        let first_hop = self.first_hop(resource)?;
        let (start, mut times) = (Instant::now(), Vec::new());
        while times.is_empty() || start.elapsed() < repeat_for {
            times.push(crate::timed(|| self.get(first_hop, resource))?.1);
        }
        Ok(times)
    }

    pub fn download_until_cut(&mut self, resource: &Resource) -> Result<Cut> {
        let first_hop = self.first_hop(resource)?;
        self.reader.body_bytes = 0;
        ensure!(self.get(first_hop, resource).is_err(), "the download was never cut");
        Ok(Cut { bytes: self.reader.body_bytes, at: now() })
    }

    fn first_hop(&mut self, Resource { protocol, host, .. }: &Resource) -> Result<SocketAddr> {
        if let Some(proxy) = &self.proxy {
            return Ok(proxy.address);
        }
        if !self.addresses.contains_key(host) {
            let found = (host.as_str(), 0).to_socket_addrs()?.find(SocketAddr::is_ipv4);
            self.addresses.insert(host.clone(), found.context("no IPv4 address")?.ip());
        }
        Ok((self.addresses[host], protocol.port()).into())
    }

    fn get(&mut self, first_hop: SocketAddr, resource: &Resource) -> Result<()> {
        let Resource { protocol, host, path, closes } = resource;
        let mut stream = TcpStream::connect(first_hop)?;
        stream.set_nodelay(true)?;
        let (mut target, mut authorization) = (path.clone(), "");
        match &self.proxy {
            Some(proxy) if *protocol == Protocol::Http => {
                (target, authorization) = (format!("http://{host}{path}"), &proxy.authorization);
            }
            Some(Proxy { authorization, .. }) => {
                let to = format!("{host}:{}", protocol.port());
                let request = format!("CONNECT {to} HTTP/1.1\r\nHost: {to}\r\n{authorization}\r\n");
                self.reader.exchange(&mut stream, &request)?;
            }
            None => {}
        }
        let close = if *closes { "Connection: close\r\n" } else { "" };
        let request =
            format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n{close}{authorization}\r\n");
        if *protocol == Protocol::Tls {
            let tls = ClientConnection::new(Arc::clone(&self.tls), host.clone().try_into()?)?;
            self.reader.exchange(&mut StreamOwned::new(tls, stream), &request)?;
        } else {
            self.reader.exchange(&mut stream, &request)?;
        }
        ensure!(self.reader.body_bytes > 0, "a response with no body");
        Ok(())
    }
}

struct Reader {
    buffer: Vec<u8>,
    /// How much of the latest body has come.
    body_bytes: u64,
}

impl Reader {
    /// Sends `request`, and reads a 200 response to the end of its body.
    fn exchange(&mut self, stream: &mut (impl Read + Write), request: &str) -> Result<()> {
        stream.write_all(request.as_bytes())?;
        let mut filled = 0;
        let (head_bytes, body_bytes) = loop {
            filled += read_some(stream, &mut self.buffer[filled..])?;
            if let Some(lengths) = lengths(&self.buffer[..filled])? {
                break lengths;
            }
        };
        self.body_bytes = (filled - head_bytes) as u64;
        while self.body_bytes < body_bytes {
            self.body_bytes += read_some(stream, &mut self.buffer)? as u64;
        }
        Ok(())
    }
}

fn read_some(stream: &mut impl Read, buffer: &mut [u8]) -> Result<usize> {
    let length = stream.read(buffer)?;
    ensure!(length > 0, "the connection ended early");
    Ok(length)
}

/// The lengths of a response's head and body, once the head is whole.
fn lengths(bytes: &[u8]) -> Result<Option<(usize, u64)>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut response = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(head) = response.parse(bytes)? else { return Ok(None) };
    ensure!(response.code == Some(200), "status {}", response.code.unwrap_or_default());
    let mut headers = response.headers.iter();
    let body = match headers.find(|header| header.name.eq_ignore_ascii_case("content-length")) {
        Some(header) => str::from_utf8(header.value)?.parse()?,
        None => 0,
    };
    Ok(Some((head, body)))
}
