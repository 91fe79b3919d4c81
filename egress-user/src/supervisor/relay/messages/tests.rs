//! Generated requests, sloppily written and cut anywhere, against what they were made from.

use super::*;
use crate::supervisor::relay::request::Shown;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const DECOY: &str = "\r\n0\r\n\r\nGET / HTTP/1.1\r\nHost: decoy.test\r\n\r\n";

fn relay<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> (Vec<Shown>, String) {
    let (names, out) = replay::requests(pieces);
    (names.concat(), String::from_utf8(out).unwrap())
}

/// A request for `host` as it is sent, and as it should arrive.
fn request(host: &str, line_end: &str, is_chunked: bool, parts: &[usize]) -> [String; 2] {
    let parts = || parts.iter().map(|len| &DECOY[..*len]);
    let mut sent = format!("{line_end}PUT / HTTP/1.1{line_end}Host:\t{host} {line_end}");
    let mut arrives = format!("PUT / HTTP/1.1\r\nHost: {host}\r\n");
    if is_chunked {
        sent +=
            &format!("Content-Length: 3{line_end}Transfer-Encoding: chunked{line_end}{line_end}");
        arrives += "Transfer-Encoding: chunked\r\n\r\n";
        for part in parts() {
            sent += &format!("{:04X};a=\"b\"\r\n{part}\r\n", part.len());
            arrives += &format!("{:x}\r\n{part}\r\n", part.len());
        }
        sent += &format!("0\r\nHost: decoy.test{line_end}Sum:1{line_end}{line_end}");
        arrives += "0\r\nSum: 1\r\n\r\n";
    } else {
        let body: String = parts().collect();
        sent += &format!("Content-Length:{}{line_end}{line_end}{body}", body.len());
        arrives += &format!("Content-Length: {}\r\n\r\n{body}", body.len());
    }
    [sent, arrives]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), ..ProptestConfig::default() })]

    #[test]
    fn each_head_is_found_and_no_body_passes_for_one(
        plans in prop::collection::vec(
            (
                "[a-z]{1,9}\\.test",
                prop::sample::select(&["\r\n", "\n"][..]),
                any::<bool>(),
                prop::collection::vec(1..=DECOY.len(), 0..4),
            ),
            1..5,
        ),
        piece_len in 1..300_usize,
    ) {
        let texts = plans.iter().map(|(host, end, chunked, parts)| request(host, end, *chunked, parts));
        let (sent, arrives): (String, String) = texts.map(|[sent, arrives]| (sent, arrives)).unzip();
        let names = plans.iter().map(|(host, ..)| Shown::Name(host.parse().unwrap())).collect();
        prop_assert_eq!(relay(sent.as_bytes().chunks(piece_len)), (names, arrives));
    }
}

#[test]
fn nothing_passes_after_a_malformed_chunk() {
    let head = "PUT / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    for (chunks, passed) in [
        ("\r\n\r\n", ""),
        ("1\nx\r\n", ""),
        ("1;a\nb\r\nx\r\n", ""),
        ("-1\r\n", ""),
        ("10000000000000001\r\nx\r\n", ""),
        ("1\r\nxy\r\n", "1\r\nx"),
        ("0\r\nHost : a\r\n\r\n", "0\r\n"),
    ] {
        let (names, out) = relay([head, chunks, DECOY].map(str::as_bytes));
        assert_eq!(names, [Shown::Nothing, Shown::Unreadable], "{chunks:?}");
        assert_eq!(out, format!("{head}{passed}"));
    }
}

#[test]
fn a_head_that_never_ends_is_given_up_at_the_limit() {
    let start = ["GET /"].map(str::as_bytes);
    let trickle = |count| start.into_iter().chain(std::iter::repeat_n(&b"a"[..], count));
    assert_eq!(relay(trickle(MAX_PART_BYTES - 6)).0, []);
    assert_eq!(relay(trickle(MAX_PART_BYTES)).0, [Shown::Unreadable]);
}
