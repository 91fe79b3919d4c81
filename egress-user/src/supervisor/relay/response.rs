//! Reads the head of an HTTP response, only to tell where the response ends.

use super::fields::{self, Body, MAX_FIELDS};
use super::request::Request;
use httparse::{ParserConfig, Status};
use std::mem::MaybeUninit;

#[derive(Debug, PartialEq)]
pub enum Response {
    /// Another follows it.
    Interim {
        head_len: usize,
    },
    Final {
        head_len: usize,
        body: Body,
        stays_open: bool,
    },
    /// It ends with the connection.
    Endless,
    WebSocket,
}

impl Response {
    pub fn parse(input: &[u8], request: &Request) -> httparse::Result<Self> {
        let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
        let mut head = httparse::Response::new(&mut []);
        let parsed = ParserConfig::default()
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .parse_response_with_uninit_headers(&mut head, input, &mut fields)?;
        let (Status::Complete(head_len), Some(minor), Some(code)) =
            (parsed, head.version, head.code)
        else {
            return Ok(Status::Partial);
        };
        let body = match code {
            101 if request.wants_websocket => return Ok(Status::Complete(Self::WebSocket)),
            101 => None,
            100..200 => return Ok(Status::Complete(Self::Interim { head_len })),
            _ if request.wants_only_the_head || matches!(code, 204 | 304) => Some(Body::Length(0)),
            _ => fields::body(head.headers, minor).filter(|body| *body != Body::Unstated),
        };
        let stays_open = fields::stays_open(head.headers, minor);
        Ok(Status::Complete(body.map_or(Self::Endless, |body| Self::Final {
            head_len,
            body,
            stays_open,
        })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::supervisor::relay::request::Head;

    #[test]
    fn the_request_and_the_status_decide_with_the_fields_where_it_ends() {
        let websocket = "GET / HTTP/1.1\r\nUpgrade: websocket";
        for (request, response, expected) in [
            ("GET / HTTP/1.1", "200 OK\r\nContent-Length : 2", "Length(2), stays_open: true"),
            ("GET / HTTP/1.1", "200 OK\r\nTransfer-Encoding: chunked", "Chunked"),
            ("GET / HTTP/1.1", "200 OK\r\nContent-Length: 2\r\nConnection: close", "false"),
            ("GET / HTTP/1.1", "304 Same\r\nContent-Length: 2", "Length(0)"),
            ("HEAD / HTTP/1.1", "200 OK\r\nContent-Length: 2", "Length(0)"),
            ("GET / HTTP/1.1", "200 OK", "Endless"),
            ("GET / HTTP/1.1", "100 Continue", "Interim"),
            ("GET / HTTP/1.1", "101 Switching Protocols", "Endless"),
            (websocket, "101 Switching Protocols", "WebSocket"),
            (websocket, "200 OK\r\nContent-Length: 0", "Final"),
        ] {
            let head = Head::parse(format!("{request}\r\n\r\n").as_bytes()).unwrap().unwrap();
            let text = format!("HTTP/1.1 {response}\r\n\r\n");
            let read = Response::parse(text.as_bytes(), &head.request.unwrap());
            assert!(format!("{read:?}").contains(expected), "{request} {response}: {read:?}");
        }
    }
}
