//! The TLS hello reader, compared with rustls.

mod generated;
mod harness;
mod real_clients;
mod retries;

use harness::connection::{Cut, Shown};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(cases)
    }
}

fn name(text: &str) -> Shown {
    Shown::Name(text.into())
}

/// Some wrap round inside the hello, as unsigned or as signed numbers.
fn first_sequences() -> impl Strategy<Value = u32> {
    prop_oneof![any::<u32>(), u32::MAX - 2000.., (1_u32 << 31) - 2000..1 << 31]
}

fn cuts() -> impl Strategy<Value = Vec<Cut>> {
    let shift = prop_oneof![6 => Just(0_i16), 2 => -300..0_i16, 1 => 1..300_i16];
    let len = prop_oneof![1..4_u16, 1..100_u16, 500..1500_u16];
    let cut = (shift, len).prop_map(|(shift, len)| Cut { shift, len });
    prop_oneof![9 => vec(cut, 0..40), 1 => Just(vec![Cut { shift: 0, len: 1 }; 3000])]
}

fn record_lens() -> impl Strategy<Value = Vec<u16>> {
    prop_oneof![Just(Vec::new()), vec(prop_oneof![1..6_u16, 1..600_u16], 1..30)]
}
