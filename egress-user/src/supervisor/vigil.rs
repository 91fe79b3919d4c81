//! Keeps the worker awake during a fast run of requests. A relayed request wakes it four times,
//! which on an idle processor takes as long as all its work.

use super::worker::Worker;
use anyhow::Result;
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// Requests that come closer together than this are one run.
const GAP: Duration = Duration::from_micros(400);
/// Longer than the burst that one lookup or one page makes.
const RUN: u32 = 16;
/// How often the worker reckons whether it has had its processor to itself. That is long enough
/// for the scheduler to move it to an idle one.
const SPELL: Duration = Duration::from_millis(20);
/// A yield that takes this long has let another process run.
const GAVE_WAY: Duration = Duration::from_micros(10);
const REST_WHEN_CROWDED: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Vigil {
    run: Cell<Run>,
    begun: Notify,
}

#[derive(Clone, Copy, Default)]
struct Run {
    latest: Option<Instant>,
    len: u32,
}

impl Run {
    fn goes_on_at(self, now: Instant) -> bool {
        self.latest.is_some_and(|latest| now - latest < GAP)
    }

    fn and_one_at(self, now: Instant) -> Self {
        let len = if self.goes_on_at(now) { self.len.saturating_add(1) } else { 1 };
        Self { latest: Some(now), len }
    }

    fn is_worth_a_vigil_at(self, now: Instant) -> bool {
        self.len >= RUN && self.goes_on_at(now)
    }
}

impl Vigil {
    pub fn note_request(&self) {
        let now = Instant::now();
        self.run.set(self.run.get().and_one_at(now));
        if self.run.get().is_worth_a_vigil_at(now) {
            self.begun.notify_one();
        }
    }
}

pub async fn keep(worker: Rc<Worker>) -> Result<()> {
    let Vigil { run, begun } = &worker.vigil;
    let (mut awake, mut given_away) = (Duration::ZERO, Duration::ZERO);
    loop {
        let now = Instant::now();
        if !run.get().is_worth_a_vigil_at(now) {
            begun.notified().await;
            continue;
        }
        std::thread::yield_now();
        let yielded = now.elapsed();
        if yielded > GAVE_WAY {
            given_away += yielded;
        }
        // With a task ready to run, tokio looks at the sockets and does not wait for them.
        tokio::task::yield_now().await;
        awake += now.elapsed();
        if awake > SPELL {
            // On a shared processor it would only slow the others, and a sleeper is served sooner.
            if given_away > awake / 3 {
                tokio::time::sleep(REST_WHEN_CROWDED).await;
            }
            (awake, given_away) = (Duration::ZERO, Duration::ZERO);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn after(count: u32, apart: Duration) -> (Run, Instant) {
        let start = Instant::now();
        let run = (1..=count).fold(Run::default(), |run, at| run.and_one_at(start + apart * at));
        (run, start + apart * count)
    }

    #[test]
    fn only_a_long_fast_run_keeps_the_worker_awake_and_only_while_it_lasts() {
        for (count, apart, is_worth_it) in
            [(RUN, GAP / 2, true), (RUN - 1, GAP / 2, false), (RUN * 100, GAP, false)]
        {
            let (run, end) = after(count, apart);
            assert_eq!(run.is_worth_a_vigil_at(end), is_worth_it, "{count} at {apart:?}");
            assert!(!run.is_worth_a_vigil_at(end + GAP));
            assert!(!run.and_one_at(end + GAP).is_worth_a_vigil_at(end + GAP));
        }
    }
}
