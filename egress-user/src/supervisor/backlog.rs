//! Puts off the recording of the worker's own decisions, so that nobody waits for it. Made
//! together, the records also cost a fraction of what they do one at a time.

use super::worker::Worker;
use anyhow::Result;
use egress_common::event::Process;
use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

const DELAY: Duration = Duration::from_millis(20);
const MAX_WAITING: usize = 64;

/// It is told how long ago the decision was made.
type Recording = Box<dyn FnOnce(&Worker, Duration)>;

#[derive(Default)]
pub struct Backlog {
    waiting: RefCell<Vec<(Instant, Recording)>>,
    begun: Notify,
}

pub fn add(worker: &Worker, asker: &Process, recording: impl FnOnce(&Worker, Duration) + 'static) {
    worker.callers.remember(asker);
    let mut waiting = worker.backlog.waiting.borrow_mut();
    waiting.push((Instant::now(), Box::new(recording)));
    let count = waiting.len();
    drop(waiting);
    match count {
        1 => worker.backlog.begun.notify_one(),
        MAX_WAITING.. => clear(worker),
        _ => {}
    }
}

pub fn clear(worker: &Worker) {
    for (decided, recording) in worker.backlog.waiting.take() {
        recording(worker, decided.elapsed());
    }
}

pub async fn clear_regularly(worker: Rc<Worker>) -> Result<()> {
    loop {
        worker.backlog.begun.notified().await;
        tokio::time::sleep(DELAY).await;
        clear(&worker);
    }
}
