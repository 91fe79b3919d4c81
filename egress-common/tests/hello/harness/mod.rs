//! Compares the hello reader with rustls. The fuzz target `hello` is built from this too.

pub mod connection;
pub mod draft;

use connection::{Connection, Cut, Shown, Stage};
use draft::{HANDSHAKE, RECORD_HEADER_LEN, in_records};
use rustls::server::Acceptor;

/// RFC 8446, section 4.1.3.
const RETRY_RANDOM: [u8; 32] = *b"\xcf\x21\xad\x74\xe5\x9a\x61\x11\xbe\x1d\x8c\x02\x1e\x65\xb8\x91\
    \xc2\xa2\x11\x16\x7a\xbb\x8c\x5e\x07\x9e\x09\xe2\xc8\xa8\x33\x9c";

/// What the server says to a first hello that it can read.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Answer {
    NoneYet,
    Retry,
    Accept,
}

/// Sends two flights with the server's answer between them, and panics if the server can then read
/// a hello that the reader did not show, or if the cuts make any difference.
pub fn compare(
    flights: [&[u8]; 2],
    answer: Answer,
    first_sequence: u32,
    cuts: &[Cut],
) -> Connection {
    let [connection, uncut] = [cuts, &[]].map(|cuts| {
        let mut connection = Connection::new(first_sequence);
        connection.send(flights[0], cuts);
        let is_read = rustls_reads(connection.delivered()).is_some();
        let answer = if is_read { answer } else { Answer::NoneYet };
        match answer {
            Answer::NoneYet => {}
            Answer::Retry => connection.receive(&server_hello(RETRY_RANDOM)),
            Answer::Accept => connection.receive(&server_hello([7; 32])),
        }
        connection.send(flights[1], cuts);
        assert_nothing_unseen(&connection, answer);
        connection
    });
    // Bytes that follow a second hello in its segment are still read, and later ones are not.
    if connection.shown.len() < 2 {
        assert_eq!(connection.stage == Stage::Refused, uncut.stage == Stage::Refused);
    }
    if connection.stage != Stage::Refused && uncut.stage != Stage::Refused {
        assert_eq!(connection.shown, uncut.shown);
    }
    connection
}

fn assert_nothing_unseen(connection: &Connection, answer: Answer) {
    let stream = connection.delivered();
    if let Some(name) = rustls_reads(stream) {
        assert_agrees(connection.shown.first(), name);
    }
    if connection.shown == [Shown::NotTls] {
        return;
    }
    let messages = handshake_messages(stream);
    match (answer, messages.get(1)) {
        (Answer::NoneYet, Some(_)) => panic!("a second message passed that nobody asked for"),
        (Answer::Retry, Some(second)) => {
            if let Some(name) = rustls_reads(&in_records(second, &[])) {
                assert_agrees(connection.shown.get(1), name);
            }
        }
        _ => {}
    }
}

fn assert_agrees(shown: Option<&Shown>, rustls: Option<String>) {
    let agrees = match (shown, &rustls) {
        (Some(Shown::Name(ours)), Some(theirs)) => {
            ours.strip_suffix('.').unwrap_or(ours) == theirs.strip_suffix('.').unwrap_or(theirs)
        }
        // rustls takes an address for no name at all.
        (Some(Shown::Name(ours)), None) => ours.parse::<std::net::Ipv4Addr>().is_ok(),
        (Some(Shown::NoName), None) => true,
        _ => false,
    };
    assert!(agrees, "the reader showed {shown:?}, and rustls read {rustls:?}");
}

/// The name in the hello that `stream` starts with, if rustls finds a whole and valid one.
pub fn rustls_reads(mut stream: &[u8]) -> Option<Option<String>> {
    let mut acceptor = Acceptor::default();
    while acceptor.read_tls(&mut stream).ok()? > 0 {
        if let Some(accepted) = acceptor.accept().ok()? {
            return Some(accepted.client_hello().server_name().map(str::to_ascii_lowercase));
        }
    }
    None
}

/// The whole handshake messages, as a server that skips all other records would find them.
fn handshake_messages(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some((&[kind, _, _, high, low], rest)) =
        stream.split_first_chunk::<RECORD_HEADER_LEN>()
    {
        let (body, rest) = rest.split_at(rest.len().min(u16::from_be_bytes([high, low]).into()));
        bytes.extend(body.iter().filter(|_| kind == HANDSHAKE));
        stream = rest;
    }
    let (mut messages, mut rest) = (Vec::new(), &bytes[..]);
    while let [_, a, b, c, ..] = *rest
        && let Some((message, more)) =
            rest.split_at_checked(4 + u32::from_be_bytes([0, a, b, c]) as usize)
    {
        messages.push(message.to_vec());
        rest = more;
    }
    messages
}

fn server_hello(random: [u8; 32]) -> Vec<u8> {
    in_records(&[&[2, 0, 0, 38, 3, 3], &random[..], &[0, 0x13, 1, 0]].concat(), &[])
}
