//! A child's output, collected as it comes, so that the child never blocks on a full pipe.

use std::io::Read;
use std::sync::{Arc, Condvar, Mutex};

use crate::PATIENCE;

#[derive(Default)]
struct Collected {
    bytes: Vec<u8>,
    ended: bool,
}

pub struct Capture {
    shared: Arc<(Mutex<Collected>, Condvar)>,
    consumed: usize,
}

impl Capture {
    pub fn start(mut source: impl Read + Send + 'static) -> Self {
        let shared = Arc::new((Mutex::new(Collected::default()), Condvar::new()));
        let for_reader = Arc::clone(&shared);
        std::thread::spawn(move || {
            let (collected, changed) = &*for_reader;
            let mut chunk = [0; 16 * 1024];
            while let Ok(length @ 1..) = source.read(&mut chunk) {
                collected.lock().unwrap().bytes.extend(&chunk[..length]);
                changed.notify_all();
            }
            collected.lock().unwrap().ended = true;
            changed.notify_all();
        });
        Self { shared, consumed: 0 }
    }

    /// Waits for `text`, and returns what came between the last match and this one.
    pub fn read_until(&mut self, text: &str) -> Option<String> {
        let find = |bytes: &[u8]| position(&bytes[self.consumed..], text.as_bytes());
        self.wait(|bytes| find(bytes).is_some());
        let collected = self.shared.0.lock().unwrap();
        let length = find(&collected.bytes)?;
        let before = String::from_utf8_lossy(&collected.bytes[self.consumed..][..length]);
        self.consumed += length + text.len();
        Some(before.into_owned())
    }

    pub fn so_far(&self) -> String {
        String::from_utf8_lossy(&self.shared.0.lock().unwrap().bytes).into_owned()
    }

    /// Waits until every writer has closed its end, and says whether they did.
    pub fn wait_for_end(&self) -> bool {
        self.wait(|_| false)
    }

    fn wait(&self, enough: impl Fn(&[u8]) -> bool) -> bool {
        let (collected, changed) = &*self.shared;
        let pending = |state: &mut Collected| !state.ended && !enough(&state.bytes);
        let waited = changed.wait_timeout_while(collected.lock().unwrap(), PATIENCE, pending);
        !waited.unwrap().1.timed_out()
    }
}

/// Where `part` first occurs in `bytes`.
pub fn position(bytes: &[u8], part: &[u8]) -> Option<usize> {
    bytes.windows(part.len()).position(|window| window == part)
}
