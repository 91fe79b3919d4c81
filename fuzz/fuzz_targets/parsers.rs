//! Every other parser. The variable `PARSER` names one.

#![no_main]

use egress::fuzzing::{CHECKS, Check};
use std::sync::LazyLock;

static CHOSEN: LazyLock<Check> = LazyLock::new(|| {
    let wanted = std::env::var("PARSER").expect("PARSER");
    CHECKS.iter().find(|(name, _)| *name == wanted).expect("a parser with that name").1
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| CHOSEN(input));
