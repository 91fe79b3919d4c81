//! Generated hellos, whole and damaged.

use crate::harness::connection::{Connection, Shown, Stage};
use crate::harness::draft::{Draft, Edit, Extension, server_name};
use crate::harness::{Answer, compare, rustls_reads};
use crate::{cuts, first_sequences, name, record_lens, seeded};
use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::TestRunner;
use std::cell::Cell;

const KEY_SHARE: u16 = 51;
const X25519_MLKEM768: [u8; 2] = [0x11, 0xec];

fn host_names() -> impl Strategy<Value = String> {
    let longest = [&"a".repeat(63)[..]; 3].join(".") + "." + &"b".repeat(61);
    let host = prop_oneof![9 => "([a-zA-Z0-9_]([a-z-]{0,20}[a-z])?\\.){0,4}[a-zA-Z]{2,8}", 1 => Just(longest)];
    (host, select(&["", "", "."][..])).prop_map(|(host, dot)| host + dot)
}

fn post_quantum_share() -> Extension {
    (
        KEY_SHARE,
        [&1220_u16.to_be_bytes()[..], &X25519_MLKEM768, &1216_u16.to_be_bytes(), &[9; 1216]]
            .concat(),
    )
}

/// Well-formed hellos with no name. Some hold what looks like a name inside another extension.
fn nameless() -> impl Strategy<Value = Draft> {
    let (_, decoy) = server_name(&["decoy.test"]);
    let decoy = [&[0, 0, 0, decoy.len() as u8], &decoy[..]].concat();
    let body = prop_oneof![
        vec(any::<u8>(), 0..40),
        (0..300_usize).prop_map(|len| vec![0; len]),
        Just(decoy)
    ];
    let unknown = btree_map(0x1000..0x3000_u16, body, 0..6);
    (0..=32_u8, unknown, any::<bool>(), record_lens()).prop_map(
        |(session_id_len, unknown, post_quantum, record_lens)| {
            let extensions = post_quantum.then(post_quantum_share).into_iter().chain(unknown);
            Draft {
                session_id_len,
                extensions: extensions.collect(),
                record_lens,
                ..Draft::default()
            }
        },
    )
}

fn with(mut draft: Draft, place: Index, extension: Extension) -> Draft {
    draft.extensions.insert(place.index(draft.extensions.len() + 1), extension);
    draft
}

fn named() -> impl Strategy<Value = (Draft, String)> {
    (nameless(), any::<Index>(), host_names())
        .prop_map(|(draft, place, host)| (with(draft, place, server_name(&[&host])), host))
}

fn damaged() -> impl Strategy<Value = Draft> {
    let place = prop_oneof![0..160_u16, any::<u16>()];
    let byte = prop_oneof![any::<u8>(), 0..4_u8, 20..24_u8, b'a'..=b'z', Just(b'.')];
    let overwrite = (place.clone(), byte.clone()).prop_map(|(place, byte)| (place, 1, vec![byte]));
    let edit: BoxedStrategy<Edit> =
        prop_oneof![3 => overwrite, 1 => (place, 0..6_u8, vec(byte, 0..6))].boxed();
    (named(), vec(edit.clone(), 0..3), vec(edit, 0..2)).prop_map(
        |((draft, _), message_edits, stream_edits)| Draft { message_edits, stream_edits, ..draft },
    )
}

fn send(draft: &Draft, first_sequence: u32, cuts: &[crate::Cut]) -> Connection {
    compare([&draft.to_stream(), &[]], Answer::NoneYet, first_sequence, cuts)
}

proptest! {
    #![proptest_config(seeded(600))]

    #[test]
    fn the_name_is_found_however_the_hello_is_cut(
        (draft, host) in named(), first in first_sequences(), cuts in cuts(),
    ) {
        // rustls counts a trailing dot against the limit of 253, and DNS does not.
        prop_assert_eq!(rustls_reads(&draft.to_stream()).flatten().is_some(), host.len() <= 253);
        let connection = send(&draft, first, &cuts);
        prop_assert_eq!(connection.stage, Stage::Reading);
        prop_assert_eq!(connection.shown, [name(&host.to_ascii_lowercase())]);
    }

    #[test]
    fn a_hello_with_no_name_shows_none(draft in nameless(), first in first_sequences(), cuts in cuts()) {
        prop_assert_eq!(send(&draft, first, &cuts).shown, [Shown::NoName]);
    }

    #[test]
    fn a_second_name_extension_never_arrives(
        (draft, _) in named(), place: Index, other in host_names(), cuts in cuts(),
    ) {
        let draft = with(draft, place, server_name(&[other]));
        let connection = send(&draft, 0, &cuts);
        prop_assert_eq!(connection.stage, Stage::Refused);
        prop_assert!(connection.delivered().len() < draft.to_stream().len());
    }

    #[test]
    fn a_name_that_servers_read_differently_is_refused(
        draft in nameless(),
        place: Index,
        names in prop_oneof![
            vec(host_names(), 2..4),
            vec("a\\.test[\\x00 /:@%é]b\\.test", 1),
            vec("|a{255,300}", 0..2),
        ],
        cuts in cuts(),
    ) {
        let connection = send(&with(draft, place, server_name(&names)), 0, &cuts);
        prop_assert_eq!((connection.stage, connection.shown), (Stage::Refused, vec![]));
    }
}

#[test]
fn no_damage_makes_rustls_read_another_name() {
    const CASES: u32 = 5000;
    let answers = select(&[Answer::NoneYet, Answer::Retry, Answer::Retry, Answer::Accept][..]);
    let cases = (damaged(), damaged(), answers, first_sequences(), cuts());
    let (refused, read_once, read_twice) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let outcome = TestRunner::new(seeded(CASES)).run(&cases, |(one, two, answer, first, cuts)| {
        let connection = compare([&one.to_stream(), &two.to_stream()], answer, first, &cuts);
        let count = match (connection.stage, connection.shown.len()) {
            (Stage::Refused, _) => &refused,
            (_, 2) => &read_twice,
            _ => &read_once,
        };
        count.update(|count| count + 1);
        Ok(())
    });
    outcome.unwrap();
    // Damage that was always fatal, or never, would test little.
    let counts = [refused, read_once, read_twice].map(Cell::into_inner);
    assert!(counts.iter().all(|count| *count > CASES / 20), "{counts:?}");
}
