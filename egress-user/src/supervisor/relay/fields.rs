//! The header fields that say where a message ends, and whether another may follow.

use httparse::{Header, Status};

pub const MAX_FIELDS: usize = 256;
pub const HOST: &str = "host";
pub const LENGTH: &str = "content-length";
pub const UPGRADE: &str = "upgrade";
const CODING: &str = "transfer-encoding";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Body {
    Unstated,
    Length(u64),
    Chunked,
}

pub fn is_named(field: &Header, names: &[&str]) -> bool {
    names.iter().any(|name| field.name.eq_ignore_ascii_case(name))
}

pub fn values<'a>(fields: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    fields.iter().filter(move |field| is_named(field, &[name])).map(|field| field.value)
}

/// Errs towards no.
pub fn stays_open(fields: &[Header], minor: u8) -> bool {
    minor > 0 && values(fields, "connection").all(|value| value.eq_ignore_ascii_case(b"keep-alive"))
}

/// `None` if it could be read in two ways.
pub fn body(fields: &[Header], minor: u8) -> Option<Body> {
    let (mut codings, mut lengths) = (values(fields, CODING), values(fields, LENGTH));
    match (codings.next(), lengths.next()) {
        // A server that does not know the coding would take the body for a further request.
        (Some(coding), _) => {
            let is_known = coding.eq_ignore_ascii_case(b"chunked") && minor > 0;
            (is_known && codings.next().is_none()).then_some(Body::Chunked)
        }
        // Some read a leading zero as octal.
        (None, Some(digits @ ([b'0'] | [b'1'..=b'9', ..]))) => {
            let length = str::from_utf8(digits).ok()?.parse().ok()?;
            lengths.all(|other| other == digits).then_some(Body::Length(length))
        }
        (None, Some(_)) => None,
        (None, None) => Some(Body::Unstated),
    }
}

/// With the empty line that ends them.
pub fn write<'a>(fields: impl Iterator<Item = &'a Header<'a>>, out: &mut Vec<u8>) {
    for Header { name, value } in fields {
        [name.as_bytes(), b": ", value, b"\r\n"].iter().for_each(|part| out.extend(*part));
    }
    out.extend(b"\r\n");
}

/// Copies the fields that follow the last chunk, once they are whole, and gives their length.
pub fn copy_trailer(input: &[u8], out: &mut Vec<u8>) -> httparse::Result<usize> {
    let mut fields = [httparse::EMPTY_HEADER; MAX_FIELDS];
    let Status::Complete((len, fields)) = httparse::parse_headers(input, &mut fields)? else {
        return Ok(Status::Partial);
    };
    // Some servers add these to the head.
    write(fields.iter().filter(|field| !is_named(field, &[HOST, LENGTH, CODING, UPGRADE])), out);
    Ok(Status::Complete(len))
}
