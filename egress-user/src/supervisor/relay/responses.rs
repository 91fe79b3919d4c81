//! Watches the responses go by, to tell when a server has answered all that it was asked.
//!
//! It follows only those with a stated length whose head comes in one piece. At any other it
//! gives up, and the connection then counts as busy until the server ends it.

use super::head::{self, Body, MAX_FIELDS};
use httparse::Status;
use std::cell::Cell;
use std::mem::MaybeUninit;

#[derive(Default)]
pub struct Responses {
    owed: Cell<usize>,
    /// The bytes that are left of the current body.
    left: Cell<u64>,
    has_given_up: Cell<bool>,
}

impl Responses {
    pub fn expect(&self, request: &head::Request) {
        self.owed.update(|owed| owed + 1);
        self.has_given_up.update(|before| before || !request.is_plain);
    }

    pub fn see(&self, bytes: &[u8]) {
        self.has_given_up.update(|before| before || self.follow(bytes).is_none());
    }

    pub fn are_complete(&self) -> bool {
        !self.has_given_up.get() && self.owed.get() == 0 && self.left.get() == 0
    }

    fn follow(&self, mut bytes: &[u8]) -> Option<()> {
        loop {
            let of_body = self.left.get().min(bytes.len() as u64);
            self.left.update(|left| left - of_body);
            bytes = &bytes[of_body as usize..];
            if bytes.is_empty() {
                return Some(());
            }
            let (head_len, body_len) = lengths(bytes)?;
            self.owed.set(self.owed.get().checked_sub(1)?);
            self.left.set(body_len);
            bytes = &bytes[head_len..];
        }
    }
}

/// Of the head and the body of a final response after which the connection stays open.
fn lengths(bytes: &[u8]) -> Option<(usize, u64)> {
    let mut fields = [MaybeUninit::uninit(); MAX_FIELDS];
    let mut response = httparse::Response::new(&mut []);
    let parser = httparse::ParserConfig::default();
    let parsed = parser.parse_response_with_uninit_headers(&mut response, bytes, &mut fields);
    let (Ok(Status::Complete(len)), Some(minor)) = (parsed, response.version) else { return None };
    match (response.code?, head::body(response.headers, minor)?) {
        _ if !head::stays_open(response.headers, minor) => None,
        (204 | 304, _) => Some((len, 0)),
        (200.., Body::Length(length)) => Some((len, length)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn complete_after(requests: &[&str], pieces: &[&str]) -> bool {
        let responses = Responses::default();
        for request in requests {
            let (_, head) = head::Head::parse(request.as_bytes()).unwrap().unwrap();
            responses.expect(&head.request.unwrap());
        }
        pieces.iter().for_each(|piece| responses.see(piece.as_bytes()));
        responses.are_complete()
    }

    const GET: &str = "GET / HTTP/1.1\r\n\r\n";
    const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nab";

    #[test]
    fn they_are_complete_with_the_last_byte_of_the_last() {
        let start = OK.trim_end_matches('b');
        let unchanged = "HTTP/1.1 304 Not Modified\r\nContent-Length: 2\r\n\r\n";
        assert!(complete_after(&[GET; 3], &[start, &format!("b{OK}{unchanged}")]));
        assert!(!complete_after(&[GET], &[start]));
        assert!(!complete_after(&[GET; 2], &[OK]));
        assert!(!complete_after(&[GET], &[OK, OK]));
    }

    #[test]
    fn a_connection_that_could_not_serve_another_client_is_never_complete() {
        for response in [
            "HTTP/1.1 200 OK\r\n\r\n",
            "HTTP/1.1 100 Continue\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.0 200 OK\r\nContent-Length: 0\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: Close\r\n\r\n",
            "HTTP/1.1 200 OK\r\nContent-Length: 0\r\nTransfer-Encoding: chunked\r\n\r\n",
        ] {
            assert!(!complete_after(&[GET], &[response]), "{response}");
        }
        for request in [
            "HEAD / HTTP/1.1\r\n\r\n",
            "GET / HTTP/1.1\r\nContent-Length: 9\r\n\r\n",
            "GET / HTTP/1.1\r\nConnection: close\r\n\r\n",
            "GET / HTTP/1.1\r\nAuthorization: NTLM a\r\n\r\n",
        ] {
            assert!(!complete_after(&[request], &[OK]), "{request}");
        }
    }
}
