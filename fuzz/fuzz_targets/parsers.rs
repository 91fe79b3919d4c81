//! Every other parser. The first byte picks one, so the seeds begin with a digit.

#![no_main]

use egress::fuzzing::CHECKS;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let [choice, rest @ ..] = input {
        CHECKS[usize::from(choice.wrapping_sub(b'0')) % CHECKS.len()](rest);
    }
});
