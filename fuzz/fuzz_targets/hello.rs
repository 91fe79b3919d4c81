//! The TLS hello reader against rustls, on any hellos, damage and cuts.

#![no_main]

#[path = "../../egress-common/tests/hello/harness/mod.rs"]
mod harness;

use harness::Answer;
use harness::connection::Cut;
use harness::draft::{Draft, Edit, server_name};

/// An extension: a list of names, or any kind and body.
type Part = Result<Vec<Vec<u8>>, (u16, Vec<u8>)>;
type Flight = (u8, Vec<Part>, Vec<Edit>, Vec<u8>, Vec<Edit>);
type Conversation = (Option<bool>, u32, Vec<(i8, u8)>, Flight, Option<Flight>);

fn stream((session_id_len, parts, message_edits, record_lens, stream_edits): Flight) -> Vec<u8> {
    let extension = |part: Part| part.map_or_else(|other| other, |names| server_name(&names));
    let extensions = parts.into_iter().map(extension).collect();
    let record_lens = record_lens.into_iter().map(u16::from).collect();
    Draft { session_id_len, extensions, message_edits, record_lens, stream_edits }.to_stream()
}

libfuzzer_sys::fuzz_target!(|input: Conversation| {
    let (retry, first_sequence, cuts, first, second) = input;
    let answer = match retry {
        None => Answer::NoneYet,
        Some(true) => Answer::Retry,
        Some(false) => Answer::Accept,
    };
    let cut = |(shift, len): (i8, u8)| Cut { shift: shift.into(), len: len.into() };
    let cuts: Vec<_> = cuts.into_iter().map(cut).collect();
    let flights = [&stream(first)[..], &second.map(stream).unwrap_or_default()];
    harness::compare(flights, answer, first_sequence, &cuts);
});
