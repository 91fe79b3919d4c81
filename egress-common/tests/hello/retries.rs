//! What may follow the first hello.

use crate::harness::connection::{Connection, Cut, Stage};
use crate::harness::draft::{Draft, record, server_name};
use crate::harness::{Answer, compare};
use crate::{cuts, name, seeded};
use proptest::prelude::*;
use proptest::sample::subsequence;

fn hello(host: &str) -> Vec<u8> {
    Draft { extensions: vec![server_name(&[host])], ..Draft::default() }.to_stream()
}

/// A change of cipher and early data, the latter with a hello inside it.
fn fillers() -> impl Strategy<Value = Vec<u8>> {
    let records = vec![record(20, &[1]), record(23, &hello("decoy.test")), record(23, &[0; 3000])];
    subsequence(records, 0..=3).prop_map(|records| records.concat())
}

fn send(first: &[&[u8]], answer: Answer, second: &[&[u8]], cuts: &[Cut]) -> Connection {
    compare([&first.concat(), &second.concat()], answer, 0, cuts)
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_hello_that_the_server_asks_for_is_read_too(early in fillers(), late in fillers(), cuts in cuts()) {
        let connection = send(&[&hello("a.test"), &early], Answer::Retry, &[&late, &hello("b.test")], &cuts);
        prop_assert_eq!(connection.shown, [name("a.test"), name("b.test")]);
    }

    #[test]
    fn a_hello_sent_ahead_of_the_answer_is_refused(early in fillers(), cuts in cuts()) {
        let first = hello("a.test");
        let connection = send(&[&first, &early, &hello("b.test")], Answer::Retry, &[], &cuts);
        prop_assert_eq!(connection.stage, Stage::Refused);
        prop_assert!(!connection.shown.contains(&name("b.test")));
    }

    #[test]
    fn nothing_is_read_once_the_server_has_accepted(early in fillers(), later: Vec<u8>, cuts in cuts()) {
        let connection = send(&[&hello("a.test"), &early], Answer::Accept, &[&later, &[0]], &cuts);
        prop_assert_eq!((connection.stage, connection.shown), (Stage::Open, vec![name("a.test")]));
    }

    #[test]
    fn no_other_record_may_come_before_the_hello(kind in prop_oneof![20..22_u8, Just(23)], cuts in cuts()) {
        let connection = send(&[&record(kind, &[1]), &hello("a.test")], Answer::NoneYet, &[], &cuts);
        prop_assert_eq!((connection.stage, connection.delivered()), (Stage::Refused, &[][..]));
    }
}
