//! An HTTP/1.1 server, plain or on TLS, that serves any site and records each request.
//!
//! | Target | Answer |
//! |---|---|
//! | `/secret` | [`SECRET`] |
//! | `/redirect?to=URL` | 302 to `URL` |
//! | `/bytes/N` | `N` bytes |
//! | `/files/PATH` | the lab's file [`FILES`]`/PATH`, or that folder's `index.html` |
//! | `/stream` | a chunk that says `first`, and then no end |
//! | any, with `Upgrade` | 101 and then an echo, but `/no-upgrade` ignores the header |
//! | any other | `hello from HOST` |

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::Acceptor;
use rustls::{NamedGroup, ServerConfig, ServerConnection, StreamOwned};

use super::{Journal, Request, Service, certificates};
use crate::plan::SECRET;

pub const FILES: &str = "/srv/files";

pub fn serve_http(port: u16, journal: &Journal) -> Service {
    Service::recorded_tcp(port, journal, |stream, to, journal| converse(stream, to, None, journal))
}

pub fn serve_https(port: u16, journal: &Journal) -> Service {
    Service::recorded_tcp(port, journal, |mut stream, to, journal| {
        let (connection, name) = accept_tls(&mut stream, to, journal)?;
        let mut tls = StreamOwned::new(connection, stream);
        converse(&mut tls, to, name, journal)?;
        tls.conn.send_close_notify();
        tls.flush()
    })
}

fn accept_tls(
    stream: &mut TcpStream,
    to: SocketAddr,
    journal: &Journal,
) -> io::Result<(ServerConnection, Option<String>)> {
    let mut acceptor = Acceptor::default();
    let accepted = loop {
        if acceptor.read_tls(stream)? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        if let Some(accepted) = acceptor.accept().map_err(|(e, _)| io::Error::other(e))? {
            break accepted;
        }
    };
    let name = accepted.client_hello().server_name().map(str::to_owned);
    journal.record(|received| received.hellos.push(name.clone().unwrap_or_default()));
    let (certificate, key) = certificates::issue(&[&name.clone().unwrap_or(to.ip().to_string())]);
    let key = PrivatePkcs8KeyDer::from(key.serialize_der());
    let mut provider = certificates::crypto_provider();
    // A client that leads with this group is thus asked for a second hello.
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], key.into())
        .map_err(io::Error::other)?;
    let connection = accepted.into_connection(Arc::new(config));
    Ok((connection.map_err(|(e, _)| io::Error::other(e))?, name))
}

fn converse(
    stream: impl Read + Write,
    to: SocketAddr,
    server_name: Option<String>,
    journal: &Journal,
) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    while let Some(mut request) = read_head(&mut stream, to)? {
        request.server_name.clone_from(&server_name);
        if header(&request, "expect").is_some() {
            let interim = b"HTTP/1.1 100 Continue\r\n\r\n";
            stream.get_mut().write_all(interim)?;
        }
        let body_length = skip_body(&mut stream, &request);
        request.body_length = *body_length.as_ref().unwrap_or(&0);
        journal.record(|received| received.requests.push(request.clone()));
        body_length?;
        respond(&mut stream, &request)?;
        if header(&request, "connection").is_some_and(|value| value.eq_ignore_ascii_case("close")) {
            break;
        }
    }
    Ok(())
}

fn read_head(stream: &mut impl BufRead, to: SocketAddr) -> io::Result<Option<Request>> {
    let mut head = Vec::new();
    while stream.read_until(b'\n', &mut head)? > 0 {
        let mut headers = [httparse::EMPTY_HEADER; 100];
        let mut parsed = httparse::Request::new(&mut headers);
        if parsed.parse(&head).map_err(io::Error::other)?.is_partial() {
            continue;
        }
        let text = |field: &httparse::Header| String::from_utf8_lossy(field.value).into_owned();
        let headers = parsed.headers.iter();
        let mut request = Request {
            to,
            server_name: None,
            host: String::new(),
            method: parsed.method.unwrap_or_default().to_owned(),
            target: parsed.path.unwrap_or_default().to_owned(),
            headers: headers.map(|field| (field.name.to_owned(), text(field))).collect(),
            body_length: 0,
        };
        request.host = header(&request, "host").unwrap_or_default().to_owned();
        return Ok(Some(request));
    }
    Ok(None)
}

fn header<'a>(request: &'a Request, wanted: &str) -> Option<&'a str> {
    let mut headers = request.headers.iter();
    headers.find_map(|(name, value)| name.eq_ignore_ascii_case(wanted).then_some(&**value))
}

fn skip_body(stream: &mut impl BufRead, request: &Request) -> io::Result<u64> {
    if header(request, "transfer-encoding").is_none() {
        let length = header(request, "content-length").unwrap_or("0");
        return skip(stream, length.parse().map_err(io::Error::other)?);
    }
    let mut total = 0;
    loop {
        let mut line = String::new();
        stream.read_line(&mut line)?;
        let size = u64::from_str_radix(line.trim(), 16).map_err(io::Error::other)?;
        total += skip(stream, size)?;
        stream.read_line(&mut line)?;
        if size == 0 {
            return Ok(total);
        }
    }
}

fn skip(stream: &mut impl Read, length: u64) -> io::Result<u64> {
    io::copy(&mut stream.take(length), &mut io::sink())
}

fn respond(stream: &mut BufReader<impl Read + Write>, request: &Request) -> io::Result<()> {
    let target = request.target.as_str();
    if let Some(protocol) = header(request, "upgrade").filter(|_| target != "/no-upgrade") {
        let fields = format!("Connection: upgrade\r\nUpgrade: {protocol}\r\n");
        send(stream.get_mut(), "101 Switching Protocols", &fields, b"")?;
        return echo(stream);
    }
    let out = stream.get_mut();
    if let Some(url) = target.strip_prefix("/redirect?to=") {
        let fields = format!("Location: {url}\r\nContent-Length: 0\r\n");
        send(out, "302 Found", &fields, b"")
    } else if let Some(count) = target.strip_prefix("/bytes/") {
        send_bytes(out, count.parse().map_err(io::Error::other)?)
    } else if let Some(path) = target.strip_prefix("/files/") {
        send_file(out, path.split('?').next().unwrap_or(path))
    } else if target == "/stream" {
        let fields = "Transfer-Encoding: chunked\r\n";
        send(out, "200 OK", fields, b"6\r\nfirst\n\r\n")
    } else if target == "/secret" {
        send_page(out, "200 OK", format!("{SECRET}\n"))
    } else {
        send_page(out, "200 OK", format!("hello from {}\n", request.host))
    }
}

fn echo(stream: &mut BufReader<impl Read + Write>) -> io::Result<()> {
    let mut chunk = [0; 4096];
    while let length @ 1.. = stream.read(&mut chunk)? {
        stream.get_mut().write_all(&chunk[..length])?;
    }
    Ok(())
}

fn send_bytes(out: &mut impl Write, mut count: usize) -> io::Result<()> {
    send(out, "200 OK", &format!("Content-Length: {count}\r\n"), b"")?;
    let block = vec![b'x'; 1 << 16];
    while count > 0 {
        count -= out.write(&block[..count.min(block.len())])?;
    }
    out.flush()
}

fn send_file(out: &mut impl Write, path: &str) -> io::Result<()> {
    let path = Path::new(FILES).join(path);
    match std::fs::read(path.join("index.html")).or_else(|_| std::fs::read(&path)) {
        Ok(content) => send_page(out, "200 OK", content),
        Err(_) => send_page(out, "404 Not Found", ""),
    }
}

fn send_page(out: &mut impl Write, status: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
    let length = body.as_ref().len();
    let fields = format!("Content-Type: text/html\r\nContent-Length: {length}\r\n");
    send(out, status, &fields, body.as_ref())
}

fn send(out: &mut impl Write, status: &str, fields: &str, body: &[u8]) -> io::Result<()> {
    let head = format!("HTTP/1.1 {status}\r\n{fields}\r\n");
    out.write_all(&[head.as_bytes(), body].concat())?;
    out.flush()
}
