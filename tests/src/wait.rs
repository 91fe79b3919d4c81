//! Bounded waiting.

use std::time::{Duration, Instant};

/// The bound on every wait. It only turns a hang into a failure, so it suits an emulated guest.
pub const PATIENCE: Duration = Duration::from_secs(300);

/// Polls until `done` holds, and panics, naming `what`, if it never does.
#[track_caller]
pub fn wait_until(what: &str, done: impl FnMut() -> bool) {
    assert!(holds_in_time(done), "gave up waiting until {what}");
}

pub(crate) fn holds_in_time(mut done: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        let pause = start.elapsed() / 8;
        std::thread::sleep(pause.clamp(Duration::from_micros(500), Duration::from_millis(50)));
    }
    true
}
